"""What became of each image under one attack."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

SURVIVED = -1
STEP_MARKS = [mark * 10**power for power in range(7) for mark in (1, 2, 5)]


def marks_up_to(steps: int) -> list[int]:
    """1, 2, 5, 10…, as far as the first that reaches `steps`."""
    return STEP_MARKS[: np.searchsorted(STEP_MARKS, steps) + 1]


@dataclass
class Outcome:
    clean: np.ndarray
    """Per image, whether it is classified correctly as it is."""
    broken_at: np.ndarray
    """Images × rungs: the attack steps after which the image was broken, or `SURVIVED`."""
    flags: list[str] = field(default_factory=list)
    escalated_by: list[str] = field(default_factory=list)
    """The checks that failed at first, and made the attack try harder."""
    passes: float = 0.0
    check_passes: float = 0.0
    random_images: int = 0
    random_survived: list[int] = field(default_factory=list)
    """Per rung, how many of the first `random_images` survive random points of the same set."""

    @property
    def survived(self) -> np.ndarray:
        return self.broken_at == SURVIVED

    def curve(self) -> dict[int, list[int]]:
        """Per rung, how many images were still robust after 1, 2, 5, 10… steps."""
        marks = marks_up_to(max(int(self.broken_at.max()), 100))
        return {mark: (self.survived | (self.broken_at > mark)).sum(0).tolist() for mark in marks}

    def split(self, size: int) -> list[Outcome]:
        """Chunks of `size` images, which `join` to this outcome again. The first has what is not per image."""
        parts = [slice(first, first + size) for first in range(0, len(self.clean), size)]
        first, *others = (Outcome(self.clean[part], self.broken_at[part], self.flags) for part in parts)
        return [replace(self, clean=first.clean, broken_at=first.broken_at), *others]

    @classmethod
    def join(cls, chunks: Sequence[Outcome]) -> Outcome:
        """The chunks' outcomes as one. The checks ran on the first."""
        first = chunks[0]
        return cls(
            clean=np.concatenate([chunk.clean for chunk in chunks]),
            broken_at=np.concatenate([chunk.broken_at for chunk in chunks]),
            flags=sorted({flag for chunk in chunks for flag in chunk.flags}),
            escalated_by=first.escalated_by,
            passes=sum(chunk.passes for chunk in chunks),
            check_passes=sum(chunk.check_passes for chunk in chunks),
            random_images=first.random_images,
            random_survived=first.random_survived,
        )
