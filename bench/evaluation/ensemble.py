"""A protocol's attacks, built and given their budgets, and the definition that stands for them in a job's id."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bench.attacks.base import Attack, Budget
from bench.distortions.base import Distortion
from bench.errors import UsageError, require, unknown
from bench.evaluation.protocols import BUDGET_KEYS, Listed, Protocol, named_protocol
from bench.extensions.definitions import Definition
from bench.extensions.manifests import Manifests
from bench.shipped import option_files, read_yaml
from bench.store.budget import TRAINING_FACTOR
from bench.store.extension_history import Identity
from bench.store.folder import SweepFolder

MOST_STEPS = 100_000
FORMAT_1_ATTACKS = ("search", "random", "kang2019", "ua2023")

Identify = Callable[[Definition, Attack], dict[str, Any]]
"""Returns the entry that stands for an attack in a job's id."""


class Budgeted(NamedTuple):
    attack: Attack
    budget: Budget


@dataclass(frozen=True)
class Ensemble:
    attacks: list[Budgeted]
    definition: dict[str, Any]
    """What is stored and hashed."""

    @classmethod
    def of(
        cls, protocol: Protocol, entries: Mapping[str, Any] | None = None, identify: Identify = Definition.identity
    ) -> Ensemble:
        """`entries` has the YAML of each attack by name, and by default those that ship."""
        ensemble, base = cls._unnamed(protocol, entries or shipped_attacks(), identify), protocol.base_name
        name = protocol.name
        if base in option_files("protocol"):
            # A shipped protocol that was changed must not pass for the real one, so its name lists the changes.
            changes = _changes(cls._unnamed(named_protocol(base), shipped_attacks()).definition, ensemble.definition)
            name = f"{base}({','.join(changes)})" if changes else base
        return replace(ensemble, definition={"name": name, **ensemble.definition})

    @classmethod
    def _unnamed(
        cls, protocol: Protocol, entries: Mapping[str, Any], identify: Identify = Definition.identity
    ) -> Ensemble:
        attacks, described = zip(*(_built(each, entries, identify) for each in protocol.listed()), strict=True)
        first, *others = described
        queries = others[0]["steps"] if [each["name"] for each in others] == ["gradient_free"] else 0
        # Format 1 has these keys alone. They say all there is to say of its protocols, at their first versions.
        definition = {"method": first["name"], **attacks[0].budget._asdict(), "queries": queries}
        definition["checks"] = protocol.is_checked
        if not _is_flat(list(described)) or any(each["version"] != 1 for each in described):
            definition["attacks"] = list(described)
        return cls(list(attacks), definition)

    @classmethod
    def as_planned(cls, definition: dict[str, Any], sweep_directory: SweepFolder | None = None) -> Ensemble:
        attacks = [
            Budgeted(
                Definition.as_planned("attack", entry["name"], entry, Attack, sweep_directory),  # type: ignore[type-abstract]
                Budget(*(entry[key] for key in BUDGET_KEYS)),
            )
            for entry in _list_stored_attacks(definition)
        ]
        return cls(attacks, definition)

    def against_training(self, steps: int) -> Ensemble:
        """Evaluation must have far more power than the attack that the model was trained against."""

        def raised(attack: Attack, budget: Budget) -> Budgeted:
            least = TRAINING_FACTOR * steps if attack.seeks_worst_case else 0
            return Budgeted(attack, budget._replace(min_steps=max(budget.min_steps, least)))

        return replace(self, attacks=[raised(*each) for each in self.attacks])

    def check_distortion(self, distortion: Distortion) -> None:
        for attack, _ in self.attacks:
            try:
                attack.check_distortion(distortion)
            except ValueError as error:
                raise UsageError(str(error)) from error

    def expected_passes(self, distortion: Distortion, rungs: int) -> float:
        return sum(attack.expected_passes(distortion, rungs, budget) for attack, budget in self.attacks)

    @property
    def seeks_worst_case(self) -> bool:
        return any(attack.seeks_worst_case for attack, _ in self.attacks)

    @property
    def takes_transfer(self) -> bool:
        return any(attack.seeks_worst_case and not attack.is_quoted_by_name for attack, _ in self.attacks)

    @property
    def scores_rungs_alone(self) -> bool:
        return not self.seeks_worst_case and all(attack.scores_rungs_alone for attack, _ in self.attacks)

    @property
    def checks(self) -> bool:
        return self.definition["checks"] and self.seeks_worst_case

    @property
    def longest(self) -> int:
        return max(max(budget.steps, budget.min_steps) for _, budget in self.attacks)


@functools.cache
def shipped_attacks() -> dict[str, Any]:
    return {name: read_yaml(file) for name, file in option_files("attack").items()}


