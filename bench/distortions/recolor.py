"""recolor (Laidlaw and Feizi 2019): one map of colours for the whole image, given by offsets on a CIELUV lattice."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.devices.capture import shapes_are_fixed
from bench.distortions.base import Context, Distortion
from bench.distortions.cieluv import to_luv, to_rgb
from bench.distortions.filters import clip
from bench.distortions.sets import FeasibleSet, LinfBall, per_image
from bench.draws import Draws
from bench.errors import require

LATTICE = (16, 32, 32)


class ReColor(Distortion):
    """ε is the largest offset, where 0.01 is one unit of L*, or two of u* or v*. The map need not be smooth."""

    nested = False  # Only nearly so, since a node that is pulled into the gamut stops at ε.

    def context(self, images: Tensor, draws: Draws) -> Context:
        require(images.shape[1] == 3, "it maps colours, and so needs RGB data, such as dataset=cifar10")
        # In the order in which `grid_sample` takes the axes.
        places = (2 * clip(to_luv(images.flatten(2))) - 1).flip(1).mT.contiguous()[:, None, None]
        lattice = images.new_zeros(len(images), 1, *LATTICE)
        weights, _ = torch.ops.aten.grid_sampler_3d_backward(
            torch.ones_like(places[..., 0])[:, None], lattice, places, 0, 0, True, [True, False]
        )
        return {"places": places, "read": weights.flatten(1) > 0}

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return LinfBall((3, *LATTICE), eps)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        own, offsets = _own_colours(images.device), latent.flatten(2)
        if shapes_are_fixed() or images.is_meta:
            nodes = _moved(own, offsets, per_image(eps, offsets))
        else:
            # A photograph reads a twentieth of the nodes, and on a CPU they are nearly all of the work.
            image, node = context["read"].nonzero().unbind(1)
            entries = (3 * image + torch.arange(3, device=node.device)[:, None]) * own.shape[1] + node
            moved = _moved(own[:, node], offsets.take(entries)[None], eps[image])
            nodes = torch.zeros_like(offsets).put_(entries, moved[0])
        colours = F.grid_sample(nodes.view(latent.shape), context["places"], align_corners=True)
        return to_rgb(colours.flatten(2)).view(images.shape)

    def check_size(self, eps: float) -> None:
        if eps > 1:
            raise ValueError(f"ε={eps:g} is a share of the range of colours, from 0 to 1; the usual size is 0.06")


def _moved(own: Tensor, offsets: Tensor, eps: Tensor) -> Tensor:
    """The nodes' new colours, as near to the gamut as ε lets them be."""
    return own + (to_luv(to_rgb(clip(own + offsets))) - own).clamp(-eps, eps)


@cache
@torch.inference_mode(False)
def _own_colours(device: torch.device) -> Tensor:
    axes = (torch.linspace(0, 1, length) for length in LATTICE)
    return torch.stack(torch.meshgrid(*axes, indexing="ij")).flatten(1).to(device)
