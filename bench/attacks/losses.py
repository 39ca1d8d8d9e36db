"""What an attack climbs. Each loss is given by its slope with respect to the logits, which is all that a step needs."""

import torch
from torch import Tensor

from bench.distortions.sets import TINY


def gaps(logits: Tensor, labels: Tensor) -> Tensor:
    """How far each target class is ahead of the true one, which itself gets −∞."""
    return (logits - logits.gather(1, labels[:, None])).scatter_(1, labels[:, None], -torch.inf)


def cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    """The cross-entropy's slope divided by 1 − p(label), so that it does not vanish for a confident model."""
    return gaps(logits, labels).softmax(1).scatter_(1, labels[:, None], -1.0)


def soft_margin(labels: Tensor, ignored: Tensor, softness: Tensor | float, logits: Tensor) -> Tensor:
    """A soft maximum of the margins of each image's targets: the classes that are not among its `ignored`, a mask.

    The temperature is `softness` times the logits' own spread, so their scale does not matter.
    """
    temperature = (softness * logits.std(1)).clamp_(min=TINY)[:, None]
    margins = logits.masked_fill(ignored, -torch.inf)
    return ((margins - margins.amax(1, keepdim=True)) / temperature).softmax(1).scatter_(1, labels[:, None], -1.0)


def towards(targets: Tensor, logits: Tensor) -> Tensor:
    """Lowers the cross-entropy of a target class."""
    return torch.zeros_like(logits).scatter_(1, targets[:, None], 1.0) - logits.softmax(1)
