"""A model as its owner has it: exported, scripted, in half precision or on another device."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from bench.errors import require
from bench.models.outputs import logits_of, select_output
from bench.models.randomness import generators_restored
from bench.models.unmasking import Network
from bench.models.unregistered import list_unregistered_modules

OWN_DEVICES = ("cpu", "cuda")
"""The distortions and the search run on these. Others lack float64 or FFTs, so only the model runs there."""


class Exported(nn.Module):
    """A `torch.export` program, given batches of a size that it takes. Its mode was fixed when it was exported."""

    def __init__(self, program: Any, output: int | str | None = None) -> None:
        super().__init__()
        self.program, self._output = program, output
        size = next(iter(program.graph.find_nodes(op="placeholder"))).meta["val"].shape[0]
        bounds = None if isinstance(size, int) else program.range_constraints.get(size.node.expr)
        self._least, self._most = (size, size) if isinstance(size, int) else (1, 2**31)
        if bounds:
            self._least, self._most = int(bounds.lower), int(min(bounds.upper, 2**31))

    def train(self, mode: bool = True) -> "Exported":
        self.training = mode
        return self

    def forward(self, images: Tensor) -> Tensor:
        def padded(part: Tensor) -> Tensor:
            return torch.cat([part, part[-1:].expand(max(0, self._least - len(part)), -1, -1, -1)])

        def compute_logits(part: Tensor) -> Tensor:
            return logits_of(select_output(self.program(padded(part)), self._output))[: len(part)]

        return torch.cat([compute_logits(part) for part in images.split(self._most)])


class OutputSelector(nn.Module):
    def __init__(self, model: Any, output: int | str) -> None:
        super().__init__()
        self.model, self._output = model, output

    def forward(self, images: Tensor) -> Any:
        return select_output(self.model(images), self._output)


def callable_model(model: Any, output: int | str | None = None) -> Any:
    if isinstance(model, torch.export.ExportedProgram):
        model = model.module()
    return Exported(model, output) if hasattr(model, "range_constraints") and hasattr(model, "graph") else model


def ready_for(model: Any, images: Tensor, output: int | str | None = None) -> tuple[Network, torch.device]:
    """The model as one that takes float32 images, and the device on which to give them to it."""
    model = callable_model(model, output)
    require(callable(model), f"the model must be an nn.Module or a function, not a {type(model).__name__}")
    if output is not None and not isinstance(model, Exported):
        model = OutputSelector(model, output)
    device = next((each.device for each in _weights(model)), images.device)
    require(device.type != "meta", "the model is on the meta device, and so has no weights; load them first")
    model = in_float32(model, images[:2].to(device, torch.float32))
    return (model, device) if device.type in OWN_DEVICES else (_Elsewhere(model, device), torch.device("cpu"))


def frozen_weights(model: nn.Module) -> list[Tensor]:
    """Those of frozen TorchScript, which are constants in its code and so in no state dict."""
    scripts: list[Any] = [each for each in model.modules() if isinstance(each, torch.jit.ScriptModule)]
    frozen = [each for each in scripts if not each.state_dict() and each._c._has_method("forward")]
    nodes = [node for each in frozen for node in each.graph.findAllNodes("prim::Constant")]
    return [value for node in nodes if isinstance(value := node.output().toIValue(), Tensor)]


def in_float32(model: Any, images: Tensor) -> Any:
    """A copy, if it has another precision. One that casts its own input to that precision stays as it is."""
    if all(each.dtype == torch.float32 and not each.is_inference() for each in _weights(model)):
        return model
    converted = copy.deepcopy(model).float()
    try:
        with as_it_predicts(converted), torch.no_grad():
            converted(images.clone())
    except RuntimeError:
        return copy.deepcopy(model)
    return converted


def _weights(model: Any) -> list[Tensor]:
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else []
    return [each for each in tensors if each.is_floating_point()]


class _Elsewhere(nn.Module):
    def __init__(self, model: Network, device: torch.device) -> None:
        super().__init__()
        self.model, self._device = model, device

    def forward(self, images: Tensor) -> Tensor:
        return logits_of(self.model(images.to(self._device))).to(images.device)


@contextmanager
def as_it_predicts(model: Network) -> Iterator[None]:
    """In evaluation mode, and afterwards as it was found, with the global generators."""
    modes = [(module, module.training) for module in _with_modes(model)]
    try:
        for module, _ in modes:
            _set_mode(module, False)
        with generators_restored():
            yield
    finally:
        # Parents come first, so each module ends in its own mode.
        for module, training in modes:
            _set_mode(module, training)


def to_evaluation_mode(model: Network) -> None:
    for module in _with_modes(model):
        _set_mode(module, False)


def _with_modes(model: Network) -> list[nn.Module]:
    """Frozen TorchScript has no mode."""
    modules = [*model.modules(), *list_unregistered_modules(model)] if isinstance(model, nn.Module) else []
    return [module for module in modules if hasattr(module, "training")]


def _set_mode(module: nn.Module, training: bool) -> None:
    if module.training != training:
        try:
            module.train(training)
        except NotImplementedError:  # It holds an exported program.
            module.training = training


@contextmanager
def batch_norms_guarded() -> Iterator[None]:
    """Stops a pass before it changes the statistics of a layer that `as_it_predicts` cannot reach."""

    def guard(module: nn.Module, _: Any) -> None:
        for layer in module.modules() if isinstance(module, torch.jit.ScriptModule) else [module]:
            require(
                not getattr(layer, "training", False) or getattr(layer, "running_mean", None) is None,
                "the model calls a batch norm that is in training mode, and so would use and change its batch "
                "statistics; call .eval() on the network behind it first. Nothing has been changed",
            )

    with register_module_forward_pre_hook(guard):
        yield
