"""l0's search: gradient steps that choose all the pixels at once, and then swaps of a few at a time.

A pixel's change is too large for the gradient to foretell its effect. So a swap is only drawn by the gradient, and is
kept if the margin really rose, as in Sparse-RS (Croce et al. 2022).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from bench.attacks.base import Batch
from bench.attacks.local_search import Point
from bench.attacks.losses import gaps
from bench.attacks.own.refinement import Refinement, margins_and_gradient
from bench.attacks.search.schedule import SPARSE
from bench.distortions.repainted_sets import L0Ball, highest, repainted
from bench.distortions.sets import TINY, per_image
from bench.models.surrogate import Network

MOST_SWAPPED = 0.3
"""As a share of the pixels. Most swaps are far smaller."""
SHARPNESS = 3
"""A pixel is drawn in proportion to this power of what it promises."""
FATIGUE = 0.5
"""What each try takes from the logarithm of a pixel's chance."""


class _Memory(NamedTuple):
    gradient: Tensor
    """At the best latent."""
    tries: Tensor
    clean_margin: Tensor


class PixelSwaps(Refinement):
    strategy, effort, patience = SPARSE, 2, 0.7

    def memory(self, batch: Batch, latent: Tensor, network: Network) -> _Memory:
        clean_margin = gaps(network(batch.threat.images), batch.labels).amax(1)
        return _Memory(margins_and_gradient(network, batch, latent)[1], torch.zeros_like(latent[:, :1]), clean_margin)

    def move(self, point: Point, network: Network, steps: int) -> Point:
        batch, best, (gradient, tries, clean_margin) = point.batch, point.best, point.memory
        feasible, draws, held = batch.threat.feasible, point.draws(steps), repainted(best)
        assert isinstance(feasible, L0Ball)
        luck = draws.gumbel(*held.shape[1:])
        swapped = (feasible.size * MOST_SWAPPED * draws.uniform(1, 1, 1) ** 2).ceil_()
        worth = (gradient * best).sum(1, keepdim=True).clamp_(min=TINY).log_() - luck
        kept = highest(worth.masked_fill_(~held, -torch.inf), feasible.size - swapped) & held

        # Tinted, so that other colours than the gradient's own are tried too.
        tinted = gradient + gradient.abs().mean(1, keepdim=True) * draws.normal(best.shape[1], 1, 1)
        promise = SHARPNESS * feasible.gains(tinted).clamp_(min=TINY).log_() + luck - FATIGUE * tries
        chosen = feasible.best_mask(promise.masked_fill_(kept, torch.inf))
        latent = torch.where(kept, best, feasible.corners(tinted)) * chosen

        margins, found = margins_and_gradient(network, batch, latent)
        margin = margins.amax(1)
        gradient = torch.where(per_image(margin > point.margin, found), found, gradient)
        return point.offered(latent, margin)._replace(memory=_Memory(gradient, tries + (chosen & ~kept), clean_margin))
