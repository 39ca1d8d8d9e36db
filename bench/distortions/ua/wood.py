"""wood: dark concentric rings, which the latent bends."""

import math

import torch
from torch import Tensor

from bench.distortions.base import SOFTENED, Context, Distortion
from bench.distortions.filters import clip, corner_grid, resized
from bench.distortions.sets import FeasibleSet, LinfBall
from bench.distortions.ua import by_size

SOFTNESS = 0.02


class Wood(Distortion):
    rugged = True

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return LinfBall(by_size(images, (1, 16, 16), (1, 32, 32)), eps)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        return _render(images, latent, SOFTNESS if SOFTENED in context else 0.0)

    def search_render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        return self.render(images, latent, eps, context | {SOFTENED: eps})


def ring_sines(images: Tensor, latent: Tensor) -> Tensor:
    radius = corner_grid(*images.shape[2:], images.device).square().sum(0).sqrt()
    return torch.sin(math.pi * by_size(images, 5, 4) * (radius + resized(latent, images, "bilinear")))


def _render(images: Tensor, latent: Tensor, softness: float) -> Tensor:
    """The shade |sin|^⅛ is infinitely steep on a ring. There its slope counts as 0, and nearby `softness` caps it."""
    sine = ring_sines(images, latent)
    fixed = sine.detach()
    shade = fixed.abs().sqrt_().sqrt_().sqrt_()
    slope = shade * fixed / (8 * (fixed.square() + softness)).clamp_(min=1e-30)
    return clip(images * torch.addcmul(shade, sine - fixed, slope))
