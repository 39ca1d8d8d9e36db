"""glitch: horizontal bands of each colour channel are shifted sideways, in units of half an image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.filters import clip, corner_grid
from bench.distortions.sets import FeasibleSet, LinfBall
from bench.distortions.ua import by_size


class Glitch(Distortion):
    rugged = True

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return LinfBall((images.shape[1], -(-images.shape[2] // _band(images))), eps)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        height, width = images.shape[2:]
        shifts = latent.flatten(0, 1).repeat_interleave(_band(images), 1)[:, :height, None]
        across, down = corner_grid(height, width, images.device)
        sources = torch.stack([across + shifts, down.expand(len(shifts), -1, -1)], 3)
        planes = images.reshape(-1, 1, height, width)
        return clip(F.grid_sample(planes, sources, padding_mode="reflection", align_corners=False).view_as(images))


def _band(images: Tensor) -> int:
    return by_size(images, 2, 4)
