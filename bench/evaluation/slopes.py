"""Whether a gradient tells the truth at the scale of an attack's steps, and what to follow where it does not.

It is asked in pixels, whatever the distortion, since hiding a gradient is the model's doing.
"""

from enum import IntEnum

import torch
from torch import Tensor

from bench.attacks.losses import gaps
from bench.models.randomness import generators_restored, seed_generators
from bench.models.surrogate import Network, Surrogate
from bench.models.views import cosines, dithered

IMAGES, FEWEST_IMAGES = 16, 4
STEPS = (0.25, 1.0, 4.0, 16.0)
"""In grey levels, along the gradient's sign."""
LEAST_STEADINESS, USUAL_STEADINESS = 0.3, 0.9
"""The cosine between the gradients at two points within one grey level. A pretrained ResNet-50 has 0.7."""
LEAST_GAIN, MOST_GAIN = 0.1, 1.3
"""Of the gain that the gradient promises for a small step. More means that part of the model is hidden from it."""
MOST_ASTRAY = 0.25
"""The share of the images for which a step against the gradient may do more than one along it."""


class Slope(IntEnum):
    SOUND = 0
    ROUGH = 1
    """As a deep network's is, or a mild ripple's. Only an attack can tell which."""
    MISLEADING = 2


def best_slope(network: Surrogate, images: Tensor, labels: Tensor, batch_size: int) -> Slope:
    """Over all the views of the model, since the search has followed each."""
    if len(images) < FEWEST_IMAGES:
        return Slope.SOUND
    if network.has_opaque_comparisons:
        return Slope.MISLEADING
    return min(_slope(view, images, labels, batch_size) for view in (network.exact, *network.others))


def _slope(network: Surrogate, images: Tensor, labels: Tensor, batch_size: int) -> Slope:
    points = torch.stack([dithered(images, 0.5, seed) for seed in (1, 2)])
    (at_start, _), (gradient, nearby) = _margins(network, points, labels, batch_size, with_gradients=True)
    if not (gradient.isfinite().all() and (usable := gradient.flatten(1).any(1)).sum() >= FEWEST_IMAGES):
        return Slope.SOUND  # Other flags say that there is no gradient.
    steadiness = cosines(gradient.flatten(1), nearby.flatten(1))[usable].median()

    sizes = images.new_tensor([*STEPS, *(-size for size in STEPS)]).view(-1, 1, 1, 1, 1) / 255
    stepped = (points[0] + sizes * gradient.sign()).clamp_(0, 1)
    (ahead, behind), (along, against) = _margins(network, stepped, labels, batch_size)[0].chunk(2), stepped.chunk(2)
    small = ((ahead - behind) / (gradient * (along - against)).flatten(2).sum(2))[:2, usable].nanmedian(1).values
    # Once the gradient has led across the boundary, it has shown its worth for that image.
    crossed = (ahead >= 0).cumsum(0) > (ahead >= 0)
    astray = (~crossed & (behind - at_start > 2 * (ahead - at_start).clamp(min=0))).any(0) & usable
    is_untrue = (steadiness < LEAST_STEADINESS) | (small.max() < LEAST_GAIN) | (small.min() > MOST_GAIN)
    if is_untrue | (astray.sum() > (MOST_ASTRAY * usable.sum()).clamp(min=2)):
        return Slope.MISLEADING
    return Slope.ROUGH if steadiness < USUAL_STEADINESS else Slope.SOUND


def _margins(
    network: Surrogate, points: Tensor, labels: Tensor, batch_size: int, with_gradients: bool = False
) -> tuple[Tensor, Tensor]:
    """How far the likeliest wrong class is ahead at each of some points for each image, and its gradient."""
    # A random model must draw the same at all of an image's points.
    size = batch_size if network.draws == 1 else len(labels)
    margins, gradients = [], []
    for part, truth in zip(points.flatten(0, 1).split(size), labels.repeat(len(points)).split(size), strict=True):
        with generators_restored(), torch.set_grad_enabled(with_gradients):
            seed_generators(0)
            found = gaps(network(variable := part.detach().requires_grad_(with_gradients)), truth).amax(1)
            slope = torch.autograd.grad(found.sum(), variable, materialize_grads=True) if found.requires_grad else None
        margins.append(found.detach())
        gradients.append(slope[0] if slope else torch.zeros_like(part))
    return torch.cat(margins).view(points.shape[:2]), torch.cat(gradients).view(points.shape)


def reversed_gradient(network: Network, images: Tensor) -> Tensor:
    """For a loss that falls wherever the true one rises, but for its jumps."""
    return network(2 * images.detach() - images)
