"""patch's search: short runs of PGD, each at one place. Of three runs, one is beside the best place and two are new."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from bench.attacks.base import Batch
from bench.attacks.local_search import Point
from bench.attacks.losses import gaps
from bench.attacks.own.refinement import Refinement, margins_and_gradient
from bench.attacks.search.schedule import SMOOTH
from bench.devices.loops import only_where
from bench.distortions.repainted_sets import Squares, repainted
from bench.distortions.sets import per_image
from bench.models.surrogate import Network

RUN_STEPS = 8
NOISE = 0.3
"""In the choice of a new run's place and of its target class."""


class _Memory(NamedTuple):
    latent: Tensor
    velocity: Tensor
    mask: Tensor
    ignored: Tensor
    """The classes that this run does not aim at."""
    salience: Tensor
    """Per pixel, the sum of what the gradients have promised for it."""
    visits: Tensor
    closest: Tensor
    """Per class, the largest margin so far."""
    clean_margin: Tensor


class PatchPlaces(Refinement):
    strategy, effort, patience = SMOOTH, 3, 2.5

    def memory(self, batch: Batch, latent: Tensor, network: Network) -> _Memory:
        clean, plane = gaps(network(batch.threat.images), batch.labels), torch.zeros_like(latent[:, :1])
        return _Memory(latent, torch.zeros_like(latent), plane > 0, clean.isinf(), plane, plane, clean, clean.amax(1))

    def move(self, point: Point, network: Network, steps: int) -> Point:
        feasible, clock = point.batch.threat.feasible, point.step % RUN_STEPS
        assert isinstance(feasible, Squares)
        memory = only_where(clock == 0, partial(_new_run, steps), point, point.memory)
        margins, gradient = margins_and_gradient(network, point.batch, memory.latent, memory.ignored)
        velocity = gradient + feasible.momentum * memory.velocity
        size = (1 - clock / (RUN_STEPS - 1)) ** 0.7 * torch.where(_is_beside_the_best(point), 0.5, 1.0)
        moved = memory._replace(
            latent=feasible.stepped(memory.latent, velocity, per_image(size, velocity)) * memory.mask,
            velocity=velocity,
            salience=memory.salience + feasible.gains(gradient) * ~memory.mask,
            closest=torch.fmax(memory.closest, margins),
        )
        return point.offered(memory.latent, margins.amax(1))._replace(memory=moved)


def _is_beside_the_best(point: Point) -> Tensor:
    return point.step // RUN_STEPS % 3 == 0


def _new_run(steps: int, point: Point) -> _Memory:
    memory, feasible, draws = point.memory, point.batch.threat.feasible, point.draws(steps)
    assert isinstance(feasible, Squares)
    is_beside, reach = per_image(_is_beside_the_best(point), point.best), (feasible.size / 4).ceil() + 0.5
    best = feasible.best_place(feasible.totals(repainted(point.best).float()))
    beside = [
        (start + (draws.uniform(1, 1, 1, low=-1) * reach).round()).clamp(min=0).minimum(last)
        for start, last in zip(best, (feasible.last_top, feasible.last_left), strict=True)
    ]
    promise = feasible.totals(memory.salience / (1 + memory.visits))
    new = feasible.best_place(promise * (1 + NOISE * draws.uniform(*promise.shape[1:])))
    mask = feasible.mask_at(*(torch.where(is_beside, *pair) for pair in zip(beside, new, strict=True)))
    latent = torch.where(is_beside, point.best, feasible.low + draws.uniform(*feasible.shape)) * mask

    gained = memory.closest.amax(1, keepdim=True) - memory.clean_margin[:, None]
    target = (memory.closest + NOISE * gained * draws.gumbel(memory.closest.shape[1])).argmax(1, keepdim=True)
    truth = torch.zeros_like(memory.ignored).scatter_(1, point.batch.labels[:, None], True)
    ignored = torch.where(is_beside.view(-1, 1), truth, torch.ones_like(truth).scatter_(1, target, False))
    visits = memory.visits + (mask & ~is_beside)
    return memory._replace(latent=latent, velocity=torch.zeros_like(latent), mask=mask, ignored=ignored, visits=visits)
