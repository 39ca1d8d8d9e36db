"""PGD on a gradient that is smoothed over the pixels' neighbourhood, in which a fine ripple cancels."""

import torch
from torch import Tensor

from bench.attacks.base import Attack, Budget, Trial
from bench.attacks.fixed_steps import untargeted
from bench.attacks.local_search import margin_at
from bench.draws import Draws
from bench.models.surrogate import Network

REACH = 2 / 255


class Smoothed(Attack):
    """Attacks each image's highest robust rung, and goes down while it breaks."""

    def __init__(self) -> None:
        self.ahead: list[bool] = []
        """For each try, whether it came closer to breaking the image than the best try before it."""

    def run(self, trial: Trial, budget: Budget) -> None:
        indices, network = trial.survivors(), trial.network.exact
        while len(indices):
            broke = []
            for batch in trial.batches(indices, trial.highest_rungs()[indices]):
                draws = batch.draws.fork(batch.rungs)
                walk = untargeted(batch.threat, batch.labels, budget.steps, draws)
                latent = walk.last_latent(_jittered(network, draws.fork("jitter")))
                before = batch.threat.feasible.project(trial.strongest(batch.indices))
                self.ahead += (margin_at(network, batch, latent) > margin_at(network, batch, before)).tolist()
                verdicts = trial.propose(batch.indices, batch.rungs, latent, budget.steps, best_try=False)
                broke.append(batch.indices[verdicts & (batch.rungs > 0)])
            indices = torch.cat(broke)


def _jittered(network: Network, draws: Draws) -> Network:
    """Each step takes its gradient at another point nearby, and the steps average them."""

    def forward(images: Tensor) -> Tensor:
        moved = (images + draws.uniform(*images.shape[1:], low=-REACH, high=REACH)).clamp(0, 1)
        return network(images + (moved - images).detach())

    return forward
