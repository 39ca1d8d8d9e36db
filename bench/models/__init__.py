"""Architectures, and models trained elsewhere."""
