"""Data sets that come as arrays: the shipped part of Fashion-MNIST, and those that torchvision fetches."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.data.fashion_mnist import ARCHIVE
from bench.data.source import Data, DataSettings, Split
from bench.errors import UsageError

SIDE = 32
TORCHVISION = {"cifar10": "CIFAR10", "cifar100": "CIFAR100", "fashion-mnist-full": "FashionMNIST"}
FASHION_CLASSES = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]


@dataclass
class ArraySplit(Split):
    images: np.ndarray
    labels: np.ndarray
    ids: list[str]

    def read(self, indices: np.ndarray) -> np.ndarray:
        return self.images[indices]

    def contents(self) -> str:
        return hashlib.sha256(self.images.tobytes() + self.labels.astype("<i8").tobytes()).hexdigest()


def _split(images: np.ndarray, labels: np.ndarray, numbers: np.ndarray) -> ArraySplit:
    """`images` are N×H×W, or N×H×W×C. Smaller ones are padded with black."""
    planes = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)
    margin = (SIDE - planes.shape[-1]) // 2
    padded = np.pad(planes, ((0, 0), (0, 0), (margin, margin), (margin, margin)))
    return ArraySplit(np.ascontiguousarray(padded), labels.astype(np.int64), [str(number) for number in numbers])


def shipped(settings: DataSettings) -> Data:
    with np.load(ARCHIVE) as archive:
        test, train = (
            _split(*(archive[f"{s}_{part}"] for part in ("images", "labels", "ids"))) for s in ("test", "train")
        )
    return Data(settings.name or "fashion-mnist", FASHION_CLASSES, (1, SIDE, SIDE), test, train, settings.ladders)


def from_torchvision(settings: DataSettings) -> Data:
    """Downloads what is missing. Planning comes first, so jobs on offline nodes find the files in place."""
    from torchvision import datasets

    root = Path(settings.root or "")
    try:
        parts = [getattr(datasets, TORCHVISION[settings.source])(root, train, download=True) for train in (False, True)]
    except (OSError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise UsageError(
            f"{settings.source} is not in {root} and cannot be downloaded ({cause}); "
            "set dataset.root to a folder that has torchvision's files"
        ) from error
    test, train = (_split(np.asarray(part.data), np.asarray(part.targets), np.arange(len(part))) for part in parts)
    shape = (test.images.shape[1], SIDE, SIDE)
    benchmark = "cifar10" if settings.source == "cifar10" else ""
    return Data(settings.name or settings.source, parts[0].classes, shape, test, train, settings.ladders, benchmark)
