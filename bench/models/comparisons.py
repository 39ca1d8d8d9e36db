"""Surrogate derivatives for comparisons, whose true derivative is zero.

A recorded forward pass is replayed with autograd. Each bool or integer tensor that results from a comparison gets a
*relaxation*: a float tensor with the same values and the gradient of a sigmoid. The logits keep their values.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._pytree import tree_map_only

from bench.models.outputs import logits_of
from bench.models.randomness import generators_restored, seed_generators
from bench.models.tracing import Operation, TensorKey, Trace, list_tensors, record_trace

MAX_JUMP = 1e3
"""A larger difference between two branches is a sentinel, such as the −1e4 or −∞ of a masked logit."""

COMPARISONS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("ge", "gt", "greater", "greater_equal"), lambda step, left, right: step(left - right)),
    **dict.fromkeys(("le", "lt", "less", "less_equal"), lambda step, left, right: step(right - left)),
    "heaviside": lambda step, values, _: step(values),
    "signbit": lambda step, values: step(-values),
    "bucketize": lambda step, values, boundaries: step(values[..., None] - boundaries).sum(-1),
    "searchsorted": lambda step, boundaries, values: step(values[..., None] - boundaries[..., None, :]).sum(-1),
    "threshold": lambda step, values, threshold, fill: (threshold - fill) * step(values - threshold),
    "hardshrink": lambda step, values, limit=0.5: limit * (step(values - limit) + step(values + limit)),
}
"""For each operation, its discontinuous part as a function of the unit `step` and the positional arguments."""
LOGICAL_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "not": lambda mask: 1 - mask,
    "and": lambda left, right: left * right,
    "or": lambda left, right: left + right - left * right,
    "xor": lambda left, right: left + right - 2 * left * right,
    "any": torch.sum,
    "all": torch.sum,
}
INDEX_ARGUMENTS = {"index", "indices", "mask", "condition"}


def hides_gradient_in_comparisons(model: Callable[[Tensor], Any], images: Tensor) -> bool:
    """Whether the logits depend on a comparison of values that depend on `images`. `model` is in evaluation mode.

    It takes one forward pass, and inspects only the data flow, so the result does not depend on rounding errors.
    """
    return detect_comparisons(lambda batch: logits_of(model(batch)), images)[0]


def detect_comparisons(model: Callable[[Tensor], Tensor], images: Tensor) -> tuple[bool, Tensor]:
    """Returns the result of `hides_gradient_in_comparisons`, and the model's output with the generators seeded by 0."""
    with torch.no_grad(), generators_restored():
        try:
            seed_generators(0)
            trace, output = record_trace(model, images)
        except torch.OutOfMemoryError:
            raise
        except Exception:
            # Higher-order operators, such as torch.cond, reject a dispatch mode. An error of the model itself recurs.
            seed_generators(0)
            return False, model(images.clone())
    return trace.output.storage in _find_dependent_storages(trace), output


def _find_dependent_storages(trace: Trace) -> set[int]:
    """The storages whose values depend on a comparison of values that depend on the input."""
    from_input = {key.storage for key in (trace.input, *trace.host_copies)}
    from_comparison: set[int] = set()
    for operation in trace.operations:
        if operation.name.endswith("_like") or operation.name.startswith("new_"):
            continue  # These read only the shape of their argument.
        inputs, outputs = ({key.storage for key in keys} for keys in (operation.inputs, operation.outputs))
        if inputs & from_input:
            from_input |= outputs
            if _is_comparison(operation) or inputs & from_comparison:
                from_comparison |= outputs
    return from_comparison


def _is_comparison(operation: Operation) -> bool:
    is_continuous = operation.name == "threshold" and operation.args[1] == operation.args[2]
    return operation.name in COMPARISONS and not is_continuous


def replay_trace(trace: Trace, width: float, images: Tensor) -> Tensor:
    """The output of `trace` for `images`, which must have the recorded values. `width` is that of `_smooth_step`."""
    with torch.enable_grad():
        return _Replay(trace, width, images).compute_output()


