"""Cuts the shipped archive from the full data set: the first images of each class, in their original order.

    python -m bench.data.fashion_mnist.cut /usr/share/datasets/fashion-mnist

That folder comes with Debian's `dataset-fashion-mnist`.
"""

import gzip
import sys
from pathlib import Path
from typing import Any

import numpy as np

from bench.data.fashion_mnist import ARCHIVE

PER_CLASS = {"train": ("train", 900), "test": ("t10k", 200)}


def _read_idx(file: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header)


def cut(source: Path) -> None:
    arrays: dict[str, Any] = {}
    for split, (prefix, count) in PER_CLASS.items():
        images = _read_idx(source / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = _read_idx(source / f"{prefix}-labels-idx1-ubyte.gz", 8)
        kept = np.sort(np.concatenate([np.flatnonzero(labels == label)[:count] for label in range(10)]))
        arrays |= {f"{split}_images": images[kept], f"{split}_labels": labels[kept], f"{split}_ids": kept.astype("u2")}
    np.savez_compressed(ARCHIVE, **arrays)


if __name__ == "__main__":
    cut(Path(sys.argv[1]))
