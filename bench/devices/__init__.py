"""What hardware there is, and how to be fast on it: precision, and steps captured as graphs."""