class _Replay:
    """The recorded operations are visible to an active `TorchFunctionMode`, and their relaxations are not."""

    def __init__(self, trace: Trace, width: float, images: Tensor) -> None:
        self._trace, self._width = trace, width
        self._dependent_storages = _find_dependent_storages(trace)
        with torch._C.DisableTorchFunction():
            self._values = {key: tensor.detach() for key, tensor in trace.constants.items()}
        self._values[trace.input] = images.clone()
        self._relaxations: dict[TensorKey, Tensor] = {}

    def compute_output(self) -> Tensor:
        operations = list(enumerate(self._trace.operations))
        last_write = {key.storage: index for index, operation in operations for key in operation.mutated}
        for index, operation in operations:
            # The model may overwrite a tensor that only the surrogate's backward pass needs.
            is_overwritten = any(
                last_write.get(key.storage, -1) >= index for key in operation.inputs + operation.outputs
            )
            with saved_tensors_hooks(_copy_values, lambda saved: saved) if is_overwritten else nullcontext():
                self._run_operation(operation)
        return self._values[self._trace.output]

    def _run_operation(self, operation: Operation) -> None:
        key = operation.outputs[0]
        is_dependent = key.storage in self._dependent_storages
        is_view = not operation.mutated and any(source.storage == key.storage for source in operation.inputs)
        with torch._C.DisableTorchFunction():
            smooth = self._relax_operation(operation) if is_dependent and not is_view else None
            # Zero, with the surrogate's gradient.
            offset = (smooth - smooth.detach()).nan_to_num() if smooth is not None and smooth.requires_grad else None
        results = self._compute_results(operation)
        if results[0].is_floating_point():
            if offset is not None:
                results[0] = (results[0] if operation.mutated else results[0].clone()).add_(offset)
        elif is_dependent:
            with torch._C.DisableTorchFunction():
                self._store_relaxations(operation, results[0], offset, is_view)
        self._values.update(zip(operation.outputs, results, strict=True))

    def _compute_results(self, operation: Operation) -> list[Tensor]:
        if operation.function is torch.ops.aten.addmm.default and not operation.kwargs:
            # The views that change the first layer's input expect it as the first argument.
            bias, features, weight = _load_tensors(operation.args, self._values)
            return [F.linear(features, weight.t(), bias)]
        if operation.name != "heaviside":
            return list_tensors(_call_operation(operation, self._values))
        # The backward pass of heaviside raises an error, so it stays out of the graph.
        result = _call_operation(operation, {key: _copy_values(self._values[key]) for key in operation.inputs})
        return [self._values[operation.mutated[0]].copy_(result) if operation.mutated else result]

    def _store_relaxations(self, operation: Operation, result: Tensor, offset: Tensor | None, is_view: bool) -> None:
        if is_view:
            if operation.inputs[0] in self._relaxations:
                views = list_tensors(_call_operation(operation, ChainMap(self._relaxations, self._values)))
                self._relaxations.update(zip(operation.outputs, views, strict=True))
            return
        key, relaxation = operation.outputs[0], result.float()
        relaxation = relaxation if offset is None else relaxation.add_(offset)
        if operation.mutated and key in self._relaxations:
            self._relaxations[key].copy_(relaxation)
        else:
            self._relaxations[key] = relaxation

    def _relax_operation(self, operation: Operation) -> Tensor | None:
        """A tensor whose gradient is the part of the first output's gradient that autograd misses, if there is one."""
        if _is_comparison(operation):
            operands = _load_tensors(operation.args, ChainMap(self._relaxations, self._values))
            if not any(tensor.requires_grad for tensor in list_tensors(operands)):
                return None
            return COMPARISONS[operation.name](lambda distance: _smooth_step(distance, self._width), *operands)
        if not any(key in self._relaxations and self._relaxations[key].requires_grad for key in operation.inputs):
            return None
        operands = tree_map_only(TensorKey, self._copy_operand, operation.args)
        logical_name = operation.name.removeprefix("bitwise_").removeprefix("logical_")
        if logical_name in LOGICAL_OPERATIONS:
            return LOGICAL_OPERATIONS[logical_name](*operands)
        if operation.name == "where":
            return _interpolate_branches(*operands)
        if operation.name == "masked_fill":
            return _interpolate_branches(operands[1], operands[2], operands[0])
        if operation.name == "index_put":
            return self._relax_mask_assignment(operation, *operands[:3])
        return self._relax_arithmetic(operation, operands)

    def _copy_operand(self, key: TensorKey) -> Tensor:
        """In float, and with no gradient other than that of a relaxation."""
        if key in self._relaxations:
            return self._relaxations[key].clone()
        value = _copy_values(self._values[key])
        return value if value.is_floating_point() else value.float()

    def _relax_mask_assignment(
        self, operation: Operation, target: Tensor, masks: list[Tensor | None], values: Tensor
    ) -> Tensor | None:
        *slices, mask = masks
        indices, accumulates = _load_tensors(operation.args[1], self._values), operation.args[3:]
        if mask is None or list_tensors(slices) or indices[-1].dtype != torch.bool:
            return None
        mask = mask.reshape(*mask.shape, *[1] * (target.ndim - len(slices) - mask.ndim))
        if values.numel() == 1:
            return _interpolate_branches(mask, values.to(target).reshape(()) + any(accumulates) * target, target)
        # `values` has no entries where the mask is false, so only the assigned elements get a gradient.
        return _interpolate_branches(mask, torch.ops.aten.index_put(target, indices, values, *accumulates), target)

    def _relax_arithmetic(self, operation: Operation, operands: tuple) -> Tensor | None:
        """Casts, copies, products, sums and the like: the same operation on the relaxations."""
        names = [argument.name for argument in operation.function._schema.arguments]  # type: ignore[attr-defined]
        args = [
            _load_tensors(keys, self._values) if name in INDEX_ARGUMENTS else operand
            for name, keys, operand in zip(names, operation.args, operands, strict=False)
        ]
        kwargs = tree_map_only(TensorKey, self._copy_operand, operation.kwargs)
        args, kwargs = tree_map_only(torch.dtype, lambda _: torch.float32, (args, kwargs))
        try:
            return list_tensors(operation.function(*args, **kwargs))[0]
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            return None  # The operation is defined for integers only.


