"""A fixed number of steps from one start: the attack of training and of the papers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from bench.attacks import losses
from bench.attacks.base import Batch, Trial
from bench.attacks.step import Gradient, annealed, gradient_at, with_momentum
from bench.distortions.sets import per_image
from bench.distortions.threat import Threat
from bench.draws import Draws
from bench.models.surrogate import Network


class Walk(NamedTuple):
    threat: Threat
    classes: Tensor
    """What the loss is about: the labels, or targets."""
    draws: Draws
    latent: Tensor
    memory: Tensor
    """Whatever the rule keeps between steps."""


Rule = Callable[[Walk, Tensor, Tensor | int], tuple[Tensor, Tensor]]
"""From the gradient's direction and the step's number, the next feasible latent and the next memory."""
Loss = Callable[[Tensor, Tensor], Tensor]


class FixedSteps(NamedTuple):
    start: Walk
    loss: Loss
    rule: Rule
    steps: int

    def last_latent(self, network: Network) -> Tensor:
        walk = self.start
        for number in range(self.steps):
            walk, _ = _step(walk, number, network, self.loss, self.rule, self.steps)
        return walk.latent

    def run(self, trial: Trial, batch: Batch, view: Network | None = None) -> tuple[Tensor, Tensor]:
        """The last latent, and after how many steps each image was last classified correctly, plus one."""
        zero = torch.zeros_like(batch.labels)
        watched = _Watched(self.start, batch.labels, zero, zero, zero, failed=zero.bool())
        watched = trial.repeat(
            _watched_step, watched, self.steps, view or trial.network, self.loss, self.rule, self.steps
        )
        flat = (2 * watched.flat_steps > self.steps) & (watched.held_for == self.steps) & (batch.threat.eps > 0)
        if view in (None, trial.network):  # What another view lacks says nothing of the model.
            trial.report(batch.indices, failed=watched.failed, flat=flat)
        return watched.walk.latent.clone(), watched.held_for.clone()


def _step(
    walk: Walk, number: Tensor | int, network: Network, loss: Loss, rule: Rule, steps: int
) -> tuple[Walk, Gradient]:
    gradient = gradient_at(
        network, walk.threat.redrawn(walk.draws, number, steps), walk.latent, partial(loss, walk.classes)
    )
    latent, memory = rule(
        walk, gradient.direction, per_image(number, walk.latent) if isinstance(number, Tensor) else number
    )
    return walk._replace(latent=latent, memory=memory), gradient


class _Watched(NamedTuple):
    walk: Walk
    labels: Tensor
    number: Tensor
    held_for: Tensor
    flat_steps: Tensor
    failed: Tensor


def _watched_step(state: _Watched, network: Network, loss: Loss, rule: Rule, steps: int) -> _Watched:
    walk, gradient = _step(state.walk, state.number, network, loss, rule, steps)
    number = state.number + 1
    held_for = torch.where(gradient.logits.argmax(1) == state.labels, number, state.held_for)
    flat_steps, failed = state.flat_steps + (gradient.slope == 0), state.failed | ~gradient.slope.isfinite()
    return _Watched(walk, state.labels, number, held_for, flat_steps, failed)


def untargeted(threat: Threat, labels: Tensor, steps: int, draws: Draws) -> FixedSteps:
    distortion, start = threat.distortion, threat.start(draws.fork("start"))
    rule = _averaging if distortion.random_render else _Annealed(steps, 0.4 if distortion.rugged else 0.8)
    return FixedSteps(Walk(threat, labels, draws, start, torch.zeros_like(start)), losses.cross_entropy, rule, steps)


@dataclass(frozen=True)
class _Annealed:
    steps: int
    first: float

    def __call__(self, walk: Walk, direction: Tensor, number: Tensor | int) -> tuple[Tensor, Tensor]:
        size = annealed(self.first, number / self.steps)
        return with_momentum(walk.threat.feasible, walk.latent, direction, walk.memory, size)


def _averaging(walk: Walk, direction: Tensor, number: Tensor | int) -> tuple[Tensor, Tensor]:
    """Goes to the extreme point for the sum of all gradients so far, which averages out a random render."""
    summed = direction + walk.memory
    return walk.threat.feasible.vertex(summed), summed
