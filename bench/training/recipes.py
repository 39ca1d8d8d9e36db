"""The files of conf/recipe/, and users' own."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from bench.errors import UsageError, require, unknown
from bench.extensions.loading import import_object

FAMILIES = ("shipped", "small", "large")
BASE = "standard"
USUAL_OPTIMISER = {"_target_": "torch.optim.SGD", "momentum": 0.9, "nesterov": True}


def usual_choices(implied: Mapping[str, Any]) -> dict[str, Any]:
    """What an id leaves out: the defaults, or what the recipe's name implies in their place."""
    return {"targeted": False, "optimiser": USUAL_OPTIMISER, **implied}


@dataclass(frozen=True)
class Recipe:
    train: dict[str, Any]
    """The defaults of `train`."""
    targeted: bool = False
    """Learn from the attack of Kang et al. 2019, and not from the untargeted one."""
    optimiser: dict[str, Any] = field(default_factory=USUAL_OPTIMISER.copy)
    distortions: dict[str, Any] = field(default_factory=dict)
    """Settings and ladders for the rows, by distortion."""
    implied: dict[str, Any] = field(default_factory=dict)
    """The `targeted` and `optimiser` that the recipe's name stands for in an id, where they are not the usual ones."""

    @classmethod
    def of(cls, name: str, entries: Mapping[str, Any], family: str, train_keys: Iterable[str]) -> "Recipe":
        """For one kind of data. What its file leaves out comes from the standard recipe."""
        if name not in entries:
            raise unknown("train.recipe", name, entries)
        entry, own_keys = entries[name], [each.name for each in fields(cls) if each.name != "train"]
        for key in entry.keys() - {*FAMILIES, *own_keys, *train_keys}:
            raise unknown(f"key in the recipe '{name}':", str(key), [*FAMILIES, *own_keys, *train_keys])
        for key in entry.keys() & {*FAMILIES, "optimiser"}:
            require(isinstance(entry[key], dict), f"the recipe '{name}' must have lines of `key: value` under {key}")
        for key in {key for each in FAMILIES for key in entry.get(each, {})} - {*train_keys}:
            raise unknown(f"key of train in the recipe '{name}':", str(key), train_keys)
        require(type(entry.get("targeted", False)) is bool, f"the recipe '{name}' must have targeted: true or false")
        train = {key: entry[key] for key in train_keys if key in entry} | entry.get(family, {})
        inherited = {key: value for key, value in entries[BASE][family].items() if key != "normal_epochs"}
        inherited = inherited if "epochs" in train else entries[BASE][family]
        return cls(inherited | train, **{key: entry[key] for key in own_keys if key in entry})


def built_optimiser(
    entry: Mapping[str, Any], weights: Iterable[Tensor], rate: Tensor, weight_decay: float, for_graphs: bool
) -> Optimizer:
    """Its rate is a tensor, so that a graph can follow the schedule."""
    settings = dict(entry)
    require("_target_" in settings, "a recipe's optimiser needs a line such as `_target_: torch.optim.AdamW`")
    for key, ours in (("lr", "learning_rate"), ("weight_decay", "weight_decay")):
        require(key not in settings, f"a recipe's optimiser takes no {key}; set {ours} beside epochs")
    kind = import_object(settings.pop("_target_"), "optimiser._target_")
    require(
        isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer),
        f"the recipe's optimiser {entry['_target_']} is no torch.optim.Optimizer",
    )
    # Unless they are fused or capturable, optimisers read the rate on the host.
    options = {"fused": for_graphs, "capturable": rate.is_cuda, "weight_decay": weight_decay}
    taken = {key: value for key, value in options.items() if key in inspect.signature(kind).parameters}
    try:
        return kind(weights, lr=rate, **taken | settings)
    except (TypeError, ValueError) as error:
        raise UsageError(f"the recipe's optimiser cannot be built from its settings: {error}") from error
