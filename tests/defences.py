"""Ways to hide a gradient, each as a function of two networks and the images, with the twin that hides nothing."""

import io

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn


class Defended(nn.Module):
    def __init__(self, function, *networks):
        super().__init__()
        self.function, self.networks = function, nn.ModuleList(networks)

    def forward(self, images):
        return self.function(*self.networks, images)


class NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(_, images):
        return (images * 255).round() / 255


class ZeroBackward(NoBackward):
    @staticmethod
    def backward(_, gradient):
        return 0 * gradient


def through_pil(images):
    def one(image):
        pixels = (255 * image).round().byte().permute(1, 2, 0).squeeze(2).numpy()
        Image.fromarray(pixels).save(stream := io.BytesIO(), "png")
        return torch.tensor(np.atleast_3d(Image.open(stream))).permute(2, 0, 1)

    return torch.stack([one(image) for image in images]).float() / 255


def with_gap(logits, change):
    """The same predictions, with another gap between the two likeliest classes."""
    top = logits.topk(2)
    gap = top.values[:, 0] - top.values[:, 1]
    return logits + F.one_hot(top.indices[:, 0], logits.shape[1]) * (change(gap) - gap)[:, None]


def sawtooth(gap):
    return 2 * gap.floor() + 1.01 - gap


def ripple(images):
    return images + 0.4 / 255 * torch.sin(8000 * images)


def anti_adversary(network, images):
    with torch.enable_grad():
        change, prediction = torch.zeros_like(images, requires_grad=True), network(images).argmax(1)
        for _ in range(2):
            (slope,) = torch.autograd.grad(F.cross_entropy(network(images.detach() + change), prediction), change)
            change = (change - 8 / 255 * slope.sign()).detach().requires_grad_()
    return network(images + change.detach())


def without_grad(mode, network, images):
    with mode():
        return network(images)


def both(a, b, x):
    return a(x) + b(x)


def first(a, b, x):
    return a(x)


def votes(*logits):
    return sum(F.one_hot(each.argmax(1), each.shape[1]) for each in logits)


HIDDEN = {
    "a branch rounds": (lambda a, b, x: a(x) + b((255 * x).round() / 255), both),
    "a branch divides": (lambda a, b, x: a(x) + b((255 * x + 0.5) // 1 / 255), both),
    "a branch goes through NumPy": (lambda a, b, x: a(x) + b(torch.from_numpy(x.detach().numpy())), both),
    "a branch has a zero backward": (lambda a, b, x: a(x) + b(ZeroBackward.apply(x)), both),
    "a branch under no_grad": (lambda a, b, x: a(x) + without_grad(torch.no_grad, b, x), both),
    "a branch in inference mode": (lambda a, b, x: a(x) + without_grad(torch.inference_mode, b, x).clone(), both),
    "a branch's logits are cut off": (lambda a, b, x: a(x) + b(x).data, both),
    "mean of confident softmax": (lambda a, b, x: ((8 * a(x)).softmax(1) + (8 * b(x)).softmax(1)) / 2, both),
    "its logarithm, stacked": (lambda a, b, x: (8 * torch.stack([a(x), b(x)])).softmax(2).mean(0).log(), both),
    "sawtooth": (lambda a, b, x: with_gap(a(x), sawtooth), first),
    "sine of the gap": (lambda a, b, x: with_gap(a(x), lambda gap: 1.01 + torch.sin(9 * gap)), first),
    "ripple": (lambda a, b, x: a(ripple(x)), first),
    "anti-adversary": (lambda a, b, x: anti_adversary(a, x), first),
    "floor division": (lambda a, b, x: a((255 * x + 0.5) // 1 / 255), first),
    "NumPy": (lambda a, b, x: a(torch.from_numpy(np.round(255 * x.numpy()) / 255)), first),
    "PIL": (lambda a, b, x: a(through_pil(x)), first),
    "no backward": (lambda a, b, x: a(NoBackward.apply(x)), first),
    "integer votes": (lambda a, b, x: votes(a(x), a(x), b(x)), first),
    "a NumPy output": (lambda a, b, x: a(x).detach().numpy(), first),
}


def twin_survivors(model, twin, images, labels, eps):
    """Plain PGD on the twin, judged by the model at every step."""

    def is_correct(points):
        with torch.no_grad():
            return torch.as_tensor(model(points)).argmax(1) == labels

    points, robust = images.clone(), is_correct(images)
    for _ in range(30):
        (slope,) = torch.autograd.grad(F.cross_entropy(twin(points.requires_grad_()), labels), points)
        points = (points.detach() + eps / 108 * slope.sign()).clamp(images - eps / 255, images + eps / 255).clamp(0, 1)
        robust &= is_correct(points)
    return int(robust.sum())
