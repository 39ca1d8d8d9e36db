"""Scores, intervals, tables, figures and the page. It reads the store only and imports no PyTorch."""
