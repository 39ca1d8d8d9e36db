"""Linear models, whose worst case is known exactly."""

import numpy as np
import pytest
import torch
from torch import nn

import bench

LADDERS = {
    "linf": [0.5, 1, 2, 4, 8, 16, 64],
    "l2": [10, 20, 40, 80, 160, 320, 1200],
    "l1": [30, 60, 120, 240, 480, 1500, 6000],
}


def largest_gain(norm, weights, room, radius):
    """The most that `weights · z` can be, with 0 ≤ z ≤ room and ‖z‖ ≤ radius, along the last axis."""
    if norm == "linf":
        return (weights * np.minimum(room, radius)).sum(-1)
    if norm == "l1":
        order = np.argsort(-weights, -1)
        weights, room = np.take_along_axis(weights, order, -1), np.take_along_axis(room, order, -1)
        return (weights * (radius - (room.cumsum(-1) - room)).clip(0, room)).sum(-1)
    low, high = np.full((*weights.shape[:-1], 1), -20.0), np.full((*weights.shape[:-1], 1), 20.0)
    for _ in range(45):
        middle = (low + high) / 2
        fits = np.linalg.norm(np.minimum(np.exp(middle) * weights, room), axis=-1, keepdims=True) <= radius
        low, high = np.where(fits, middle, low), np.where(fits, high, middle)
    return (weights * np.minimum(np.exp(low) * weights, room)).sum(-1)


def worst_margins(layer, images, labels, norm, sizes):
    weight, bias, pixels = (each.detach().double().numpy() for each in (layer.weight, layer.bias, images.flatten(1)))
    towards = weight[None] - weight[labels][:, None]
    margins = -((towards * pixels[:, None]).sum(-1) + bias - bias[labels][:, None])
    margins[np.arange(len(labels)), labels] = np.inf
    room = np.where(towards > 0, 1 - pixels[:, None], pixels[:, None])
    return np.column_stack([(margins - largest_gain(norm, np.abs(towards), room, eps / 255)).min(1) for eps in sizes])


@pytest.mark.parametrize("training_steps", [0, 10])
@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("norm", LADDERS)
def test_standard_finds_the_exact_survival(norm, classes, training_steps):
    torch.manual_seed(classes)
    images = (1.8 * torch.rand(200, 3, 8, 8) - 0.4).clamp(0, 1)  # Nearly half the pixels are at a bound.
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, classes))
    with torch.no_grad():
        model[1].bias.copy_(-model[1].weight.sum(1) / 2)
        labels = model(images).argmax(1).numpy()
    margins = worst_margins(model[1], images, labels, norm, LADDERS[norm])

    result = bench.evaluate(model, images, labels, norm, LADDERS[norm], training_steps=training_steps)

    assert 0.2 < (margins > 0).mean() < 0.8
    assert (result.survived == (margins > 0)).mean() >= 0.995
    assert result.survived[margins > 1e-5].all()
    assert result.flags == []
