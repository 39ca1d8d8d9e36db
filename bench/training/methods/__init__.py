"""What a model learns from: the interface, and a file per method."""
