"""rotation's search: the published grid, then a random search around its best point. Its gradients are unreliable."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from bench.attacks.base import Batch, Budget, Trial
from bench.attacks.local_search import LocalSearch, Point, margin_at
from bench.distortions.base import Distortion
from bench.distortions.sets import per_image
from bench.distortions.threat import Threat
from bench.draws import Draws
from bench.models.surrogate import Network, Surrogate

ANGLES, SHIFTS = 31, 5
GRID_POINTS = ANGLES * SHIFTS**2
TRAINING_DRAWS = 10


class Grid(LocalSearch):
    """Each step is one query. The grid is tried whole, in float32 and at every rung, whatever the budget."""

    every_rung = True

    def steps(self, budget: Budget) -> int:
        return GRID_POINTS + max(budget.steps, budget.min_steps) // 2

    def expected_passes(self, distortion: Distortion, rungs: int, budget: Budget) -> float:
        return 0.2 * rungs * self.steps(budget)

    def views(self, trial: Trial) -> list[Surrogate]:
        return [trial.network.exact]

    def first_latent(self, trial: Trial, batch: Batch) -> Tensor:
        return batch.threat.eps.new_zeros(len(batch.rungs), 3)

    def move(self, point: Point, network: Network, steps: int) -> Point:
        batch, feasible, step = point.batch, point.batch.threat.feasible, point.step
        on_grid = _grid(step.device)[step.clamp(max=GRID_POINTS - 1)] * feasible.radius
        # The reach is from 0.05 to 0.5 of ε, which is the spacing of the shifts.
        draws = point.draws(steps)
        nearby = point.best + feasible.sample(draws) * 0.5 * 0.1 ** draws.uniform(1)
        latent = torch.where(per_image(step < GRID_POINTS, nearby), on_grid, feasible.project(nearby))
        return point.offered(latent, margin_at(network, batch, latent))

    def for_training(self, threat: Threat, loss: Callable[[Tensor], Tensor], steps: int, draws: Draws) -> Tensor:
        """The worst of ten uniform draws, as published, or of as many as there are steps."""
        latents = torch.stack([threat.start(draws.fork(number)) for number in range(max(TRAINING_DRAWS, steps))])
        worst = torch.stack([loss(threat.render(each)) for each in latents]).argmax(0)
        return latents[worst, torch.arange(len(worst), device=worst.device)]


@cache
@torch.inference_mode(False)
def _grid(device: torch.device) -> Tensor:
    """The corners first, since most breaks are there, and then in strides that spread the rest."""
    points = torch.cartesian_prod(*(torch.linspace(-1, 1, count) for count in (ANGLES, SHIFTS, SHIFTS)))
    points = points[torch.arange(len(points)) * 478 % len(points)]
    return points[(points.abs().amin(1) < 1).byte().argsort(stable=True)].to(device)
