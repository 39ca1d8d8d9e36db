"""The attack of Kaufmann et al. 2023, which has its own steps, step length and start for each distortion.

To run it on a distortion of your own, register a function with `solver`.
"""

from dataclasses import dataclass
from functools import singledispatch
from typing import NamedTuple

import torch
from torch import Tensor

from bench.attacks import losses
from bench.attacks.base import Batch, Budget
from bench.attacks.fixed_steps import FixedSteps, Walk
from bench.attacks.published.base import PublishedAttack
from bench.distortions.base import Distortion
from bench.distortions.sets import TINY, FeasibleSet, L2Ball, per_image, total, unit_length
from bench.distortions.ua import by_size
from bench.distortions.ua.elastic import UaElastic
from bench.distortions.ua.gabor import UaGabor
from bench.distortions.ua.glitch import Glitch
from bench.distortions.ua.jpeg import UaJpeg
from bench.distortions.ua.kaleidoscope import Kaleidoscope
from bench.distortions.ua.pixel import Pixel
from bench.distortions.ua.snow import UaSnow
from bench.distortions.ua.wood import Wood
from bench.draws import Draws
from bench.errors import UsageError


class Solver(NamedTuple):
    """So many steps of one length from one start."""

    steps: int
    length: float
    start: Tensor
    signed: bool = True
    """Steps follow the gradient's sign, whatever the set; otherwise the unit gradient."""
    movable: Tensor | float = 1.0


class Ua2023(PublishedAttack):
    usual_steps = 0
    """As many as were published."""

    def check_distortion(self, distortion: Distortion) -> None:
        super().check_distortion(distortion)
        if solver.dispatch(type(distortion)) is solver.dispatch(object):
            raise _no_solver(distortion)

    def expected_passes(self, distortion: Distortion, rungs: int, budget: Budget) -> float:
        return rungs * (budget.steps or 60)

    def walk(self, batch: Batch, rung: int, classes: int, steps: int) -> FixedSteps:
        threat, draws = batch.threat, batch.draws.fork(rung)
        published = solver(threat.distortion, threat.images, threat.feasible, draws.fork("start"))
        start = threat.feasible.project(published.start)
        walk = Walk(threat.defined(), batch.labels, draws, start, memory=torch.ones_like(start) * published.movable)
        return FixedSteps(
            walk, losses.cross_entropy, _Rule(published.length, published.signed), steps or published.steps
        )


@dataclass(frozen=True)
class _Rule:
    length: float
    signed: bool

    def __call__(self, walk: Walk, direction: Tensor, number: Tensor | int) -> tuple[Tensor, Tensor]:
        feasible, direction = walk.threat.feasible, direction * walk.memory
        moved = walk.latent + self.length * (direction.sign() if self.signed else unit_length(direction))
        if isinstance(feasible, L2Ball):
            # Scaled first and clipped second, which wastes what was spent beyond the bounds.
            moved *= (feasible.radius / total(moved.square()).sqrt_().clamp_(min=TINY)).clamp_(max=1)
        return feasible.project(moved), walk.memory


def _no_solver(distortion: Distortion) -> UsageError:
    return UsageError(
        f"ua2023 is defined for the ImageNet-UA distortions only, not for {type(distortion).__name__}; try "
        "experiment=ua or protocol=standard, or register a function with bench.attacks.published.ua2023.solver"
    )


@singledispatch
def solver(distortion: Distortion, images: Tensor, feasible: FeasibleSet, draws: Draws) -> Solver:
    raise _no_solver(distortion)


@solver.register
def _jpeg(distortion: UaJpeg, images: Tensor, feasible: FeasibleSet, draws: Draws) -> Solver:
    return Solver(by_size(images, 50, 80), 0.0024, feasible.sample(draws).abs())


@solver.register
def _elastic(distortion: UaElastic, images: Tensor, feasible: FeasibleSet, draws: Draws) -> Solver:
    return Solver(*by_size(images, (30, 0.006), (100, 0.003)), draws.uniform(*feasible.shape, low=-1))


@solver.register
def _wood(distortion: Wood, images: Tensor, feasible: FeasibleSet, draws: Draws) -> Solver:
    # In the reference the four central entries get NaN for a gradient, and never move.
    movable, middle = images.new_ones(feasible.shape), feasible.shape[1] // 2
    movable[:, middle - 1 : middle + 1, middle - 1 : middle + 1] = 0
    start = images.new_zeros(len(images), *feasible.shape)
    return Solver(*by_size(images, (70, 0.000625), (80, 0.005)), start, movable=movable)


@solver.register
def _glitch(distortion: Glitch, images: Tensor, feasible: FeasibleSet, draws: Draws) -> Solver:
    return Solver(*by_size(images, (60, 0.0025), (90, 0.005)), feasible.sample(draws).abs())


@solver.register
def _kaleidoscope(distortion: Kaleidoscope, images: Tensor, feasible: FeasibleSet, draws: Draws) -> Solver:
    return Solver(by_size(images, 30, 90), 0.005, distortion.start(feasible, draws))


@solver.register
def _pixel(distortion: Pixel, images: Tensor, feasible: FeasibleSet, draws: Draws) -> Solver:
    return Solver(by_size(images, 60, 100), 1.0, distortion.start(feasible, draws), signed=False)


@solver.register
def _snow(distortion: UaSnow, images: Tensor, feasible: FeasibleSet, draws: Draws) -> Solver:
    # Scaled to the ball before it is masked, so that it is nearly invisible.
    dense = torch.exp(-draws.uniform(*feasible.shape) / 5)
    start = torch.minimum(dense, feasible.radius * unit_length(dense)) * (feasible.high > 0)
    return Solver(*by_size(images, (20, 0.2), (100, 0.1)), start)


@solver.register
def _gabor(distortion: UaGabor, images: Tensor, feasible: FeasibleSet, draws: Draws) -> Solver:
    return Solver(by_size(images, 80, 100), 0.0025, feasible.high * per_image(draws.uniform(), images))
