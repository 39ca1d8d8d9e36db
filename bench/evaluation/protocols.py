"""A protocol lists attacks and their budgets. The shipped ones are in conf/protocol/."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bench.errors import require, unknown
from bench.resolution import is_small
from bench.shipped import option_files, read_yaml

VERSION = 2
"""Raise it when the judging, the checks or the escalation change an outcome. Each attack has a version of its own."""

USUAL_TRAINING_STEPS = 10
MOST_ATTACKS = 32
BUDGET_KEYS = ("steps", "min_steps", "every_rung")


class Listed(NamedTuple):
    attack: Any
    """A name or, from Python, an instance of `bench.Attack`."""
    keys: dict[str, Any]
    """Its budget, and any of its settings."""


@dataclass
class Protocol:
    """The five keys before `checks` are short forms, as in `protocol.steps=100`. They win over `attacks`."""

    name: str = "standard"
    method: str | None = None
    """The first attack, by name."""
    steps: int | None = None
    min_steps: int | None = None
    every_rung: bool | None = None
    """With the two above, the first attack's budget."""
    queries: int | None = None
    """The steps of `gradient_free`, which comes last unless it is listed."""
    checks: bool | None = None
    """On by default, if `attacks` is given."""
    attacks: Any = None
    """In order: a mapping from each attack to its keys, or a list of attacks, such mappings and such pairs."""
    distortions: Any = None
    """Settings and ladders for the columns, by distortion. If unset, those of the shipped protocol of this name."""

    def listed(self) -> list[Listed]:
        first, *others = _entries("search" if self.attacks is None else self.attacks)
        budget = {key: getattr(self, key) for key in BUDGET_KEYS if getattr(self, key) is not None}
        listed = [Listed(self.method or first.attack, first.keys | budget), *others]
        if self.queries is not None:
            earlier = next((each.keys for each in others if each.attack == "gradient_free"), {})
            listed = [listed[0], *(each for each in others if each.attack != "gradient_free")]
            listed += [Listed("gradient_free", earlier | {"steps": self.queries})] if self.queries else []
        return listed

    @property
    def base_name(self) -> str:
        """Without the changes that a name lists."""
        return self.name.partition("(")[0]

    @property
    def preferences(self) -> Any:
        if self.distortions is None and self.base_name in option_files("protocol"):
            return named_protocol(self.base_name).distortions or {}
        return self.distortions or {}

    @property
    def is_checked(self) -> bool:
        return self.attacks is not None if self.checks is None else self.checks


def _entries(attacks: Any) -> list[Listed]:
    entries = []
    for item in attacks if isinstance(attacks, list | tuple) else [attacks]:
        is_pair = isinstance(item, tuple) and len(item) == 2
        for attack, keys in item.items() if isinstance(item, Mapping) else [item if is_pair else (item, None)]:
            require(
                isinstance(keys, Mapping | None),
                f"protocol.attacks has `{attack}: {keys}`; write each attack with its budget, as in "
                "`search: {steps: 100}`",
            )
            entries.append(Listed(attack, dict(keys or {})))
    require(0 < len(entries) <= MOST_ATTACKS, f"protocol.attacks must list from 1 to {MOST_ATTACKS} attacks")
    return entries


def named_protocol(name: str) -> Protocol:
    files = option_files("protocol")
    if name not in files:
        raise unknown("protocol", name, files)
    return Protocol(**read_yaml(files[name]))


def chunk_size(shape: Sequence[int]) -> int:
    """Images in the unit of saving, resuming and sharding. The checks run on the first chunk."""
    return 512 if is_small(shape) else 128


def chunks_at_once(shape: Sequence[int], on_gpu: bool) -> int:
    """Every search ends with a few images that take hundreds of steps more, during which a GPU is all but idle."""
    return 4 if on_gpu and is_small(shape) else 1
