"""Between sRGB and CIELUV, scaled to about [0, 1] as Laidlaw and Feizi 2019 have it. Colours are N×3×P."""

import torch
from torch import Tensor

from bench.distortions.filters import clip, constant, mix_channels

TO_XYZ = ((0.4124, 0.3576, 0.1805), (0.2126, 0.7152, 0.0722), (0.0193, 0.1192, 0.9504))
FROM_XYZ = ((3.2406, -1.5372, -0.4986), (-0.9689, 1.8758, 0.0415), (0.0557, -0.2040, 1.0570))
WHITE_U, WHITE_V = 0.1978, 0.4683
DELTA = 1e-10


def _power(base: Tensor, exponent: float) -> Tensor:
    # Several times as fast as `pow` on a CPU. The floor keeps the gradient of the branch that is not taken finite.
    return (base.clamp(min=DELTA).log() * exponent).exp()


def to_luv(rgb: Tensor) -> Tensor:
    linear = torch.where(rgb < 0.04045, rgb / 12.92, _power((rgb + 0.055) / 1.055, 2.4))
    x, y, z = mix_channels(constant(TO_XYZ, rgb.device), linear).unbind(1)
    lightness = torch.where(y < (6 / 29) ** 3, (29 / 3) ** 3 * y, 116 * _power(y, 1 / 3) - 16)
    total, chroma = x + 15 * y + 3 * z + DELTA, lightness * (13 / 200)
    u, v = chroma * (4 * x / total - WHITE_U), chroma * (9 * y / total - WHITE_V)
    return torch.stack([lightness / 100, u + 0.5, v + 0.5], 1)


def to_rgb(luv: Tensor) -> Tensor:
    """Colours outside the gamut are clipped into it."""
    lightness, u, v = luv.unbind(1)
    lightness = 100 * lightness
    chroma = (13 * lightness + DELTA) / 200
    p, q = (u - 0.5) / chroma + WHITE_U, (v - 0.5) / chroma + WHITE_V
    y = torch.where(lightness <= 8, (3 / 29) ** 3 * lightness, ((lightness + 16) / 116) ** 3)
    scale = y / (4 * q + DELTA)
    xyz = torch.stack([9 * p * scale, y, (12 - 3 * p - 20 * q) * scale], 1).clamp(0, 1.1)
    linear = mix_channels(constant(FROM_XYZ, luv.device), xyz)
    return clip(torch.where(linear < 0.0031308, 12.92 * linear, 1.055 * _power(linear, 1 / 2.4) - 0.055))
