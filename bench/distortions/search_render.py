"""Holds a distortion's `search_render` to its `render`. One that disagrees would lead every attack astray."""

import torch
from torch import Tensor

from bench.distortions.base import Distortion
from bench.distortions.threat import Threat
from bench.draws import Draws
from bench.errors import located

STEP_SIZES = (0.5, 0.2, 0.05)
LEAST_PROGRESS = 0.25
"""Of what steps along the render's own gradient gain, on a linear model."""


def search_render_fault(distortion: Distortion, images: Tensor, sizes: list[float]) -> str | None:
    if not distortion.has_search_render:
        return None
    places = torch.arange(max(len(images), len(sizes)), device=images.device)
    draws, eps = Draws.seeded(0, places), images.new_tensor(sizes)[places % len(sizes)]
    guided = Threat.draw(distortion, images[places % len(images)], eps, draws).redrawn(draws, 0)
    plain, weights, start = guided.defined(), draws.normal(*images.shape[1:]), guided.start(draws)
    points = [start, _climbed(plain, start, weights)]
    try:
        points.append(_climbed(guided, start, weights))
        rendered = [plain.render(point) for point in points]
        if any(guided.departs_from(each, point).any() for each, point in zip(rendered, points, strict=True)):
            return other_images(distortion)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        return f"{type(distortion).__name__}.search_render fails: {located(error)}"
    at_start, own, reached = (float((each * weights).sum()) for each in rendered)
    if reached - at_start < LEAST_PROGRESS * (own - at_start):
        return f"the gradient of {type(distortion).__name__}.search_render leads elsewhere than that of its render"
    return None


def other_images(distortion: Distortion) -> str:
    return f"{type(distortion).__name__}.search_render gives other images than its render"


def _climbed(threat: Threat, latent: Tensor, weights: Tensor) -> Tensor:
    for size in STEP_SIZES:
        with torch.enable_grad():
            rendered = threat.render(variable := latent.detach().requires_grad_())
        if rendered.requires_grad:
            (gradient,) = torch.autograd.grad(rendered, variable, weights, materialize_grads=True)
            latent = threat.feasible.ascend(latent, gradient.nan_to_num(0.0), size)
    return latent
