"""Figures. Each function takes a table of `bench.load` and returns a matplotlib figure.

All take `ax`, `title`, `width` and `caption`, which `sheet.Options` describes.
"""

from bench.report.plots.curves import (
    accuracy_against_eps,
    accuracy_against_steps,
    transfer_paths,
    worst_against_random,
)
from bench.report.plots.matrices import correlation_map, heat_map
from bench.report.plots.pictures import gallery
from bench.report.plots.style import STYLE
from bench.report.plots.training import overfitting

__all__ = [
    "STYLE",
    "accuracy_against_eps",
    "accuracy_against_steps",
    "correlation_map",
    "gallery",
    "heat_map",
    "overfitting",
    "transfer_paths",
    "worst_against_random",
]
