"""Tensors and modules that a model holds outside its state dict: in plain attributes, containers and closures."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

PREFIXES = "unregistered-tensor/", "unregistered-array/", "unregistered-scalar/"
"""The prefixes of their names in a weights file."""
TENSOR_PREFIX, ARRAY_PREFIX, SCALAR_PREFIX = PREFIXES
MAX_DEPTH = 64
HOOK_ATTRIBUTES = ("_forward_hooks", "_forward_pre_hooks")
MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))
SCALAR_TYPES = {bool, int, float, str}
OPAQUE_PACKAGES = {"torch", "bench", "numpy", *sys.stdlib_module_names}


class Member(NamedTuple):
    path: str
    value: Any
    assign: Callable[[Any], None]


def list_unregistered_modules(model: nn.Module) -> list[nn.Module]:
    registered = set(map(id, model.modules()))
    modules = {id(member.value): member.value for member in _walk_model(model) if isinstance(member.value, nn.Module)}
    return [module for key, module in modules.items() if key not in registered]


def collect_unregistered(model: nn.Module) -> dict[str, Tensor]:
    """Return the tensors and numeric arrays of `model` that its state dict omits, by prefixed path."""
    tensors = {}
    for path, value, _ in _list_unregistered_members(model):
        if isinstance(value, Tensor):
            tensors[TENSOR_PREFIX + path] = value.detach()
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.dtype.isnative:
            tensors[ARRAY_PREFIX + path] = torch.from_numpy(value.copy())
    return tensors


def collect_scalars(model: nn.Module) -> dict[str, Tensor]:
    """Return the bool, int and float attributes of the modules that the user or a library defines, by prefixed path."""
    return {
        f"{SCALAR_PREFIX}{path}.{name}": torch.from_numpy(np.array(value))
        for path, module in model.named_modules()
        if type(module).__module__.partition(".")[0] not in OPAQUE_PACKAGES
        for name, value in vars(module).items()
        if name not in MODULE_ATTRIBUTES
        and (isinstance(value, float) or (type(value) in (bool, int) and value.bit_length() < 64))
    }


def restore_scalars(model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    for name, value in tensors.items():
        if name.startswith(SCALAR_PREFIX):
            path, _, attribute = name.removeprefix(SCALAR_PREFIX).rpartition(".")
            setattr(model.get_submodule(path), attribute, value.item())


def restore_unregistered(model: nn.Module, tensors: Mapping[str, Tensor], device: torch.device) -> list[str]:
    """Assign the stored tensors and arrays to `model`, which is on `device`. Return the prefixed names that remain."""
    pending = {name: value for name, value in tensors.items() if name.startswith(PREFIXES)}
    for path, current, assign in _list_unregistered_members(model) if pending else ():
        if (stored := pending.pop(TENSOR_PREFIX + path, None)) is not None:
            stored = stored.to(current.device if isinstance(current, Tensor) else device)
            if not (isinstance(current, Tensor) and current.dtype == stored.dtype and torch.equal(current, stored)):
                assign(_wrap_like(current, stored))
        elif (stored := pending.pop(ARRAY_PREFIX + path, None)) is not None:
            assign(stored.cpu().numpy())
    return list(pending)


def move_model[Model: nn.Module](model: Model, device: torch.device) -> Model:
    """As `model.to(device)`, including unregistered tensors. Integer ones stay, since they index from any device."""
    model.to(device)
    for _, value, assign in _list_unregistered_members(model):
        is_movable = isinstance(value, Tensor) and (value.is_floating_point() or value.dtype == torch.bool)
        if is_movable and (moved := value.to(device)) is not value:
            assign(_wrap_like(value, moved.detach()))
    return model


def _wrap_like(current: Any, tensor: Tensor) -> Tensor:
    return nn.Parameter(tensor, current.requires_grad) if isinstance(current, nn.Parameter) else tensor


def _list_unregistered_members(model: nn.Module) -> list[Member]:
    """Return the members that hold an array, None, or a dense tensor that is no view of a registered one."""
    state = model.state_dict(keep_vars=True).values()
    registered = {value.untyped_storage().data_ptr() for value in state if _is_dense(value)}
    return [
        member
        for member in _walk_model(model)
        if member.value is None
        or isinstance(member.value, np.ndarray)
        or (_is_dense(member.value) and member.value.untyped_storage().data_ptr() not in registered)
    ]


def _is_dense(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_quantized


def _walk_model(model: nn.Module) -> Iterator[Member]:
    visited: dict[int, Any] = {}

    def walk(parent: Member, depth: int) -> Iterator[Member]:
        yield parent
        if depth < MAX_DEPTH and id(parent.value) not in visited:
            visited[id(parent.value)] = parent.value
            for name, value, assign in _list_children(parent):
                yield from walk(Member(f"{parent.path}.{name}", value, assign), depth + 1)

    return walk(Member("model", model, _ignore_assignment), 0)


def _list_children(parent: Member) -> Iterator[Member]:
    value = parent.value
    if isinstance(value, dict):
        yield from _list_items(value)
    elif isinstance(value, list):
        yield from _list_entries(enumerate(value), value.__setitem__)
    elif isinstance(value, tuple):
        items = list(value)

        def replace_item(index: int, item: Any) -> None:
            items[index] = item
            parent.assign(getattr(value, "_make", tuple)(items))

        yield from _list_entries(enumerate(value), replace_item)
    elif isinstance(value, nn.Module):
        yield from _list_module_members(value)
    elif isinstance(value, MethodType):
        yield Member("self", value.__self__, _ignore_assignment)
    elif isinstance(value, functools.partial):
        yield Member("function", value.func, _ignore_assignment)
        yield Member("keywords", value.keywords, _ignore_assignment)
        yield from (Member(str(i), item, _ignore_assignment) for i, item in enumerate(value.args))
    elif isinstance(value, FunctionType) and str(value.__module__).partition(".")[0] not in OPAQUE_PACKAGES:
        yield Member("defaults", value.__defaults__, functools.partial(setattr, value, "__defaults__"))
        yield from _list_cells(value.__code__.co_freevars, value.__closure__ or ())
    elif _is_transparent(value):
        yield from _list_items(vars(value))


def _list_module_members(module: nn.Module) -> Iterator[Member]:
    if isinstance(module, torch.jit.ScriptModule):
        return
    yield from chain(_list_items(module._modules), _list_items(module._parameters))
    if type(module).__module__.partition(".")[0] != "bench":  # Our own buffers follow from the model's definition.
        yield from _list_items(module._buffers)
    attributes = [(name, value) for name, value in vars(module).items() if name not in MODULE_ATTRIBUTES]
    yield from _list_entries(attributes, vars(module).__setitem__)
    # A hook's key is a process-wide counter, so hooks are named by position.
    if hooks := [hook for name in HOOK_ATTRIBUTES for hook in getattr(module, name).values()]:
        yield Member("hooks", hooks, _ignore_assignment)


def _list_items(mapping: dict) -> Iterator[Member]:
    return _list_entries(list(mapping.items()), mapping.__setitem__)


def _list_entries(entries: Iterable[tuple[Any, Any]], assign: Callable[[Any, Any], None]) -> Iterator[Member]:
    for index, (key, item) in enumerate(entries):
        if type(item) not in SCALAR_TYPES and not (type(item) is tuple and SCALAR_TYPES.issuperset(map(type, item))):
            yield Member(str(key) if isinstance(key, str | int) else f"#{index}", item, functools.partial(assign, key))


def _list_cells(names: tuple[str, ...], cells: tuple[CellType, ...]) -> Iterator[Member]:
    for name, cell in zip(names, cells, strict=True):
        with suppress(ValueError):  # The cell is empty.
            yield Member(name, cell.cell_contents, functools.partial(setattr, cell, "cell_contents"))


def _is_transparent(value: Any) -> bool:
    if isinstance(value, type | ModuleType | Tensor) or not hasattr(value, "__dict__"):
        return False
    if any(base.__module__.startswith("bench.training.") for base in type(value).__mro__):
        return False  # A method that has registered a hook is no part of the model.
    return isinstance(value, SimpleNamespace) or type(value).__module__.partition(".")[0] not in OPAQUE_PACKAGES


def _ignore_assignment(value: Any) -> None:
    """For members that cannot be replaced. The comparison of logits detects a difference in one of them."""
