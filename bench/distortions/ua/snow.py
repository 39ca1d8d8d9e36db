"""ua_snow: the latent holds the brightness of scattered flakes in five layers, each with a streak of its own."""

from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.filters import clip, correlate, kernel_spectrum, whiten
from bench.distortions.sets import FeasibleSet, L2Ball, unit_length
from bench.distortions.snow import blurred, streak_kernels, streak_widths
from bench.distortions.ua import by_size
from bench.draws import Draws

LAYERS = 5


def streaks(ends: Tensor, width: Tensor, flip: Tensor, sigma: Tensor, reach: int) -> Tensor:
    kernels = streak_kernels(ends[..., 0], ends[..., 1], width, flip, reach)
    return blurred(kernels, sigma, "reflect") if reach > 1 else kernels


class UaSnow(Distortion):
    rugged = True

    def context(self, images: Tensor, draws: Draws) -> Context:
        reach = _reach(images)
        ends, sigma = draws.integers(LAYERS, 2, low=1, high=reach), draws.uniform(LAYERS, low=10, high=15)
        kernels = streaks(ends, streak_widths(draws, LAYERS), draws.coins(), sigma, reach)
        chance = draws.uniform(LAYERS, *images.shape[2:])
        # A tiny image might draw no flake at all, and leave nothing to attack.
        mask = (chance < by_size(images, 1 / 100, 1 / 225)) | (chance == chance.amin((1, 2, 3), keepdim=True))
        return {"base": whiten(images, 0.15), "mask": mask.float(), "spectrum": kernel_spectrum(kernels, images.shape)}

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        limit = context["mask"] * eps.view(-1, 1, 1, 1)
        return L2Ball((LAYERS, *images.shape[2:]), eps, -limit, limit)

    def start(self, feasible: FeasibleSet, draws: Draws) -> Tensor:
        return feasible.radius * unit_length(draws.uniform(*feasible.shape, low=0.5) * feasible.high)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        flakes = (latent * context["mask"]).square().square()
        snow = correlate(flakes, context["spectrum"], 2 * _reach(images) + 1).sum(1, keepdim=True)
        return clip(context["base"] + snow)


def _reach(images: Tensor) -> int:
    return by_size(images, 1, 7)
