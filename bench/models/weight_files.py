"""Checkpoints as training scripts save them, read without running pickled code."""

from __future__ import annotations

import pickle
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from bench.errors import UsageError, require
from bench.models.lora import BASE_LAYER, list_adapter_names, merge_lora

COMPILED = "_orig_mod."
DEEPEST = 8
AVERAGED = re.compile(r"(^|[._])(ema|swa|wa|avg|averaged?|shadow)(_?(model|net))?([._]|$)", re.IGNORECASE)
CONSTANT = re.compile(r"(?:^|[._])(?<!running_)(?:(?P<mean>means?|mu)|stds?|sigma)_?$", re.IGNORECASE)
LAYER = re.compile(r"(^|[._])(weight|bias|running_mean|running_var|gamma|beta|scale|embed|token)(_\w+)?$")
LOSS = re.compile(r"loss|criterion|metric", re.IGNORECASE)
OPTIMISER_STATE = re.compile(r"optim|exp_avg|momentum", re.IGNORECASE)
CONVERTER = (
    "import sys, torch; "
    "f = lambda c: f(c.state_dict()) if hasattr(c, 'state_dict') else "
    "{k: f(v) for k, v in c.items() if type(k) is str} if isinstance(c, dict) else "
    "[f(v) for v in c] if isinstance(c, (list, tuple)) else "
    "c if torch.is_tensor(c) or type(c) in (int, float) else None; "
    "torch.save(f(torch.load(sys.argv[1], 'cpu', weights_only=False)), sys.argv[2])"
)


class LeftOut(NamedTuple):
    names: list[str]
    normalisation: dict[str, list[float]]
    """The `mean` and `std`, of those that the file has."""


