"""Data sets, and the samples that are drawn from them."""
