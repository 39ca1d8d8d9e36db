"""95% intervals for the luck of the image sample. Only `welch` is for the luck of training, which seeds measure."""

import numpy as np
from scipy.special import bdtr, betaincinv, stdtr, stdtrit

TAIL = 0.025
Z = 1.959964
RESAMPLES = 1000


def binomial(correct: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's interval, in percent. It never covers less than it claims."""
    correct, images = np.asarray(correct, dtype=float), np.asarray(images, dtype=float)
    low = np.where(correct == 0, 0, betaincinv(correct, images - correct + 1, TAIL))
    high = np.where(correct == images, 1, betaincinv(correct + 1, images - correct, 1 - TAIL))
    return 100 * low, 100 * high


def bounded_mean(scores: np.ndarray, lowest: float = 0.0) -> tuple[float, float]:
    """For the mean of per-image scores from `lowest` to 1, in percent.

    Two made-up images at each end keep the interval honest when nearly all scores agree (Agresti and Coull 1998).
    """
    padded = np.concatenate([scores, [lowest, lowest, 1, 1]])
    centre, reach = padded.mean(), Z * padded.std() / np.sqrt(len(padded))
    low, high = min(centre - reach, scores.mean()), max(centre + reach, scores.mean())
    return 100 * max(low, lowest), 100 * min(high, 1.0)


def resampling_counts(images: int) -> np.ndarray:
    """Images × samples: how often each image is drawn into each of the bootstrap's samples."""
    # NumPy promises never to change this generator's stream, so a report can be written again exactly.
    random = np.random.RandomState(0)
    counts = [np.bincount(random.randint(images, size=images), minlength=images) for _ in range(RESAMPLES)]
    return np.column_stack(counts).astype(np.float32)


def percentile(samples: np.ndarray) -> np.ndarray:
    """The low and the high end of the bootstrap's interval. The samples run along the first axis."""
    return np.quantile(samples, [TAIL, 1 - TAIL], axis=0)


def sign_test(wins: int, losses: int) -> float:
    """The two-sided p-value."""
    return min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5))) if wins + losses else 1.0


def welch(first: np.ndarray, second: np.ndarray) -> tuple[float, float, float]:
    """The interval for the difference of two means over seeds, and its two-sided p-value (Welch 1947)."""
    counts = np.array([len(first), len(second)])
    if counts.min() < 2 or not (errors := np.array([first.var(ddof=1), second.var(ddof=1)]) / counts).any():
        return np.nan, np.nan, np.nan
    difference, error = first.mean() - second.mean(), np.sqrt(errors.sum())
    freedom = errors.sum() ** 2 / (errors**2 / (counts - 1)).sum()
    reach = error * stdtrit(freedom, 1 - TAIL)
    return difference - reach, difference + reach, 2 * stdtr(freedom, -abs(difference) / error)