@dataclass
class WeightFile:
    path: Path
    tensors: dict[str, Tensor]
    """By their paths through the file's dicts, joined with dots."""
    holders: dict[str, str]
    """For each, the path of the dict that holds it."""

    @classmethod
    def read(cls, file: Path) -> WeightFile:
        require(file.is_file(), f"model.weights={file} is not a file")
        try:
            is_safe = file.suffix.lower() == ".safetensors"
            return cls.of(file, load_file(file) if is_safe else torch.load(file, "cpu", weights_only=True))
        except Exception as error:
            needs_code = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
            if not needs_code and "TorchScript" not in str(error):
                raise UsageError(
                    f"{file} is truncated, or is neither a PyTorch checkpoint nor a .safetensors file"
                ) from error
            paths = shlex.join([str(file), str(file.with_suffix(".weights.pt"))])
            raise UsageError(
                f"{file} needs pickled code to load, which is never run here. If you trust it, convert it with: "
                f'python -c "{CONVERTER}" {paths}'
            ) from error

    @classmethod
    def of(cls, file: Path, content: Any) -> WeightFile:
        found = list(_tensors(content, "", 0))
        return cls(file, {name: value for name, value, _ in found}, {name: holder for name, _, holder in found})

    def has_vector_of(self, length: int) -> bool:
        return any(value.shape == (length,) for value in self.tensors.values())

    def fill(self, network: nn.Module, key: str | None = None, lora_scale: float | None = None) -> LeftOut:
        """Every tensor of the network must be there. `key` is the start of their paths."""
        own = network.state_dict()
        require(own, f"the network has no weights to take from {self.path}")
        prefix = self._chosen(own, key)
        taken = {name: self.tensors[prefix + plain] for name in own if prefix + (plain := _plain(name)) in self.tensors}
        used = {prefix + _plain(name) for name in taken}
        holders = {self.holders[name] for name in used}
        unused = [name for name in self.tensors if name not in used]
        adapters = self._list_unmerged_adapters(own, prefix, unused, lora_scale)
        if lora_scale:
            taken = merge_lora(taken, {name: self.tensors[name] for name in adapters}, lora_scale)
        unused = [name for name in unused if name not in adapters]
        beside = [name for name in unused if self.holders[name] in holders]
        copies = tuple(each for each in self._prefixes(own) if len(each) > len(prefix))
        layers = [
            name.removeprefix(prefix) for name in beside if name.startswith(prefix) and not name.startswith(copies)
        ]
        layers = [name for name in layers if LAYER.search(name) and not (LOSS.search(name) or AVERAGED.search(name))]
        require(not layers, self._misfit({"unexpected": layers}))
        network.load_state_dict(taken, strict=False)
        others = tuple(self._prefixes(own))
        plain_names = {_plain(name) for name in own}
        constants = {
            "mean" if match["mean"] else "std": [float(f"{each:.6g}") for each in value.flatten().tolist()]
            for name in unused
            if (match := CONSTANT.search(name))
            and (value := self.tensors[name]).numel() in (1, 3)
            and not re.search(r"loss|acc|metric|optim|grad", name)
            and not any(name.removeprefix(each) in plain_names for each in others)
        }
        return LeftOut([name.removeprefix(self.holders[name]) for name in beside], constants)

    def _list_unmerged_adapters(
        self, own: Mapping[str, Tensor], prefix: str, unused: list[str], lora_scale: float | None
    ) -> list[str]:
        # An adapter belongs to the set of weights with the longest prefix that it is under, or else to all of them.
        prefixes = self._prefixes(own)
        adapters = [
            name
            for name in list_adapter_names(unused)
            if max(filter(name.startswith, prefixes), key=len, default=prefix) == prefix
            and not OPTIMISER_STATE.search(name)
        ]
        require(
            not adapters or lora_scale is not None,
            f"{self.path} has unmerged adapter weights that the network lacks ({', '.join(adapters[:2])}); merge LoRA "
            "factors with model.lora_scale=ALPHA_OVER_RANK, or evaluate the base network with model.lora_scale=0",
        )
        require(adapters or not lora_scale, f"model.lora_scale={lora_scale} is set, but {self.path} has no adapter")
        return adapters

    def _prefixes(self, own: Mapping[str, Tensor]) -> list[str]:
        """Under which the file has the whole network."""
        return [prefix for prefix in self._candidates(own) if not any(self._faults(own, prefix).values())]

    def _candidates(self, own: Mapping[str, Tensor]) -> list[str]:
        anchors = [_plain(name) for name in list(own)[:: max(1, len(own) // 4)]]
        found = (
            name.removesuffix(each) for each in anchors for name in self.tensors if f".{name}".endswith(f".{each}")
        )
        return list(dict.fromkeys(found))

    def _faults(self, own: Mapping[str, Tensor], prefix: str) -> dict[str, list[str]]:
        found = {name: self.tensors.get(prefix + _plain(name)) for name in own}
        return {
            # PyTorch did not always save this counter, and evaluation never reads it.
            "missing": [name for name in own if found[name] is None and not name.endswith("num_batches_tracked")],
            "of another shape": [
                f"{name} {tuple(value.shape)}, not {tuple(own[name].shape)}"
                for name, value in found.items()
                if value is not None and value.shape != own[name].shape
            ],
        }

    def _misfit(self, faults: Mapping[str, list[str]]) -> str:
        listed = [f"{len(names)} {fault} ({', '.join(names[:3])})" for fault, names in faults.items() if names]
        return f"the tensors of {self.path} do not fit the network: {'; '.join(listed)}"

    def _chosen(self, own: Mapping[str, Tensor], key: str | None) -> str:
        require(self.tensors, f"{self.path} holds no tensors")
        whole = self._prefixes(own)
        if not whole:
            nearest = (self._faults(own, prefix) for prefix in self._candidates(own) or [""])
            faults = min(nearest, key=lambda each: sum(map(len, each.values())))
            raise UsageError(f"{self._misfit(faults)}. It has {', '.join(list(self.tensors)[:3])}…")
        keys = {prefix: _key(prefix, whole) for prefix in whole}
        choices = " or ".join(f"model.weights_key={each}" for each in keys.values())
        if key:
            exact = [each for each in whole if keys[each] == key]
            whole = exact or [each for each in whole if f".{key}." in f".{each}"]
            require(whole, f"{self.path} has no whole set of the network's weights under '{key}'; choose {choices}")
        names = [name for name in map(_plain, own) if not name.endswith("num_batches_tracked")]
        first = [self.tensors[whole[0] + name] for name in names]
        alike = all(
            torch.equal(self.tensors[each + n], value)
            for each in whole[1:]
            for n, value in zip(names, first, strict=True)
        )
        require(alike, f"{self.path} has several sets of weights, which differ; say which with {choices}")
        averages = [
            name
            for name, value in self.tensors.items()
            if value.ndim > 1 and AVERAGED.search(name) and "exp_avg" not in name and "square_avg" not in name
            if not any(name.removeprefix(each) in names for each in whole)
        ]
        require(
            key or not averages,
            f"{self.path} also has averaged weights ({', '.join(averages[:2])}…), but not as a whole state dict; save "
            f"them as one, or take the raw ones with {choices}",
        )
        return min(whole, key=len)


def _plain(name: str) -> str:
    return name.replace(COMPILED, "").replace(BASE_LAYER, ".")


def _key(prefix: str, prefixes: list[str]) -> str:
    """The shortest start of a prefix that tells it from the others."""
    parts = prefix.split(".")[:-1]
    starts = (".".join(parts[:count]) for count in range(1, len(parts) + 1))
    others = [each for each in prefixes if each != prefix]
    return next(
        (each for each in starts if not any(other.startswith(f"{each}.") for other in others)), prefix[:-1] or "."
    )


def _tensors(content: Any, path: str, depth: int) -> Iterator[tuple[str, Tensor, str]]:
    members = content.items() if isinstance(content, Mapping) else enumerate(content) if _is_list(content) else ()
    for key, value in members:
        name = path + _plain(str(key))
        if isinstance(value, Tensor):
            yield name, value, path
        elif _is_list(value) and CONSTANT.search(name) and all(type(each) in (int, float) for each in value):
            yield name, torch.tensor(value), path
        elif depth < DEEPEST:
            yield from _tensors(value, f"{name}.", depth + 1)


def _is_list(content: Any) -> bool:
    return isinstance(content, list | tuple)
