"""Searches that try everything, for l0, patch and rotation. Each returns which images it left correct."""

from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import bench

PATCH_STEPS = 20


def _always_correct(model: nn.Module, variants: Tensor, label: Tensor) -> bool:
    with torch.no_grad():
        return all((model(part).argmax(1) == label).all() for part in variants.split(256))


def every_pixel(model: nn.Module, images: Tensor, labels: Tensor, name: str, eps: float) -> np.ndarray:
    """Every corner of the colour cube at every pixel."""
    assert eps == 1
    corners = images.new_tensor(list(product((0, 1), repeat=images.shape[1])))[:, None, :, None, None]
    pixels = torch.eye(images[0, 0].numel(), device=images.device).bool().view(-1, 1, *images.shape[2:])
    return np.array(
        [
            _always_correct(model, torch.where(pixels, corners, image).flatten(0, 1), label)
            for image, label in zip(images, labels, strict=True)
        ]
    )


def published_grid(model: nn.Module, images: Tensor, labels: Tensor, name: str, eps: float) -> np.ndarray:
    """31 angles × 5 × 5 shifts."""
    points = torch.cartesian_prod(*(torch.linspace(-eps, eps, count) for count in (31, 5, 5))).to(images)
    render = bench.distortion("rotation").render
    return np.array(
        [
            _always_correct(model, render(image.expand(len(points), -1, -1, -1), points, None, {}), label)
            for image, label in zip(images, labels, strict=True)
        ]
    )


def every_place(model: nn.Module, images: Tensor, labels: Tensor, name: str, eps: float) -> np.ndarray:
    """PGD on the cross-entropy, from random content, at every place of the square."""
    side, (height, width) = int(eps), images.shape[2:]
    square = images.new_ones(1, side, side)
    places = product(range(height - side + 1), range(width - side + 1))
    masks = torch.stack([F.pad(square, (x, width - side - x, y, height - side - y)) for y, x in places]).bool()
    masks = masks[torch.randperm(len(masks))]
    return np.array(
        [
            all(_holds(model, image, label, part) for part in masks.split(128))
            for image, label in zip(images, labels, strict=True)
        ]
    )


def _holds(model: nn.Module, image: Tensor, label: Tensor, masks: Tensor) -> bool:
    content = torch.rand(len(masks), *image.shape, device=image.device)
    for step in range(PATCH_STEPS + 1):
        logits = model(torch.where(masks, content.requires_grad_(), image))
        if (logits.argmax(1) != label).any():
            return False
        (gradient,) = torch.autograd.grad(F.cross_entropy(logits, label.expand(len(masks))), content)
        content = (content.detach() + 0.5 * (1 - step / PATCH_STEPS) * gradient.sign()).clamp(0, 1)
    return True
