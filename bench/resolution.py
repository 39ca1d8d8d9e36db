"""Small images and large ones get other settings, batches and augmentation. This is where the line runs."""

from collections.abc import Sequence

LARGEST_SMALL_SIDE = 64


def is_small(shape: Sequence[int]) -> bool:
    """For any shape that ends in height and width."""
    return max(shape[-2:]) <= LARGEST_SMALL_SIDE
