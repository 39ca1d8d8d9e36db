"""The images that an attack proposed, each with what the judge made of it."""

from typing import NamedTuple

import torch
from torch import Tensor

from bench.evaluation.judge import is_usable

NO_CLASS = -1


class Examples(NamedTuple):
    """On the CPU. In a ledger both start with images × rungs."""

    images: Tensor
    predictions: Tensor

    @classmethod
    def of_clean(cls, images: Tensor, predictions: Tensor, rungs: int) -> "Examples":
        return cls(images.cpu()[:, None].repeat(1, rungs, 1, 1, 1), predictions.cpu()[:, None].repeat(1, rungs))

    def keep(self, indices: Tensor | int, rungs: Tensor | int, images: Tensor, predictions: Tensor) -> None:
        self.images[indices, rungs], self.predictions[indices, rungs] = images, predictions


def predictions_of(images: Tensor, output: Tensor) -> Tensor:
    """`NO_CLASS` where the image or the model's output is not finite."""
    return torch.where(is_usable(output) & images.flatten(1).isfinite().all(1), output.argmax(1), NO_CLASS).cpu()
