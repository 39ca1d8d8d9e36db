"""What the searches of l0 and patch share: gradient steps first, and then a local search on the images that held."""

import torch
from torch import Tensor

from bench.attacks.base import Batch, Budget, Trial
from bench.attacks.local_search import LocalSearch, Point
from bench.attacks.losses import gaps, soft_margin
from bench.attacks.search.attack import Search
from bench.attacks.search.schedule import Strategy
from bench.attacks.step import gradient_at
from bench.distortions.base import Distortion
from bench.models.surrogate import Network

SOFTNESS = 0.3
LEAST_STEPS = 50


class Refinement(LocalSearch):
    """Its memory must have `clean_margin`."""

    strategy: Strategy
    """Of the gradient steps."""
    effort: int
    """The local search takes so many times the budget's steps."""
    patience: float
    """After 100 steps an image goes on only if what it lacks is under this share of what the attack has gained."""

    def steps(self, budget: Budget) -> int:
        return self.effort * max(budget.steps, budget.min_steps)

    def expected_passes(self, distortion: Distortion, rungs: int, budget: Budget) -> float:
        return 70 + 0.35 * self.steps(budget)

    def run(self, trial: Trial, budget: Budget) -> None:
        Search().by_gradient_steps(trial, budget, self.strategy)
        super().run(trial, budget)

    def first_latent(self, trial: Trial, batch: Batch) -> Tensor:
        return trial.strongest(batch.indices)

    def is_hopeless(self, point: Point, done: int, budget: Budget) -> Tensor | bool:
        gained = point.margin - point.memory.clean_margin
        return done >= max(budget.min_steps, LEAST_STEPS) and -point.margin * done > 100 * self.patience * gained


def margins_and_gradient(
    network: Network, batch: Batch, latent: Tensor, ignored: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each class's margin, and the gradient of their soft maximum over the classes that are not `ignored`."""

    def slope(logits: Tensor) -> Tensor:
        truth = torch.zeros_like(logits, dtype=torch.bool).scatter_(1, batch.labels[:, None], True)
        return soft_margin(batch.labels, truth if ignored is None else ignored, SOFTNESS, logits)

    found = gradient_at(network, batch.threat, latent, slope)
    return gaps(found.logits, batch.labels), found.direction
