"""ua_gabor: sparse impulses are filtered with a Gabor kernel that is drawn anew for every render."""

import math

import torch
from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.filters import clip, correlate, kernel_spectrum
from bench.distortions.gabor import KERNEL_SIDE, gabor_kernels
from bench.distortions.sets import FeasibleSet, LinfBall, per_image
from bench.distortions.ua import by_size
from bench.draws import Draws


def kernels(images: Tensor, theta: Tensor, frequency: Tensor) -> Tensor:
    count = by_size(images, 3, 5)
    turns = torch.arange(count, device=images.device) / count
    weights = torch.where(turns == 0, 1.0, 1 / count)[None]
    return gabor_kernels(theta[:, None] + math.pi * turns, weights, frequency, torch.full_like(theta, 3.0))


class UaGabor(Distortion):
    random_render = True
    white = 1

    def context(self, images: Tensor, draws: Draws) -> Context:
        return {"mask": draws.coins(*images.shape[1:], probability=0.1).float()}

    def redraw(self, images: Tensor, draws: Draws) -> Context:
        drawn = kernels(images, draws.uniform(high=math.pi), draws.uniform(low=3, high=5.75))
        return {"spectrum": kernel_spectrum(drawn[:, None], images.shape)}

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        limit = context["mask"] * per_image(eps, images)
        return LinfBall(images.shape[1:], eps, -limit, limit)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        return clip(images + correlate(latent * context["mask"], context["spectrum"], KERNEL_SIDE))
