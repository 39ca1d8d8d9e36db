"""Which images are used. A sample has the classes in the split's own shares, and a larger one extends a smaller one."""

import numpy as np

from bench.errors import require

MOST_HELD_OUT = 500


def is_balanced(labels: np.ndarray) -> bool:
    return len(set(np.unique(labels, return_counts=True)[1])) == 1


def sample_order(labels: np.ndarray, seed: int) -> np.ndarray:
    """All indices, shuffled so that each class is spread evenly from the first to the last."""
    # NumPy promises never to change this generator's stream, which it does not for default_rng.
    random = np.random.RandomState(seed)
    shuffled = random.permutation(len(labels))
    classes = labels[shuffled]
    by_class = np.argsort(classes, kind="stable")
    turn = np.empty(len(labels), dtype=np.int64)
    turn[by_class] = np.arange(len(labels)) - np.searchsorted(classes[by_class], classes[by_class])
    counts = np.bincount(labels)
    # With one phase for all, many small classes would be left out of a small sample together.
    phases = (
        np.zeros(len(counts))
        if is_balanced(labels)
        else (random.permutation(len(counts)) + random.rand()) / len(counts)
    )
    return shuffled[np.argsort((turn + phases[classes]) / counts[classes], kind="stable")]


def evaluation_sample(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    require(count <= len(labels), f"eval.images={count}, but the test split has only {len(labels)} images")
    return sample_order(labels, seed)[:count]


def _held_out_count(labels: np.ndarray) -> int:
    return min(MOST_HELD_OUT, len(labels) // 10)


def training_sample(labels: np.ndarray, count: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The images to train on, and the held-out ones. Neither depends on a seed, and a class's only image is kept."""
    order = sample_order(labels, seed=0)
    class_sizes: np.ndarray = np.bincount(labels)[labels]
    can_be_spared: np.ndarray = class_sizes[order] > 1
    held_out = order[can_be_spared][: _held_out_count(labels)]
    available = order[~np.isin(order, held_out)]
    require(
        (count or 0) <= len(available),
        f"train.images={count}, but the training split has only {len(available)} images beside the {len(held_out)} "
        "held out",
    )
    return available[:count], held_out


def suits_equal_shares(labels: np.ndarray, count: int | None) -> bool:
    """Whether taking as many images of each class, as the rows of format 1 did, comes to nearly the same training."""
    counts, held_out = np.unique(labels, return_counts=True)[1], _held_out_count(labels)
    takes_all = count in (None, len(labels) - held_out)
    is_ample = takes_all and held_out / len(counts) <= counts.min() / 5
    return bool(counts.min() > 1 and (is_balanced(labels) or is_ample))
