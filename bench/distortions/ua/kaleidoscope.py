"""kaleidoscope: coloured shapes with dark outlines. The latent shifts their colours and brightens the outlines."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.filters import LUMA, clip, constant
from bench.distortions.sets import FeasibleSet, LinfBall
from bench.distortions.ua import by_size
from bench.distortions.ua.shapes import DISC, TRIANGLE, shape_masks, triangle_side
from bench.draws import Draws

OUTLINE = 2


def _settings(images: Tensor) -> tuple[int, int, float]:
    """The number of shapes, their size, and how much of the image shows through them."""
    return by_size(images, (5, 4, 0.2), (40, 15, 0.1))


def hsv_to_rgb(hsv: Tensor) -> Tensor:
    hue, saturation, value = hsv[..., None].unbind(-2)
    sector = (constant((5, 3, 1), hsv.device) + 6 * hue) % 6
    return value * (1 - saturation * clip(torch.minimum(sector, 4 - sector)))


def scene(images: Tensor, kind: Tensor, anchor: Tensor, angle: Tensor, hsv: Tensor) -> Context:
    """The context for given shapes. Each keeps a short list of its pixels: whole masks would be 8 MB at 224 px."""
    (shapes, size, see_through), (count, _, height, width) = _settings(images), images.shape
    reach = triangle_side(size) + 1 + OUTLINE
    masks = shape_masks(kind.flatten(), anchor.flatten(0, 1), angle.double().flatten(), size, reach)
    rows, columns = (anchor.flatten(0, 1)[:, :, None] + torch.arange(-reach, reach + 1, device=images.device)).unbind(1)
    inside = ((rows >= 0) & (rows < height))[:, :, None] & ((columns >= 0) & (columns < width))[:, None]
    places = (rows.clamp(0, height - 1)[:, :, None] * width + columns.clamp(0, width - 1)[:, None]).view(count, -1)
    masks &= inside

    def anywhere(local: Tensor) -> Tensor:
        return images.new_zeros(count, height * width).scatter_add_(1, places, local.view(count, -1).float()) > 0

    outline = anywhere(_dilated(masks) & inside & ~masks)
    filled = anywhere(masks) & ~outline
    visible = (masks.view(count, -1) & ~outline.gather(1, places)).view(count, shapes, -1)
    lit, which = visible.float().topk(2 * (size + 1) ** 2, dim=2, sorted=False)
    kept = torch.where(outline, 0.0, torch.where(filled, see_through, 1.0))
    return {
        "base": images.flatten(2) * kept[:, None],
        "outline": outline.float(),
        "colours": hsv_to_rgb(hsv),
        "pixels": places.view(count, shapes, -1).gather(2, which).flatten(1),
        "lit": lit,
    }


def _dilated(masks: Tensor) -> Tensor:
    for axis, padding in ((2, (OUTLINE, OUTLINE)), (1, (0, 0, OUTLINE, OUTLINE))):
        padded, length = F.pad(masks, padding), masks.shape[axis]
        for shift in range(2 * OUTLINE + 1):
            masks = masks | padded.narrow(axis, shift, length)
    return masks


class Kaleidoscope(Distortion):
    """The latent is flat: three colour offsets per shape, then a brightness per pixel."""

    white = 1

    def context(self, images: Tensor, draws: Draws) -> Context:
        shapes, size, _ = _settings(images)
        kind = draws.integers(shapes, low=0, high=2)
        margin = torch.where(kind == DISC, 0, torch.where(kind == TRIANGLE, triangle_side(size), size) + 1)[..., None]
        sides = constant(tuple(images.shape[2:]), images.device)
        margin = torch.minimum(margin, (sides - 1) // 2)
        anchor = (margin + draws.uniform(shapes, 2) * (sides - 2 * margin)).long()
        hsv = torch.lerp(constant((0, 0.7, 0.8), images.device), images.new_ones(3), draws.uniform(shapes, 3))
        return scene(images, kind, anchor, draws.uniform(shapes, high=2 * math.pi), hsv)

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        offsets, pixels = 3 * _settings(images)[0], images[0, 0].numel()
        # Only the size of a brightness shows, so its negative half adds nothing but a kink for the search to trip on.
        return LinfBall((offsets + pixels,), eps, low=F.pad(eps.new_full((offsets,), -torch.inf), (0, pixels)))

    def start(self, feasible: FeasibleSet, draws: Draws) -> Tensor:
        return torch.lerp(feasible.low, feasible.high, draws.uniform(*feasible.shape))

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        offsets, brightness = latent.tensor_split([context["colours"][0].numel()], 1)
        colours = context["colours"] + offsets.view_as(context["colours"])
        if images.shape[1] == 1:
            colours = colours @ constant((LUMA,), images.device).T
        paint = (colours.mT[..., None] * context["lit"][:, None]).flatten(2)
        lines = brightness * torch.where(brightness.detach() < 0, -context["outline"], context["outline"])
        painted = (context["base"] + lines[:, None]).scatter_add(2, context["pixels"][:, None].expand_as(paint), paint)
        return clip(painted.view_as(images))
