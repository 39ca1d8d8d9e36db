"""Batch norms whose statistics are over the whole batch, when several GPUs share it."""

import copy
import sys

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from bench.errors import require


def with_shared_norms(model: nn.Module, images: Tensor) -> nn.Module:
    """Refused if it is no longer the same function, since its weights are evaluated in the network as it was."""
    trial, images = copy.deepcopy(model).cpu().eval(), images[:2].cpu()
    norms = {name: module for name, module in trial.named_modules() if isinstance(module, _BatchNorm)}
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for weights in (each for module in norms.values() for each in module.parameters(recurse=False)):
            weights.uniform_(-1, 1)  # Many start at zero, which hides what follows them.
        before, after = _outputs(trial, images), _outputs(_converted(trial).eval(), images)
    for name, outputs in before.items():
        require(
            name in after and torch.allclose(outputs, after[name], rtol=1e-4, atol=1e-6, equal_nan=True),
            f"sharing batch statistics between GPUs would change the network's "
            f"{f'layer {name}, a {type(norms[name]).__name__}' if name in norms else 'output'}; build it from plain "
            "batch norms, or train on one GPU",
        )
    return _converted(model)


def _converted(model: nn.Module) -> nn.Module:
    """timm's batch norms hold an activation, which PyTorch's conversion drops."""
    timm = sys.modules.get("timm.layers")
    return (timm or nn.SyncBatchNorm).convert_sync_batchnorm(model)


def _outputs(model: nn.Module, images: Tensor) -> dict[str, Tensor]:
    """Of each batch norm, and last of the whole."""
    found: dict[str, Tensor] = {}
    hooks = [
        module.register_forward_hook(lambda _, __, output, name=name: found.update({name: output.clone()}))
        for name, module in model.named_modules()
        if isinstance(module, _BatchNorm)
    ]
    with torch.random.fork_rng(devices=[]):  # A random model draws the same both times.
        found[""] = model(images.clone())
    for hook in hooks:
        hook.remove()
    return found
