"""Whether a model has learnt nothing. It is read from an outcome, and so holds for results of any age."""

from collections.abc import Iterable

import numpy as np

COLLAPSED = "collapsed"
FEWEST_IMAGES = 32
WIDEST_MARGIN = 0.1


def is_at_chance(labels: np.ndarray, correct: np.ndarray, classes: int) -> bool:
    """By the mean of the classes' accuracies, which no guess can lift above 1 ÷ classes, however uneven they are."""
    if len(labels) < FEWEST_IMAGES:
        return False
    counts = np.bincount(labels)
    accuracy = (np.bincount(labels, correct)[counts > 0] / counts[counts > 0]).mean()
    chance = 1 / classes
    luck = 2 * np.sqrt(chance * (1 - chance) / len(labels))
    return bool(accuracy <= chance + np.clip(luck, chance / 10, WIDEST_MARGIN))


def with_collapse(flags: Iterable[str]) -> list[str]:
    """Without the flags that only say that nothing can move such a model."""
    return sorted({*flags, COLLAPSED} - {"unbounded_survives", "zero_gradient"})
