"""jpeg_linf, jpeg_l2 and jpeg_l1: the latent moves JPEG's DCT coefficients, in units of half a quantisation step."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.filters import YCBCR_TO_RGB, clip, constant, cropped, inverse_block_dct, mix_channels
from bench.distortions.sets import FeasibleSet, ball
from bench.draws import Draws

# ITU-T T.81, Annex K.
LUMINANCE = (
    (16, 11, 10, 16, 24, 40, 51, 61),
    (12, 12, 14, 19, 26, 58, 60, 55),
    (14, 13, 16, 24, 40, 57, 69, 56),
    (14, 17, 22, 29, 51, 87, 80, 62),
    (18, 22, 37, 56, 68, 109, 103, 77),
    (24, 35, 55, 64, 81, 104, 113, 92),
    (49, 64, 78, 87, 103, 121, 120, 101),
    (72, 92, 95, 98, 112, 100, 103, 99),
)
CHROMINANCE = (
    (17, 18, 24, 47, 99, 99, 99, 99),
    (18, 21, 26, 66, 99, 99, 99, 99),
    (24, 26, 56, 99, 99, 99, 99, 99),
    (47, 66, 99, 99, 99, 99, 99, 99),
    *[(99,) * 8] * 4,
)
RGB_TO_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
MACROBLOCK = 16
ENTRY_LIMIT = 2.0


@dataclass(frozen=True)
class Jpeg(Distortion):
    """The latent is flat: the Y plane, then Cb and Cr at half the size. A grey image has Y alone."""

    norm: str = "linf"

    def context(self, images: Tensor, draws: Draws) -> Context:
        if images.shape[1] == 1:
            return {"base": images}
        height, width = _padded(images)
        padded = F.pad(images, (0, width - images.shape[3], 0, height - images.shape[2]), mode="replicate")
        planes = mix_channels(constant(RGB_TO_YCBCR, images.device), padded)
        return {"base": cropped(_to_rgb(planes[:, :1], F.avg_pool2d(planes[:, 1:], 2)), images)}

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        height, width = _padded(images)
        entries = height * width if images.shape[1] == 1 else height * width * 3 // 2
        limit = torch.inf if self.norm == "linf" else ENTRY_LIMIT
        return ball(self.norm)((entries,), eps, -limit, limit)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        height, width = _padded(images)
        luma, chroma = latent.split([height * width, latent.shape[1] - height * width], 1)
        change = _decode(luma.view(-1, 1, height, width), LUMINANCE)
        if images.shape[1] == 3:
            change = _to_rgb(change, _decode(chroma.view(-1, 2, height // 2, width // 2), CHROMINANCE))
        return clip(context["base"] + cropped(change, images))


def _padded(images: Tensor) -> tuple[int, int]:
    height, width = images.shape[2:]
    return height + -height % MACROBLOCK, width + -width % MACROBLOCK


def _decode(planes: Tensor, table: tuple) -> Tensor:
    half_steps = constant(table, planes.device) * (0.5 / 255)
    return inverse_block_dct(planes * half_steps.tile(planes.shape[2] // 8, planes.shape[3] // 8))


def _to_rgb(luma: Tensor, chroma: Tensor) -> Tensor:
    colour = mix_channels(constant(YCBCR_TO_RGB, luma.device)[:, 1:], chroma)
    return luma + F.interpolate(colour, scale_factor=2.0)
