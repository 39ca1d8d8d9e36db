"""snow: the latent holds the brightness of flakes on seven grids, and each grid falls in streaks of its own."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.distortions.base import SOFTENED, Context, ScaledDistortion
from bench.distortions.filters import clip, gaussian_taps, whiten
from bench.distortions.sets import TOLERANCE, Box, FeasibleSet, SparseSet, per_image
from bench.draws import Draws

OFFSETS = ((0, 0), (0, 1), (0, 2), (0, 3), (1, 0), (2, 0), (3, 0))
"""The first flake of each layer, as (row, column)."""
SPACING = 4
REACH = 6
BLOCK = 8
BLOCK_MEAN = 0.2
MOST_FLAKES = math.ceil(BLOCK_MEAN * BLOCK**2)


def streak_widths(draws: Draws, layers: int) -> Tensor:
    """1, 3 or 5, with probabilities 0.6, 0.3 and 0.1."""
    chance = draws.uniform(layers)
    return 1 + 2 * (chance > 0.6) + 2 * (chance > 0.9)


def streak_kernels(rows: Tensor, cols: Tensor, width: Tensor, flip: Tensor, reach: int) -> Tensor:
    """Per image and layer, a line through the centre that ends at (rows, cols). `flip` is per image."""
    rows, cols, width = (value[..., None, None] for value in (rows, cols, width))
    across = torch.arange(-reach, reach + 1, device=rows.device)
    down = across[:, None]
    length = torch.maximum(rows, cols)
    slope = torch.minimum(rows, cols) / length
    along = torch.where(cols >= rows, across.abs(), down.abs())
    aside = torch.where(cols >= rows, down.abs(), across.abs())
    line = clip(1 + width * (1 + slope).sqrt() / 4 - (aside - slope * along).abs())
    kernels = line * ((along <= length) & (down * across >= 0))
    return torch.where(per_image(flip, kernels), kernels.flip(-1), kernels)


def blurred(kernels: Tensor, sigma: Tensor, border: str = "constant") -> Tensor:
    """Each kernel correlated with a 3×3 Gaussian of its own."""
    side, centre, _ = gaussian_taps(sigma, 1)[..., None, None].unbind(2)
    padded = F.pad(kernels, (1, 1, 1, 1), border)
    rows = centre * padded[..., 1:-1] + side * (padded[..., :-2] + padded[..., 2:])
    return centre * rows[..., 1:-1, :] + side * (rows[..., :-2, :] + rows[..., 2:, :])


def phase_weights(kernels: Tensor) -> Tensor:
    """Rewrite "spread each layer over every fourth pixel and correlate" as a 4×4 convolution on the latent itself.

    Its 16 output channels are the pixels of a 4×4 cell. That skips the fifteen zeros in every sixteen pixels.
    """
    stamps = [
        F.pad(kernel.flip(1, 2), (column, SPACING - 1 - column, row, SPACING - 1 - row))
        for kernel, (row, column) in zip(kernels.unbind(1), OFFSETS, strict=True)
    ]
    cells = torch.stack(stamps, 1).view(-1, len(OFFSETS), 4, SPACING, 4, SPACING).flip(2, 4)
    return cells.permute(0, 3, 5, 1, 2, 4).flatten(1, 2)


class Flakes(SparseSet, Box):
    """Brightness in [10⁻⁹, 1], with a mean of at most 0.2 over each 8×8 block of a layer."""

    momentum = 0.8

    def vertex(self, gradient: Tensor) -> Tensor:
        """In each block, the most helpful flakes at full brightness until the block's share is spent."""
        height, width = gradient.shape[2:]
        padding = (0, -width % BLOCK, 0, -height % BLOCK)
        blocks = F.pixel_unshuffle(F.pad(gradient[:, :, None], padding), BLOCK)
        share = BLOCK_MEAN * F.pixel_unshuffle(F.pad(gradient.new_ones(1, height, width), padding), BLOCK).sum(0)
        values, places = blocks.topk(MOST_FLAKES, dim=2)
        ranks = torch.arange(MOST_FLAKES, device=gradient.device).view(-1, 1, 1)
        lit = torch.zeros_like(blocks).scatter_(2, places, (share - ranks).clamp_(0, 1) * (values > 0))
        return F.pixel_shuffle(lit, BLOCK)[:, :, 0, :height, :width].clamp(self.low, self.high)

    def project(self, latent: Tensor) -> Tensor:
        latent = super().project(latent)
        shrink = (BLOCK_MEAN / _block_means(latent)).clamp_(max=1)
        spread = F.interpolate(shrink, scale_factor=float(BLOCK))[..., : latent.shape[2], : latent.shape[3]]
        return super().project(latent * spread)

    def contains(self, latent: Tensor) -> Tensor:
        return super().contains(latent) & (_block_means(latent) <= BLOCK_MEAN * (1 + TOLERANCE)).flatten(1).all(1)


def _block_means(latent: Tensor) -> Tensor:
    return F.avg_pool2d(latent, (min(BLOCK, latent.shape[2]), min(BLOCK, latent.shape[3])), ceil_mode=True)


class Snow(ScaledDistortion):
    white = 1

    def context(self, images: Tensor, draws: Draws) -> Context:
        layers = len(OFFSETS)
        rows, cols = draws.integers(2, layers, low=2, high=REACH).unbind(1)
        streaks = streak_kernels(rows, cols, streak_widths(draws, layers), draws.coins(), REACH)
        kernels = blurred(streaks, draws.uniform(layers, low=0.41, high=0.6))
        return {"base": whiten(images, 0.25), "weights": phase_weights(kernels)}

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        height, width = (-(-length // SPACING) for length in images.shape[2:])
        return Flakes((len(OFFSETS), height, width), eps, 1e-9, 1.0)

    def start(self, feasible: FeasibleSet, draws: Draws) -> Tensor:
        return torch.exp(-5 * draws.uniform(*feasible.shape))

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        if SOFTENED not in context:
            return _fall(latent.square().square(), eps, context)
        # Through the fourth power a dark flake has no gradient, however much it would do if it were lit.
        fixed = latent.detach()
        return _fall(fixed.square().square_() + (latent - fixed), eps, context)

    def search_render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        return self.render(images, latent, eps, context | {SOFTENED: eps})


def _fall(brightness: Tensor, eps: Tensor, context: Context) -> Tensor:
    count, _, height, width = context["base"].shape
    flakes = brightness * (per_image(eps, brightness) * _inside(brightness, height, width))
    cells = F.conv2d(flakes.flatten(0, 1)[None], context["weights"].flatten(0, 1), padding=3, groups=count)
    snow = F.pixel_shuffle(cells.view(count, SPACING**2, *cells.shape[2:]), SPACING)
    return clip(context["base"] + snow[..., REACH : REACH + height, REACH : REACH + width])


def _inside(latent: Tensor, height: int, width: int) -> Tensor | float:
    """Which flakes fall on the image. Some do not when its sides are no multiple of the spacing."""
    if height % SPACING == width % SPACING == 0:
        return 1.0
    inside = torch.zeros_like(latent[0])
    for layer, (row, column) in enumerate(OFFSETS):
        inside[layer, : len(range(row, height, SPACING)), : len(range(column, width, SPACING))] = 1
    return inside
