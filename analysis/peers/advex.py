"""advex-uar on any device. On a CPU its patches are global, so call it through `calls.apart`."""

import functools
import math
import time
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
CONSTRUCTORS = ("as_tensor", "empty", "full", "ones", "ones_like", "rand", "randn", "tensor", "zeros", "zeros_like")


@functools.cache
def _patch(device: torch.device) -> None:
    """It names CUDA throughout, and relies on a default of `grid_sample` that has changed since."""
    torch.backends.cudnn.benchmark = True  # As its own scripts have it.
    warnings.filterwarnings("ignore", "torch.meshgrid")
    F.grid_sample = functools.partial(F.grid_sample, align_corners=True)
    if device.type == "cuda":
        return

    def on_cpu(constructor):
        return lambda *args, device=None, **kwargs: constructor(*args, **kwargs)

    for name in CONSTRUCTORS:
        setattr(torch, name, on_cpu(getattr(torch, name)))
    Tensor.cuda = nn.Module.cuda = lambda self, *args, **kwargs: self


class TakesNormalised(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images * STD.to(images.device) + MEAN.to(images.device))


def normalised(images: Tensor) -> Tensor:
    return (images - MEAN.to(images.device)) / STD.to(images.device)


def build(name: str, eps: float, steps: int, images: Tensor) -> nn.Module:
    _patch(images.device)
    from advex_uar import attacks

    side = images.shape[-1]
    step = eps / math.sqrt(steps)
    if name in ("linf", "l2"):
        return attacks.PGDAttack(steps, eps, step, side, norm=name)
    if name == "l1":
        return attacks.FrankWolfeAttack(steps, eps / images[0].numel(), side)
    if name.startswith("jpeg_"):
        return attacks.JPEGAttack(steps, eps, step, side, opt=name.removeprefix("jpeg_"))
    if name == "elastic":
        return attacks.ElasticAttack(
            steps, eps, step, side, kernel_size=5 if side == 32 else 25, kernel_std=3 * side / 224
        )
    scaled = {"fog": attacks.FogAttack, "gabor": attacks.GaborAttack, "snow": attacks.SnowAttack}
    return scaled[name](steps, eps, math.sqrt(0.001 / steps), side)


def correct_after(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    name: str,
    eps: float,
    steps: int,
    targets: list | bool,
    batch: int,
) -> np.ndarray:
    """`targets` has a class for each image, or is False for the untargeted attack."""
    wrapped, attack = TakesNormalised(model).eval(), build(name, eps, steps, images)
    aims, correct = labels.new_tensor(targets) if targets else labels, []
    for pixels, truth, aim in zip(images.split(batch), labels.split(batch), aims.split(batch), strict=True):
        attacked = attack(wrapped, normalised(pixels), aim, avoid_target=not targets, scale_eps=False)
        with torch.no_grad():
            correct.append(wrapped(attacked).argmax(1) == truth)
    return torch.cat(correct).cpu().numpy()


def step_seconds(model: nn.Module, images: Tensor, labels: Tensor, name: str, eps: float, steps: int) -> float:
    """One step on all the images, at whichever batch size suits it best. What an attack costs just once is left out."""

    def attack_seconds(count: int, batch: int) -> float:
        wrapped, attack = TakesNormalised(model).eval(), build(name, eps, count, images)
        started = time.perf_counter()
        for pixels, truth in zip(normalised(images).split(batch), labels.split(batch), strict=True):
            attack(wrapped, pixels, truth, avoid_target=True, scale_eps=False).sum().item()
        return time.perf_counter() - started

    def one_step(batch: int) -> float:
        short = min(attack_seconds(1, batch) for _ in range(2))
        return (attack_seconds(1 + steps, batch) - short) / steps

    return min(one_step(batch) for batch in ((256, 1024) if images.is_cuda else (64, 256)))


def training_step_seconds(
    model: nn.Module, images: Tensor, labels: Tensor, name: str, eps: float, repeats: int
) -> float:
    """The fastest of some steps, taken as its trainer does: a clean pass for the log, the attack, and the update."""
    wrapped, attack = TakesNormalised(model).train(), build(name, eps, 10, images)
    optimiser = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=1e-4)
    pixels, times = normalised(images), []
    for _ in range(repeats):
        started = time.perf_counter()
        with torch.no_grad():
            wrapped(pixels)
        attacked = attack(wrapped, pixels, (labels + 1) % 10, avoid_target=False, scale_eps=True)
        optimiser.zero_grad()
        loss = F.cross_entropy(wrapped(attacked), labels)
        loss.backward()
        optimiser.step()
        loss.item()
        times.append(time.perf_counter() - started)
    return min(times)
