"""rotation (Engstrom et al. 2019): a turn about the centre, then a shift, with black outside the image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.filters import centre_grid, clip
from bench.distortions.sets import FeasibleSet, LinfBall
from bench.resolution import is_small

PUBLISHED_ANGLE = 30


class Rotation(Distortion):
    """ε is the largest angle, in degrees. At 30 the shift reaches 3 px of 32, or 24 px of 224, and it scales with ε.

    The latent is the angle and the shifts across and down, each from −ε to ε.
    """

    search = "bench.attacks.own.grid.Grid"

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return LinfBall((3,), eps)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        height, width = images.shape[2:]
        reach = 2 * (3 / 32 if is_small(images.shape) else 24 / 224) / PUBLISHED_ANGLE
        degrees, across, down = latent[:, :, None, None].unbind(1)
        columns, rows = centre_grid(height, width, images.device)
        x, y = columns[:1] - reach * across, rows[:, :1] - reach * down
        cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
        sources = torch.stack([cos * x - sin * (height / width) * y, sin * (width / height) * x + cos * y], 3)
        return clip(F.grid_sample(images, sources, align_corners=False))

    def check_size(self, eps: float) -> None:
        if eps > 180:
            raise ValueError(f"ε={eps:g} is the largest angle to either side, in degrees, and so at most 180")
