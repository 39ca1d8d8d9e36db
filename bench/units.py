"""Sizes are kept in the papers' units, in which most have pixel values from 0 to 255. Much of the field has 0 to 1."""

from bench.errors import require

GREY_LEVELS = 255


def checked_range(pixel_range: object) -> None:
    require(pixel_range in (1, GREY_LEVELS), f"pixel_range={pixel_range} must be 1 or 255: the value of a white pixel")


def rounded(size: float) -> float:
    """So that 8 ÷ 255 × 255 is 8, and has the same id."""
    return float(f"{size:.12g}")


def in_range(size: float, white: int | None, pixel_range: int) -> float:
    """A size as it is shown. Only one that is kept in grey levels changes."""
    return size / GREY_LEVELS if white == GREY_LEVELS and pixel_range == 1 else size


def as_written(sizes: list[float], white: int | None) -> list:
    """In a form that means the same under either `pixel_range`."""
    return [f"{size!r}/{GREY_LEVELS}" for size in sizes] if white == GREY_LEVELS else sizes
