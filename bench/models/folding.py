"""A frozen copy of a model, with each batch norm folded into the convolution before it."""

import copy
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from bench.devices.capture import copy_together
from bench.models.as_given import to_evaluation_mode
from bench.models.outputs import logits_of

NORMS = (nn.BatchNorm2d, nn.SyncBatchNorm)


class FrozenCopy(nn.Module):
    def __init__(self, model: nn.Module, fold: bool, half: bool) -> None:
        super().__init__()
        self._half = half
        # It shares the model's memory, wherever it neither casts nor folds.
        shared = {id(each): each.detach() for each in model.buffers()}
        shared |= {
            id(each): nn.Parameter(each.detach(), False) for each in model.parameters() if type(each) is nn.Parameter
        }
        self.network = copy.deepcopy(model, shared)
        to_evaluation_mode(self.network)
        for weight in self.network.parameters():
            weight.requires_grad_(False)
        pairs = _foldable_pairs(self.network) if fold else {}
        head = next((module for module in reversed(list(self.network.modules())) if type(module) is nn.Linear), None)
        for module in self.network.modules():
            if module is head and half:
                module.__class__ = _Float32Linear
            elif isinstance(module, nn.Conv2d | nn.Linear):
                # Cast once, where autocast would do it in every pass.
                module.to(dtype=torch.bfloat16 if half else None, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._folds: list[tuple[Any, Any, Any]] = []
        for conv_name, norm_name in pairs.items():
            conv: Any = self.network.get_submodule(conv_name)
            conv.weight = nn.Parameter(torch.empty_like(conv.weight), requires_grad=False)
            conv.bias = nn.Parameter(conv.weight.new_empty(len(conv.weight)), requires_grad=False)
            self.network.set_submodule(norm_name, nn.Identity())
            self._folds.append((conv, model.get_submodule(conv_name), model.get_submodule(norm_name)))
        sources = _tensors(model)
        self._copies = [
            (own, sources[name])
            for name, own in _tensors(self.network).items()
            if name.rpartition(".")[0] not in pairs and own.data_ptr() != sources[name].data_ptr()
        ]
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> None:
        """Catch up with the model's current weights. Training does so at every step, so all layers go together."""
        copy_together(self._copies)
        if not self._folds:
            return
        folded, convs, norms = zip(*self._folds, strict=True)
        scales = torch._foreach_add([norm.running_var for norm in norms], [norm.eps for norm in norms])
        torch._foreach_rsqrt_(scales)
        torch._foreach_mul_(scales, [norm.weight for norm in norms])
        means = [
            norm.running_mean if conv.bias is None else norm.running_mean - conv.bias for _, conv, norm in self._folds
        ]
        biases = torch._foreach_sub([norm.bias for norm in norms], torch._foreach_mul(means, scales))
        copy_together(zip((each.bias for each in folded), biases, strict=True))
        for target, conv, scale in zip(folded, convs, scales, strict=True):
            torch.mul(conv.weight, scale.view(-1, 1, 1, 1), out=target.weight)

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self._half, cache_enabled=False):
            return logits_of(self.network(images.clone(memory_format=torch.channels_last))).float()


class _Float32Linear(nn.Linear):
    """For the last layer, which costs little, and whose rounding would be half of all the error in the logits."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float())


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers(remove_duplicate=False))


def _foldable_pairs(model: nn.Module) -> dict[str, str]:
    """Convolutions whose only reader is a batch norm, by name."""
    if not any(type(module) in NORMS for module in model.modules()):
        return {}
    calls = [node for node in torch.fx.Tracer().trace(model).nodes if node.op == "call_module"]
    uses = Counter(node.target for node in calls)
    once = {node: model.get_submodule(node.target) for node in calls if uses[node.target] == 1}
    pairs = {}
    for node, module in once.items():
        if type(module) is nn.Conv2d and len(node.users) == 1:
            (reader,) = node.users
            norm = once.get(reader)
            if norm is not None and type(norm) in NORMS and norm.track_running_stats and norm.affine:
                pairs[node.target] = reader.target
    return pairs
