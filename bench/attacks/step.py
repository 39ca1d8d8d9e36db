"""The one attack step: render, loss, gradient, rule, project."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bench.distortions.sets import FeasibleSet, total
from bench.distortions.threat import Threat
from bench.models.surrogate import Network


class Gradient(NamedTuple):
    logits: Tensor
    direction: Tensor
    """Scaled to an L1 norm of 1 per image, and zero where that cannot be done."""
    slope: Tensor
    """The norm that it had: zero if it vanished, and not finite if anything in the pass was not."""


def gradient_at(network: Network, threat: Threat, latent: Tensor, loss_slope: Callable[[Tensor], Tensor]) -> Gradient:
    with torch.enable_grad():
        variable = latent.detach().requires_grad_()
        output = network(threat.render(variable))
    logits = output.detach()
    if output.requires_grad:
        (gradient,) = torch.autograd.grad(output, variable, loss_slope(logits), materialize_grads=True)
    else:
        gradient = torch.zeros_like(latent)
    slope = total(gradient.abs())
    direction = (gradient / slope).nan_to_num_(0.0, 0.0, 0.0)
    return Gradient(logits, direction, slope.flatten().add(logits.sum(1), alpha=0))


def with_momentum(
    feasible: FeasibleSet, latent: Tensor, direction: Tensor, velocity: Tensor, size: Tensor | float
) -> tuple[Tensor, Tensor]:
    """Steepest ascent along a running mean of the gradients. Returns the next latent and velocity."""
    velocity = torch.add(direction, velocity, alpha=feasible.momentum)
    return feasible.ascend(latent, velocity, size), velocity


def annealed(first: float, progress: Tensor | float) -> Tensor | float:
    """A step size, as a share of the set's width, that falls from `first` to nothing as `progress` goes to 1."""
    return first * (1 - progress) ** 2
