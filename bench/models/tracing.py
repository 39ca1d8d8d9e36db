"""Records one forward pass of a model as ATen operations, including those in TorchScript and in autograd Functions."""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


@dataclass(frozen=True)
class TensorKey:
    """Identifies a tensor by its memory, so that `detach()` and `.data` have the key of their source."""

    storage: int
    layout: Hashable


class Operation(NamedTuple):
    """One ATen call, with a `TensorKey` for each tensor."""

    function: Callable
    name: str
    """Without the overload and the underscores: `ge` for `aten.ge_.Scalar`."""
    args: tuple
    kwargs: dict[str, Any]
    inputs: list[TensorKey]
    outputs: list[TensorKey]
    mutated: list[TensorKey]


@dataclass
class Trace:
    input: TensorKey
    output: TensorKey
    operations: list[Operation] = field(default_factory=list)
    constants: dict[TensorKey, Tensor] = field(default_factory=dict)
    """The tensors that no operation created, such as weights, with their values from before the pass."""
    host_copies: set[TensorKey] = field(default_factory=set)
    """Tensors of whole images' size that were created from host data, as after preprocessing in NumPy or PIL."""


def record_trace(model: Callable[[Tensor], Tensor], images: Tensor) -> tuple[Trace, Tensor]:
    """Calls `model` on a copy of `images`, and returns the trace and the model's output."""
    recorder = _Recorder(images := images.clone())
    with _disable_compilers(), recorder:
        output = model(images)
    recorder.trace.output = recorder.register_input(output)
    return recorder.trace, output


def list_tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class _Recorder(TorchDispatchMode):
    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.trace = Trace(key := _get_key(images), key)
        self._image_size = images[0].numel()
        self._tensors = {key: images}
        """Holds a reference to each tensor, so that no address is reused during the pass."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """The default imports `torch._dynamo`, which adds seconds to the start of every worker."""
        return False

    def register_input(self, tensor: Tensor) -> TensorKey:
        if (key := _get_key(tensor)) not in self._tensors:
            self._tensors[key] = self.trace.constants[key] = tensor
        return key

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__.partition(".")[0].strip("_")
        key_args, key_kwargs = tree_map_only(Tensor, self.register_input, (args, kwargs))
        inputs = [leaf for leaf in tree_leaves((key_args, key_kwargs)) if isinstance(leaf, TensorKey)]
        mutated = [
            _get_key(tensor)
            for index, argument in enumerate(func._schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
            for tensor in list_tensors(args[index] if index < len(args) else kwargs.get(argument.name))
        ]
        for storage in {key.storage for key in mutated}:
            self._copy_constants(storage)
        result = func(*args, **kwargs)
        outputs = [(_get_key(tensor), tensor) for tensor in list_tensors(result)]
        self._tensors.update(outputs)
        if name == "lift_fresh" and result.numel() % self._image_size == 0:
            self.trace.host_copies.add(_get_key(result))
        if outputs and name != "detach":
            keys = [key for key, _ in outputs]
            self.trace.operations.append(Operation(func, name, key_args, key_kwargs, inputs, keys, mutated))
        return result

    def _copy_constants(self, storage: int) -> None:
        """Called before a write to `storage`, so that a replay neither sees the write nor repeats it on the model."""
        for key, tensor in self.trace.constants.items():
            if key.storage == storage and _get_key(tensor).storage == storage:
                self.trace.constants[key] = tensor.clone()


def _get_key(tensor: Tensor) -> TensorKey:
    if tensor.layout != torch.strided or type(tensor) not in (Tensor, torch.nn.Parameter) or not tensor.numel():
        return TensorKey(id(tensor), None)
    layout = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    return TensorKey(tensor.untyped_storage().data_ptr(), layout)


@contextmanager
def _disable_compilers() -> Iterator[None]:
    """A fused kernel bypasses the dispatcher. `torch.compile` cannot be in use unless Dynamo has been imported."""
    stance = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
    with stance, torch.jit.optimized_execution(False):
        yield
