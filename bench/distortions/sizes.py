"""From the sizes that a user wrote to those of the distortion, and the guard against the wrong units."""

import math
import re
import sys
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch

from bench.distortions.base import Distortion
from bench.errors import UsageError, require
from bench.units import GREY_LEVELS, checked_range, rounded

LARGEST_SIZE = 1e9
MOST_RUNGS = 64
NUMBER = r"\s*(-?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*"


def checked_sizes(
    distortion: Distortion, sizes: list, where: str, shape: Sequence[int] | None = None, pixel_range: int = GREY_LEVELS
) -> list[float]:
    """With the images' `shape`, a plain number that is too small to have been meant is refused."""
    checked_range(pixel_range)
    require(0 < len(sizes) <= MOST_RUNGS, f"{where} must hold from 1 to {MOST_RUNGS} sizes, not {len(sizes)}")
    found = []
    for given in sizes:
        size = _size(distortion, given, where, pixel_range)
        require(not size < 0, f"{where}: ε={size:g} is negative; did you mean {-size:g}?")
        require(math.isfinite(size) and size <= LARGEST_SIZE, f"{where}: ε={size:g} must be at most {LARGEST_SIZE:g}")
        if shape and not (isinstance(given, str) and "/" in given):
            _guard_units(distortion, size, where, shape, pixel_range)
        try:
            distortion.check_size(size)
        except ValueError as error:
            raise UsageError(f"{where}: {error}") from error
        found.append(size)
    return found


def _size(distortion: Distortion, given: Any, where: str, pixel_range: int) -> float:
    if isinstance(given, str) and (fraction := re.fullmatch(f"{NUMBER}/{NUMBER}", given)):
        return _fraction(distortion, float(fraction[1]), float(fraction[2]), f"{where}: '{given}'")
    require(
        isinstance(given, Real) and not isinstance(given, bool),
        f"{where}: ε={given!r} is not a number, nor a fraction such as 8/255",
    )
    require(
        not isinstance(given, int) or abs(given) <= sys.float_info.max,
        f"{where}: ε overflows a float; it must be from 0 to {LARGEST_SIZE:g}",
    )
    return rounded(float(given) * GREY_LEVELS) if distortion.white == GREY_LEVELS and pixel_range == 1 else float(given)


def _fraction(distortion: Distortion, above: float, below: float, where: str) -> float:
    require(below, f"{where} divides by zero")
    name = type(distortion).__name__
    if distortion.white == GREY_LEVELS:
        require(below == GREY_LEVELS, f"{where} could be on either scale; write it over 255, as in 8/255")
        return above
    require(
        distortion.white or below != GREY_LEVELS,
        f"{where} is a share of white, but the sizes of {name} are no brightness; write the plain number",
    )
    return above / below


def _guard_units(distortion: Distortion, size: float, where: str, shape: Sequence[int], pixel_range: int) -> None:
    if pixel_range == 1:
        most = distortion.white == GREY_LEVELS and distortion.unbounded_size(torch.zeros(1, *shape))
        require(
            not most or size <= most,
            f"{where}: ε={size / GREY_LEVELS:g} is more than it takes to reach any image, since pixel_range=1; you "
            f"probably mean '{size / GREY_LEVELS:g}/255'",
        )
        return
    meant = float(f"{size * GREY_LEVELS:.5g}")
    meant = round(meant) if abs(meant - round(meant)) < min(0.2, 0.02 * meant) else meant  # 0.031 is 8/255.
    require(
        not 0 < size < distortion.smallest_usual_size(shape),
        f"{where}: ε={size:.4g} is far too small to matter, since pixels run from 0 to 255 here. You probably mean "
        f"{meant:g}: write {meant:g} or '{meant:g}/255', or add pixel_range=1. For a tiny size on purpose, write "
        f"'{size:.4g}/255' or set the distortion's allow_tiny=true",
    )
