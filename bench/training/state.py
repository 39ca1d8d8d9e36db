"""What a method or an optimiser keeps between steps, found by walking its attributes."""

import random
from collections import deque
from collections.abc import Iterator, MutableMapping
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bench.distortions.base import Distortion
from bench.errors import require
from bench.training.methods.base import Method

PLAIN = (bool, int, float, str, type(None))
UNSAVABLE = (set, deque, torch.Generator, random.Random, np.random.Generator, np.random.RandomState)
MOST_DEPTH = 32


def _members(value: Any) -> dict | None:
    """What a container or a user's own object holds. None for anything else."""
    if isinstance(value, MutableMapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    is_leaf = isinstance(value, Tensor | Distortion | ModuleType) or callable(value) or _has_state_dict(value)
    is_ours = type(value).__module__.partition(".")[0] in ("bench", "logging")
    return (
        vars(value) if isinstance(value, Method) or not (is_leaf or is_ours or not hasattr(value, "__dict__")) else None
    )


def _has_state_dict(value: Any) -> bool:
    return not isinstance(value, Method | type) and hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def leaves(value: Any, path: str = "self", depth: int = 0) -> Iterator[tuple[str, Any]]:
    require(depth < MOST_DEPTH, f"the method's {path[:60]}… refers to itself, so it cannot be saved in a checkpoint")
    members = None if isinstance(value, UNSAVABLE) else _members(value)
    if members is None:
        yield path, value
    for key, member in (members or {}).items():
        yield from leaves(member, f"{path}.{key}".replace("self.inner.", "self."), depth + 1)


def numbers_of(method: Method) -> dict[str, float]:
    """Its plain attributes, such as the epoch that early stopping chose."""
    found = {path.removeprefix("self."): leaf for path, leaf in leaves(method)}
    return {name: leaf for name, leaf in found.items() if "." not in name and type(leaf) in (int, float)}


def tensors_of(value: Any) -> list[Tensor]:
    """Each once."""
    found: dict[int, Tensor] = {}
    for _, leaf in leaves(value):
        if isinstance(leaf, Tensor):
            found[id(leaf)] = leaf
        elif isinstance(leaf, nn.Module):
            found |= {id(each): each for each in (*leaf.parameters(), *leaf.buffers())}
        elif isinstance(leaf, Optimizer):
            found |= {id(each): each for each in tensors_of(list(leaf.state.values()))}
    return list(found.values())


class StateSignature:
    """A state without its tensors' values: all of it that a graph would freeze."""

    def __init__(self, value: Any) -> None:
        self._leaves = list(leaves(value))  # Kept, so that no id is used again.
        self.key = tuple((path, _mark(leaf)) for path, leaf in self._leaves)

    def difference(self, other: "StateSignature") -> str:
        return min((path for path, _ in set(self.key) ^ set(other.key)), default="")


def _mark(leaf: Any) -> Any:
    if isinstance(leaf, Optimizer):
        return id(leaf), len(leaf.state), *(_mark(group["lr"]) for group in leaf.param_groups)
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.tobytes()
    return repr(leaf) if isinstance(leaf, PLAIN) else id(leaf)


def move(value: Any, device: torch.device) -> None:
    """In place."""
    for _, leaf in leaves(value):
        if isinstance(leaf, nn.Module):
            leaf.to(device)
        elif isinstance(leaf, Tensor):
            leaf.data = leaf.data.to(device)


def packed(value: Any, tensors: dict[str, Tensor], path: str = "self") -> Any:
    """As JSON, but for its tensors, which are added to `tensors`."""
    require(
        not isinstance(value, UNSAVABLE),
        f"the method's {path} is a {type(value).__name__}, which a checkpoint cannot hold; keep state in tensors, "
        "numbers, lists, dicts, modules and optimisers, and take random numbers from `draws` or torch.rand",
    )
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, PLAIN):
        return value
    if isinstance(value, Tensor | np.ndarray):
        tensors[name := f"state/{len(tensors)}"] = torch.as_tensor(value)
        return {"kind": "tensor" if isinstance(value, Tensor) else "array", "name": name}
    if _has_state_dict(value):
        return {"kind": "state_dict", "of": packed(value.state_dict(), tensors, path)}
    members = _members(value)
    if members is None:
        return {"kind": "constant"}
    require(
        all(isinstance(key, PLAIN) for key in members),
        f"the method's {path} has keys that a checkpoint cannot hold; use names, as named_parameters() does",
    )
    kind = next((each.__name__ for each in (dict, list, tuple) if isinstance(value, each)), "object")
    return {"kind": kind, "of": [[key, packed(each, tensors, f"{path}.{key}")] for key, each in members.items()]}


def restored(own: Any, saved: Any, tensors: dict[str, Tensor], device: torch.device, path: str = "self") -> Any:
    """What was `packed`. It is written into `own` as far as that goes, so that references to it stay good."""
    if not isinstance(saved, dict):
        return saved
    kind = saved["kind"]
    if kind == "array":
        return tensors[saved["name"]].numpy()
    if kind == "tensor":
        value = tensors[saved["name"]]
        if isinstance(own, Tensor) and (own.shape, own.dtype) == (value.shape, value.dtype):
            own.detach().copy_(value)
            return own
        return value.to(device)
    require(
        own is not None or kind in ("dict", "list", "tuple"),
        f"the method makes {path} while it trains, so a training that resumes has nothing to fill; make it in start()",
    )
    if kind == "constant":
        return own
    if kind == "state_dict":
        own.load_state_dict(restored(own.state_dict(), saved["of"], tensors, torch.device("cpu"), path))
        if isinstance(own, Optimizer):
            lay_out_like_the_weights(own)
        return own
    members = _members(own) or {}
    found = {key: restored(members.get(key), each, tensors, device, f"{path}.{key}") for key, each in saved["of"]}
    if kind in ("list", "tuple"):
        return list(found.values()) if kind == "list" else getattr(own, "_make", tuple)(found.values())
    target = own if isinstance(own, MutableMapping) else {} if kind == "dict" else vars(own)
    target.clear()
    target.update(found)
    return target if kind == "dict" else own


def lay_out_like_the_weights(optimiser: Optimizer) -> None:
    """Fused kernels pair a weight's memory with its state's, entry by entry."""
    for weight, state in optimiser.state.items():
        for key, value in state.items():
            if isinstance(value, Tensor) and value.ndim and value.shape == weight.shape:
                state[key] = torch.empty_like(weight).copy_(value)