def _smooth_step(distance: Tensor, width: float) -> Tensor:
    """A sigmoid whose scale is `width` times the root mean square of `distance`, for each index of dimension 0.

    Unlike the logistic function, softsign has a derivative that does not underflow far from the threshold.
    """
    distance = distance.float().nan_to_num(0.0, 0.0, 0.0)
    rows = torch.atleast_1d(distance.detach())
    spread = rows.square().reshape(len(rows), -1).mean(1).sqrt()
    scale = width * torch.where(spread > 0, spread, 1).reshape([-1, *[1] * distance.ndim][: distance.ndim])
    return F.softsign(distance / scale) / 2


def _interpolate_branches(mask: Tensor, if_true: Tensor | float, if_false: Tensor | float) -> Tensor:
    jump = mask.new_zeros(()) + if_true - if_false
    return if_false + mask * torch.where(jump.abs() < MAX_JUMP, jump, 0)


def _copy_values(tensor: Tensor) -> Tensor:
    with torch._C.DisableTorchFunction():
        return tensor.detach().clone()


def _load_tensors(tree: Any, tensors: Mapping[TensorKey, Tensor]) -> Any:
    return tree_map_only(TensorKey, tensors.__getitem__, tree)


def _call_operation(operation: Operation, tensors: Mapping[TensorKey, Tensor]) -> Any:
    args, kwargs = _load_tensors((operation.args, operation.kwargs), tensors)
    return operation.function(*args, **kwargs)
