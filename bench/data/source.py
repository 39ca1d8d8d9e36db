"""What every data set offers: labelled images in two splits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bench.store.identity import digest

IMAGENET_CLASSES = 1000
IMAGENET100_CLASSES = "71cd922ac5283b45"
"""The digest of its WordNet ids. Other selections of 100 classes go by the same name."""


@dataclass(unsafe_hash=True)
class DataSettings:
    source: str = "shipped"
    name: str | None = None
    """In tables, row names and the default `out`. A folder's own name by default."""
    root: str | None = None
    split: str | None = None
    """The subdirectory of `root` to evaluate on. It must be given if several of val/ and test/ have classes."""
    size: int | None = None
    """Resize and crop a folder's images to this side."""
    channels: int = 3
    bits: int | None = None
    """How many bits of a folder's 16-bit images are in use."""
    ladders: str | None = None
    """Whose ladders to use. A folder's default is the data set of the same resolution."""


class Split(ABC):
    ids: Sequence[str]
    labels: np.ndarray

    @abstractmethod
    def read(self, indices: np.ndarray) -> np.ndarray:
        """uint8, N×C×H×W."""

    @abstractmethod
    def contents(self) -> Any:
        """What the split's fingerprint is made of."""

    def listing(self) -> Any:
        """What it was made of in format 1."""
        return self.contents()


@dataclass(frozen=True)
class Data:
    name: str
    classes: list[str]
    shape: tuple[int, int, int]
    test: Split
    train: Split | None
    ladders: str | None
    """The data set whose ladders suit this one."""
    benchmark: str = ""
    """The published study's name for this very test split, if it used it."""
    split_name: str = "test"
    """Of the split in `test`."""
    is_first_split: bool = True
    """Whether formats 1 and 2, which had no `dataset.split`, evaluated on this one."""

    @property
    def has_imagenet100_classes(self) -> bool:
        return digest(self.classes) == IMAGENET100_CLASSES

    @cached_property
    def test_identity(self) -> dict[str, Any]:
        return self._identity(self.test)

    @cached_property
    def train_identity(self) -> dict[str, Any]:
        assert self.train
        return self._identity(self.train)

    def get_identity(self, split: str) -> dict[str, Any]:
        return self.test_identity if split == "test" else self.train_identity

    def listing_fingerprint(self, split: str) -> str:
        return digest([self.classes, getattr(self, split).listing()])

    def _identity(self, split: Split) -> dict[str, Any]:
        fingerprint = digest([self.classes, split.contents()])
        return {"fingerprint": fingerprint, "shape": list(self.shape), "classes": len(self.classes)}
