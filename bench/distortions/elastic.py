"""elastic: the latent is a flow field, in pixels, that is smoothed and warps the image."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.filters import clip, constant, even_grid, gaussian_taps, separable
from bench.distortions.sets import FeasibleSet, LinfBall


class Elastic(Distortion):
    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return LinfBall((2, *images.shape[2:]), eps)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        height, width = images.shape[2:]
        down, across = _smoothers(height, width, images.device)
        flow = separable(down, latent, across)
        pixel = constant((2 / width, 2 / height), images.device).view(2, 1, 1)
        sources = torch.addcmul(even_grid(height, width, images.device), flow, pixel)
        return clip(F.grid_sample(images, sources.permute(0, 2, 3, 1), align_corners=True))


@cache
@torch.inference_mode(False)
def _smoothers(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    shorter = min(height, width)
    taps = gaussian_taps(torch.tensor(3 * shorter / 224), reach=max(2, round(12 * shorter / 224)))
    return _smoother(height, taps).to(device), _smoother(width, taps).to(device)


def _smoother(length: int, taps: Tensor) -> Tensor:
    """The matrix that correlates an axis with the taps, reflecting at its ends."""
    period = max(2 * (length - 1), 1)
    sources = (torch.arange(length)[:, None] + torch.arange(len(taps)) - len(taps) // 2) % period
    reflected = torch.minimum(sources, period - sources)
    return torch.zeros(length, length).scatter_add_(1, reflected, taps.expand(length, -1))
