"""pixel: each block of each channel is blended towards its own top-left pixel."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.filters import clip, cropped
from bench.distortions.sets import FeasibleSet, L2Ball, per_image, unit_length
from bench.distortions.ua import by_size
from bench.draws import Draws


class Pixel(Distortion):
    def context(self, images: Tensor, draws: Draws) -> Context:
        block = _block(images)
        return {"to_corner": _spread(images[..., ::block, ::block], images) - images}

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return L2Ball((images.shape[1], *(-(-side // _block(images)) for side in images.shape[2:])), eps, 0.0, 1.0)

    def start(self, feasible: FeasibleSet, draws: Draws) -> Tensor:
        direction = unit_length(draws.uniform(*feasible.shape))
        return clip(direction * feasible.radius * per_image(draws.uniform(), direction))

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        return clip(torch.addcmul(images, _spread(latent, images), context["to_corner"]))


def _block(images: Tensor) -> int:
    return by_size(images, 4, 16)


def _spread(blocks: Tensor, images: Tensor) -> Tensor:
    return cropped(F.interpolate(blocks, scale_factor=float(_block(images))), images)
