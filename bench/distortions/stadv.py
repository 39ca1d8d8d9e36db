"""stadv (Xiao et al. 2018): the latent is a flow field that moves each pixel on its own."""

import torch.nn.functional as F
from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.filters import centre_grid, clip
from bench.distortions.sets import FeasibleSet, LinfBall


class StAdv(Distortion):
    """ε is the furthest that a pixel moves along an axis, in halves of that side. The flow need not be smooth."""

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return LinfBall((2, *images.shape[2:]), eps)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        sources = (centre_grid(*images.shape[2:], images.device) + latent).clamp(-1, 1)
        return clip(F.grid_sample(images, sources.permute(0, 2, 3, 1), align_corners=False))

    def check_size(self, eps: float) -> None:
        if eps >= 1:
            raise ValueError(f"ε={eps:g} is in halves of the image's side, not in pixels; the usual size is 0.05")
