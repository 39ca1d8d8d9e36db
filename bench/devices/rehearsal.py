"""What a CUDA graph does to a function, on a CPU: Python runs once, and only its tensor operations are replayed.

Python's numbers and branches are frozen, and recording changes no tensor. What a GPU refuses while it records is
refused here too: reading a value on the host, and making a tensor from host data.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
_on = ContextVar("rehearsing", default=False)


class NotCapturable(RuntimeError):
    pass


@contextmanager
def rehearsing() -> Iterator[None]:
    """Within it a CPU takes a GPU's path."""
    token = _on.set(True)
    try:
        yield
    finally:
        _on.reset(token)


def is_on() -> bool:
    return _on.get()


def meets_the_host(operation: Any, args: tuple) -> bool:
    """Whether a GPU would have to send the host a value for this operation, or be sent one."""
    if operation.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if operation.overloadpacket is aten.lift_fresh:
        return args[0].ndim > 0
    return bool({torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(operation.tags))


class _NoHost(TorchFunctionMode):
    """These reach no operator on a CPU."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if (name := getattr(func, "__name__", "")) in {"numpy", "tolist", "cpu", "item", "tensor", "__array__"}:
            raise NotCapturable(f"{name}() makes the host and the device wait for each other")
        return func(*args, **kwargs or {})


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Callable, tuple, dict, list[tuple[int, Tensor]]]] = []
        self.before: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []
        self._known: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if meets_the_host(func, args):
            raise NotCapturable(f"{func.overloadpacket.__name__} makes the host and the device wait for each other")
        kwargs = kwargs or {}
        with _disable_current_modes():
            # Batch norm writes to its statistics without saying so, so all inputs are kept.
            for tensor in (leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)):
                if _address(tensor) not in self._known:
                    self._known.add(_address(tensor))
                    self.before.append((tensor.untyped_storage(), tensor.untyped_storage().clone()))
        output = func(*args, **kwargs)
        fresh = [
            (place, leaf.detach())
            for place, leaf in enumerate(tree_leaves(output))
            if isinstance(leaf, Tensor) and _address(leaf) not in self._known
        ]
        self._known |= {_address(leaf) for _, leaf in fresh}
        if fresh or not (func.is_view or torch.Tag.inplace_view in func.tags):
            args, kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
            self.calls.append((func, args, kwargs or {}, fresh))
        return output


def record(function: Callable[[], None]) -> Callable[[], None]:
    recorder, replays = _Recorder(), torch.zeros(())
    try:
        with _NoHost(), recorder:
            function()
    finally:
        with _disable_current_modes():
            for storage, before in recorder.before:
                storage.copy_(before)

    def replay() -> None:
        replays.add_(1)  # The one operation that the host issues for a whole graph.
        with torch.no_grad(), _disable_current_modes():
            for operation, args, kwargs, fresh in recorder.calls:
                found = tree_leaves(operation(*args, **kwargs))
                for place, kept in fresh:
                    kept.copy_(found[place])

    return replay