def _list_stored_attacks(definition: dict[str, Any]) -> list[dict[str, Any]]:
    if "attacks" in definition:
        return definition["attacks"]
    attacks = [_format_1_entry(definition["method"], definition)]
    if definition["queries"]:
        attacks.append(_format_1_entry("gradient_free", Budget(definition["queries"])._asdict()))
    return attacks


def stored_protocol(
    definition: dict[str, Any], sweep_directory: SweepFolder | None = None
) -> tuple[Protocol, dict[str, Any]]:
    """The protocol that a stored definition stands for, and its attacks' entries."""
    attacks, budgets = _list_stored_attacks(definition), []
    for entry in attacks:
        identity = Identity.from_dict(entry)
        settings = Manifests(sweep_directory).read_settings(identity) if sweep_directory else identity.settings
        budgets.append((entry["name"], {key: entry[key] for key in BUDGET_KEYS} | settings))
    # A mapping where it can be, since the command line can reach into one.
    listed = dict(budgets) if len(dict(budgets)) == len(budgets) else [dict([each]) for each in budgets]
    entries = {each["name"]: {"_target_": each["target"]} for each in attacks}
    return Protocol(definition["name"], checks=definition["checks"], attacks=listed), entries


def in_format_1(definition: dict[str, Any]) -> dict[str, Any] | None:
    """As it was stored before version 2 of the search, if that is all that has changed since."""
    attacks = definition.get("attacks", [])
    is_as_it_was = all(each["version"] == 1 + (each["name"] == "search") for each in attacks)
    if attacks and not (is_as_it_was and _is_flat(attacks)):
        return None
    return {key: value for key, value in definition.items() if key != "attacks"}


def _built(listed: Listed, entries: Mapping[str, Any], identify: Identify) -> tuple[Budgeted, dict[str, Any]]:
    if isinstance(listed.attack, Attack):
        attack, name, keys = listed.attack, type(listed.attack).__name__, listed.keys
        require(keys.keys() <= {*BUDGET_KEYS}, f"an instance of {name} takes a budget only: {', '.join(BUDGET_KEYS)}")
        identity: dict[str, Any] = {"target": name, "settings": {}}
    else:
        name = listed.attack
        require(isinstance(name, str), f"an attack must be a name or an instance of bench.Attack, not {name!r}")
        if name not in entries:
            raise unknown("attack", name, entries)
        keys = entries[name] | listed.keys
        definition = Definition.parse("attack", name, keys, BUDGET_KEYS)
        attack = definition.build(Attack)  # type: ignore[type-abstract]
        identity = identify(definition, attack)
    budget = Budget(attack.usual_steps)._replace(**{key: keys[key] for key in BUDGET_KEYS if key in keys})
    for key, lowest in (("steps", min(1, attack.usual_steps)), ("min_steps", 0)):
        value = getattr(budget, key)
        require(
            type(value) is int and lowest <= value <= MOST_STEPS,
            f"the protocol gives {name} {key}={value}, which must be a whole number from {lowest} to {MOST_STEPS:,}",
        )
    require(
        type(budget.every_rung) is bool,
        f"the protocol gives {name} every_rung={budget.every_rung}; write true or false",
    )
    return Budgeted(attack, budget), {"name": name, **budget._asdict(), **identity}


def _format_1_entry(name: str, budget: dict[str, Any]) -> dict[str, Any]:
    target = shipped_attacks().get(name, {}).get("_target_")
    return {
        "name": name,
        **{key: budget[key] for key in BUDGET_KEYS},
        "target": target,
        "settings": {},
        "version": 1,
        "source": [],
    }


def _is_flat(described: list[dict[str, Any]]) -> bool:
    """Whether the keys of format 1 describe these attacks, but for their versions."""
    first, *others = described
    as_shipped = all(each | {"version": 1} == _format_1_entry(each["name"], each) for each in described)
    with_queries = first["name"] == "search" and [each["name"] for each in others] == ["gradient_free"]
    return as_shipped and (with_queries or (first["name"] in FORMAT_1_ATTACKS and not others))


def _changes(shipped: dict[str, Any], own: dict[str, Any]) -> list[str]:
    changes = [f"{key}={value}" for key, value in own.items() if key != "attacks" and value != shipped[key]]
    if own.get("attacks") not in (None, shipped.get("attacks")) and not _is_flat(own["attacks"]):
        changes.append("attacks=" + "+".join(map(_described, own["attacks"])))
    return changes


def _described(entry: dict[str, Any]) -> str:
    keys = {key: entry[key] for key in BUDGET_KEYS if entry[key]} | entry["settings"]
    return f"{entry['name']}[{','.join(f'{key}={value}' for key, value in keys.items())}]"
