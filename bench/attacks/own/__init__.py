"""The searches of the distortions that name one of their own."""
