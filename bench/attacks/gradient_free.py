"""A random search over the latent that needs no gradient and knows no distortion.

Each query replaces one window of the latent with the same window of a random extreme point of the set, and keeps the
change if the margin rose. On an L∞ ball of pixels that is the move of Square (Andriushchenko et al. 2020).
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.attacks.base import Batch, Budget, Trial
from bench.attacks.local_search import LocalSearch, Point, margin_at
from bench.distortions.base import Distortion
from bench.models.surrogate import Network, Surrogate

FIRST_SHARE, LAST_SHARE = 0.3, 0.002
"""The share of the latent in a window, at the start and at the end of a search."""


@dataclass(frozen=True)
class GradientFree(LocalSearch):
    """Each step is one query."""

    from_strongest: bool = True
    """Start from an earlier attack's best try, and not from a random point."""

    usual_steps = 1000
    is_a_check = True

    def expected_passes(self, distortion: Distortion, rungs: int, budget: Budget) -> float:
        return 0.35 * budget.steps

    def views(self, trial: Trial) -> list[Surrogate]:
        # In float32, since what one small window gains is less than bfloat16's rounding. Against a random model or
        # render it would only collect lucky draws.
        return [] if trial.depends_on_luck else [trial.network.exact]

    def first_latent(self, trial: Trial, batch: Batch) -> Tensor:
        return trial.strongest(batch.indices) if self.from_strongest else super().first_latent(trial, batch)

    def move(self, point: Point, network: Network, steps: int) -> Point:
        batch, feasible = point.batch, point.batch.threat.feasible
        channels, plane = feasible.shape[:-2], feasible.shape[-2:]
        draws = point.draws(steps)
        sizes = [math.prod(channels), math.prod(feasible.shape)]
        coins, noise, chances = draws.uniform(sum(sizes) + len(plane)).split([*sizes, len(plane)], 1)
        signs = (coins - 0.5).sign_().view(len(draws), *channels, *[1] * len(plane))
        # The noise breaks ties, which an L1 ball's extreme points depend on.
        extreme = feasible.vertex(torch.addcmul(signs, signs, noise.view(len(draws), *feasible.shape)))

        share = FIRST_SHARE * (LAST_SHARE / FIRST_SHARE) ** (point.step / steps)
        window = _window(plane, share, chances).view(len(draws), *[1] * len(channels), *plane)
        candidate = feasible.project(torch.where(window, extreme, point.best))
        return point.offered(candidate, margin_at(network, batch, candidate))


def _window(plane: tuple[int, ...], share: Tensor, chances: Tensor) -> Tensor:
    spans, share = [], share[:, None] ** (1 / len(plane))
    for length, chance in zip(plane, chances[..., None].unbind(1), strict=True):
        side = (length * share).round_().clamp_(min=1)
        places = torch.arange(length, device=share.device) - (chance * (length + 1 - side)).floor_()
        spans.append((places >= 0) & (places < side))
    return spans[0] if len(spans) == 1 else spans[0][:, :, None] & spans[1][:, None, :]
