"""The attack of Kang et al. 2019: one random target, one start, and steps of one length.

To say how it steps on a distortion of your own, register a function with `step_length` or `vertex`.
"""

from dataclasses import dataclass
from functools import singledispatch

from torch import Tensor

from bench.attacks import losses
from bench.attacks.base import Batch
from bench.attacks.fixed_steps import FixedSteps, Walk
from bench.attacks.published.base import PublishedAttack
from bench.distortions.base import Distortion, ScaledDistortion
from bench.distortions.jpeg import ENTRY_LIMIT, Jpeg
from bench.distortions.sets import FeasibleSet, L1Ball
from bench.distortions.threat import Threat
from bench.draws import Draws


class Kang2019(PublishedAttack):
    usual_steps = 200

    def walk(self, batch: Batch, rung: int, classes: int, steps: int) -> FixedSteps:
        return targeted(batch.threat, wrong_targets(batch.labels, classes, batch.draws), steps, batch.draws.fork(rung))


@singledispatch
def step_length(distortion: Distortion, feasible: FeasibleSet, steps: int) -> Tensor | float:
    """The length of each of `steps` steps."""
    return feasible.radius / steps**0.5


@step_length.register
def _scaled_step(distortion: ScaledDistortion, feasible: FeasibleSet, steps: int) -> float:
    return (0.001 / steps) ** 0.5


@singledispatch
def vertex(distortion: Distortion, feasible: FeasibleSet, latent: Tensor, gradient: Tensor) -> Tensor:
    """What a Frank-Wolfe step moves towards, in an L1 ball."""
    return feasible.vertex(gradient)


@vertex.register
def _jpeg_vertex(distortion: Jpeg, feasible: FeasibleSet, latent: Tensor, gradient: Tensor) -> Tensor:
    # The reference measures each entry's room from the latent and not from zero, so entries settle at ±1.
    return L1Ball(feasible.shape, feasible.radius, -ENTRY_LIMIT - latent, ENTRY_LIMIT - latent).vertex(gradient)


def wrong_targets(labels: Tensor, classes: int, draws: Draws) -> Tensor:
    return (labels + draws.fork("target").integers(low=1, high=classes - 1)) % classes


def targeted(threat: Threat, targets: Tensor, steps: int, draws: Draws) -> FixedSteps:
    start = threat.start(draws.fork("start"))
    walk = Walk(threat.defined(), targets, draws, start, memory=start.new_zeros(len(start)))
    return FixedSteps(walk, losses.towards, _Rule(steps), steps)


@dataclass(frozen=True)
class _Rule:
    steps: int

    def __call__(self, walk: Walk, direction: Tensor, number: Tensor | int) -> tuple[Tensor, Tensor]:
        distortion, feasible, latent = walk.threat.distortion, walk.threat.feasible, walk.latent
        if isinstance(feasible, L1Ball):
            moved = latent.lerp(vertex(distortion, feasible, latent, direction), 1 / (number + 1))
            return moved.clamp_(feasible.low, feasible.high), walk.memory
        length = step_length(distortion, feasible, self.steps)
        return feasible.project(latent + length * feasible.direction(direction)), walk.memory
