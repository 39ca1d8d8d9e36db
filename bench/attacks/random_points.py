"""Random points of the set, and no optimisation."""

import torch

from bench.attacks.base import Attack, Budget, Trial
from bench.distortions.base import Distortion


class RandomPoints(Attack):
    """Each step is one point at each robust rung."""

    usual_steps = 10
    seeks_worst_case = False

    def expected_passes(self, distortion: Distortion, rungs: int, budget: Budget) -> float:
        return 0.3 * rungs * budget.steps

    def run(self, trial: Trial, budget: Budget) -> None:
        # With a random render or model, more points would only be more chances of a lucky draw.
        points = 1 if trial.depends_on_luck else budget.steps
        cells, rungs = trial.robust().nonzero(), len(trial.ladder)
        for first in range(0, points * len(cells), trial.batch_size):
            last = min(first + trial.batch_size, points * len(cells)) - 1
            tries = torch.arange(first, last + 1, device=cells.device)
            tries = tries[trial.robust()[cells[tries % len(cells)].unbind(1)]]
            if not len(tries):
                continue
            point, batch = tries // len(cells), trial.batch(*cells[tries % len(cells)].unbind(1))
            present = range(first // len(cells), last // len(cells) + 1)
            labels = tuple(f"random {each} {rung}" for each in present for rung in range(rungs))
            draws = batch.draws.fork_among(labels, (point - present.start) * rungs + batch.rungs)
            latent = batch.threat.feasible.project(batch.threat.feasible.sample(draws))
            trial.propose(batch.indices, batch.rungs, latent, point + 1, best_try=False)
