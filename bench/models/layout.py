"""The memory layout in which a model trains."""

from functools import partial

import torch
from torch import Tensor, nn

from bench.models.randomness import generators_restored

SAFE_CHANNELS = 8


def laid_out(model: nn.Module, images: Tensor) -> torch.memory_format:
    """Puts the model in channels-last layout, which is faster, unless it flattens its features with `view`."""
    with generators_restored():
        with torch.no_grad():
            model(images.clone())  # Lazy layers have no weights before this.
        if not images.is_cuda:
            skip_before_narrow_convolutions(model)
        try:
            model.to(memory_format=torch.channels_last)
            with torch.no_grad():
                model(images.clone(memory_format=torch.channels_last))
        except RuntimeError:
            model.to(memory_format=torch.contiguous_format)
            return torch.contiguous_format
    return torch.channels_last


def skip_before_narrow_convolutions(model: nn.Module) -> None:
    """In place, as a way round a fault of oneDNN. The model's outputs and its state dict stay the same.

    With AVX2 alone, the weight gradient of a strided 1×1 convolution on fewer than eight channels, in channels-last
    layout, is written past the end of its buffer. Skipping the pixels first is the same convolution, by another kernel.
    """
    for conv in (module for module in model.modules() if isinstance(module, nn.Conv2d)):
        narrow = conv.in_channels // conv.groups < SAFE_CHANNELS
        if narrow and conv.kernel_size == (1, 1) and conv.padding in ((0, 0), "valid") and conv.stride != (1, 1):
            conv.register_forward_pre_hook(partial(_skip, conv.stride))
            conv.stride = (1, 1)


def _skip(stride: tuple[int, ...], conv: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]
