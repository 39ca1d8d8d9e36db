"""ua_elastic: a coarse flow field, in units of half an image, is enlarged and warps the image."""

import torch.nn.functional as F
from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.filters import clip, even_grid, resized
from bench.distortions.sets import FeasibleSet, L2Ball
from bench.distortions.ua import by_size


class UaElastic(Distortion):
    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return L2Ball((2, *(max(1, side // by_size(images, 2, 32)) for side in images.shape[2:])), eps)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        sources = even_grid(*images.shape[2:], images.device) + resized(latent, images, "bicubic")
        # The grid runs corner to corner but the sampler's corners are not aligned. The published sizes assume that.
        return clip(F.grid_sample(images, sources.permute(0, 2, 3, 1), align_corners=False))
