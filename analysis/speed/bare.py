"""What the model's passes cost with nothing around them: the floor of both loops."""

import copy
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from bench.devices.capture import Captured
from bench.devices.fast_path import FastPath
from bench.models.surrogate import Surrogate


def steady_seconds(work: Callable[[], object], device: torch.device) -> float:
    """Per call, once it has warmed up. A GPU runs behind the host, so there several calls are timed together."""
    calls, times = 5 if device.type == "cuda" else 1, []
    for _ in range(4):
        started = time.perf_counter()
        for _ in range(calls):
            work()
        torch.zeros(1, device=device).item()
        times.append((time.perf_counter() - started) / calls)
    return min(times)


def _seconds_of(gradient: Callable[[], Tensor], like: Tensor, fast: FastPath) -> float:
    kept = torch.zeros_like(like)
    captured = Captured(lambda: kept.copy_(gradient()), [[kept]], fast)
    return steady_seconds(lambda: captured(new_inputs=False), like.device)


def attack_pass_seconds(model: nn.Module, images: Tensor, tuned: bool | None) -> float:
    """Per image, forward and back to the input."""
    fast, variable = FastPath.on(images.device, tuned), images.clone().requires_grad_()
    network = Surrogate(model.eval(), images[:4], fast, len(images))
    return _seconds_of(lambda: torch.autograd.grad(network(variable).sum(), variable)[0], images, fast) / len(images)


def update_pass_seconds(model: nn.Module, images: Tensor, tuned: bool | None) -> float:
    """Per image, forward and back to the weights."""
    fast, model = FastPath.on(images.device, tuned), copy.deepcopy(model).train()
    images, weights = images.contiguous(memory_format=torch.channels_last), list(model.parameters())

    def gradient() -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=fast.half and images.is_cuda, cache_enabled=False):
            loss = model(images).square().sum()
        return torch.autograd.grad(loss, weights)[-1]

    return _seconds_of(gradient, weights[-1], fast) / len(images)
