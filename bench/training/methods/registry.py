"""From the YAML of methods to the one that a row trains with."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from bench.errors import UsageError, require, unknown
from bench.extensions.definitions import Definition
from bench.store.cells import PGD
from bench.store.folder import SweepFolder
from bench.training.methods.base import Method, Wrapper

NOT_SETTINGS = ("label", "train")
NOT_A_METHODS_CHOICE = {"recipe", "images", "random_eps", "normal_epochs"}
"""Keys of `train` that hold for a whole table."""

Parts = list[tuple[str, dict[str, Any]]]
"""The name and identity of a method, and of each wrapper from the inside out."""


@dataclass(frozen=True)
class NamedMethod:
    """A method with its wrappers, such as `trades+awp`."""

    parts: Parts
    labels: dict[str, str]
    changes: dict[str, dict[str, Any]]
    """For each part, the settings that differ from its file's."""
    train: dict[str, Any]
    """The keys of `train` that it chooses for itself."""
    attacks: bool
    wrappers: list[str]

    @property
    def name(self) -> str:
        return "+".join(name + bracketed(changes) for name, changes in self.changes.items())

    @property
    def title(self) -> str:
        return " + ".join(self.labels[name] + bracketed(changes) for name, changes in self.changes.items())

    def replace_parts(self, parts: Parts, display_settings: dict[str, dict[str, Any]]) -> "NamedMethod":
        """Return this method with the given identities, and named after each part's `display_settings`."""
        changes = {
            name: {key: display_settings[name].get(key, value) for key, value in changed.items()}
            for name, changed in self.changes.items()
        }
        return replace(self, parts=parts, changes=changes)

    @classmethod
    def of(cls, text: str, entries: Mapping[str, Any], files: Mapping[str, Any]) -> "NamedMethod":
        """`entries` has each method's YAML after all overrides, and `files` has it as it was written."""
        names = [name.strip() for name in text.split("+")]
        require(len(set(names)) == len(names), f"method={text} names a method twice")
        for name in names:
            if name not in entries:
                raise unknown("method", name, entries)
        definitions = {name: Definition.parse("method", name, entries[name], NOT_SETTINGS) for name in [*names, PGD]}
        built = {name: definition.build(Method) for name, definition in definitions.items()}
        orders = {name: each.order for name, each in built.items() if isinstance(each, Wrapper)}
        wrappers = sorted(orders, key=lambda name: (orders[name], name))
        base, *others = [name for name in names if name not in wrappers] or [PGD]
        require(
            not others,
            f"method={text} joins {base} and {', '.join(others)}, but only a wrapper such as awp can be added to a "
            f"method; to compare them write -m method={','.join([base, *others])}",
        )
        ordered = [base, *wrappers]
        train: dict[str, Any] = {}
        for name in ordered:
            own = entries[name].get("train") or {}
            require(isinstance(own, dict), f"methods.{name}.train must map keys of train to values")
            for key in own.keys() & NOT_A_METHODS_CHOICE:
                raise UsageError(f"methods.{name}.train sets {key}, which holds for a whole table; set train.{key}")
            train |= own
        return cls(
            [(name, definitions[name].identity(built[name])) for name in ordered],
            {name: str(entries[name].get("label") or name) for name in ordered},
            {name: _changes(entries[name], files.get(name, entries[name])) for name in ordered},
            train,
            bool(built[base].attacks),
            wrappers,
        )


def bracketed(settings: Mapping[str, Any]) -> str:
    return f"({','.join(f'{key}={value}' for key, value in settings.items()).replace(' ', '')})" if settings else ""


def _changes(entry: Mapping[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for key, value in entry.items():
        if key == "train":
            changes |= _changes(value or {}, written.get(key) or {})
        elif key != "label" and (key not in written or value != written[key]):
            changes[key] = value
    return changes


def assembled(parts: Parts, sweep_directory: SweepFolder | None = None) -> Method:
    built = [Definition.as_planned("method", name, identity, Method, sweep_directory) for name, identity in parts]
    method, *wrappers = built or [Method()]
    for wrapper in wrappers:
        assert isinstance(wrapper, Wrapper)
        wrapper.inner, method = method, wrapper
    return method
