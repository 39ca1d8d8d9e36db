"""What a sweep directory's plans have recorded about the user's code and the files that it reads."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from bench.store.cells import Column
from bench.store.identity import digest
from bench.store.plans import StoredPlan


class Identity(NamedTuple):
    """The part of a job's definition that stands for one plug-in, model factory or optimiser."""

    target: str
    settings: dict[str, Any]
    source: list[str]
    inputs: list[str]
    """Digests of the input files that no setting names."""

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> "Identity":
        return cls(entry["target"], entry["settings"], entry["source"], entry.get("inputs", []))

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if key != "inputs" or value}

    @property
    def key(self) -> str:
        return digest(self)


def get_factory_identity(definition: dict[str, Any]) -> Identity | None:
    """Return the identity of the factory in a model's `definition`, if it has one."""
    model = definition.get("model", {})
    if model.get("source") != "factory":
        return None
    return Identity(model["arch"], model.get("args", {}), definition.get("source", []), definition.get("inputs", []))


def get_optimiser_identity(definition: dict[str, Any]) -> Identity | None:
    optimiser = definition.get("training", {}).get("optimiser")
    return Identity(optimiser["_target_"], {}, [], definition.get("optimiser_inputs", [])) if optimiser else None


def list_model_identities(definition: dict[str, Any]) -> Iterator[Identity]:
    yield from map(Identity.from_dict, [*definition.get("distortions", []), *definition.get("method", [])])
    yield from filter(None, [get_factory_identity(definition), get_optimiser_identity(definition)])


def list_column_identities(column: Column) -> Iterator[Identity]:
    return map(Identity.from_dict, [column.distortion, *column.protocol.get("attacks", [])])


class ExtensionHistory:
    """Reads the keys `extensions`, `inputs` and `model_aliases` of each plan's settings, oldest plan first."""

    def __init__(self, plans: Iterable[StoredPlan] = ()) -> None:
        self.aliases: dict[str, Identity] = {}
        """Maps the key of a computed identity to the identity that stands for it in this directory's ids."""
        self.model_aliases: dict[str, str] = {}
        """The same for the ids of imported models."""
        self.display_settings: dict[str, dict[str, Any]] = {}
        self.superseded: set[str] = set()
        """Keys of identities of formats 1 and 2 whose results cannot be verified."""
        self._normalized_sources: dict[tuple[str, ...], list[str]] = {}
        self._expected_inputs: dict[str, dict[str, str]] = {}
        self._latest_inputs: dict[str, str] = {}
        for settings in (settings for plan in plans for settings in plan.settings):
            self.model_aliases |= settings.get("model_aliases", {})
            for entry in settings.get("extensions", []):
                self.add_extension(entry)
            for entry in settings.get("inputs", []):
                self.add_inputs(entry)

    def add_extension(self, entry: dict[str, Any]) -> None:
        identity = Identity.from_dict(entry["identity"])
        self.aliases.setdefault(entry["computed"], identity)
        self.display_settings.setdefault(identity.key, entry["display_settings"])
        self.superseded.update(entry["superseded"])
        self._normalized_sources[tuple(entry["legacy_source"])] = entry["source"]

    def add_inputs(self, entry: dict[str, Any]) -> None:
        """`expected` and `actual` map a digest of each input's location to a digest of its content."""
        self._expected_inputs[entry["key"]] = entry["expected"]
        self._latest_inputs |= entry["actual"]

    def normalize_source(self, digests: list[str]) -> list[str]:
        """Return the digests without comments and layout, where a plan has recorded them for these legacy ones."""
        return self._normalized_sources.get(tuple(digests), digests)

    def have_inputs_changed(self, key: str) -> bool:
        """`key` is that of an identity, or the id of an imported checkpoint."""
        expected = self._expected_inputs.get(key, {})
        return any(self._latest_inputs.get(location, value) != value for location, value in expected.items())

    def find_change(self, identities: Iterable[Identity]) -> str:
        """Return why results that depend on `identities` are outdated, or an empty string."""
        for identity in identities if self.superseded or self._expected_inputs else ():
            if identity.key in self.superseded:
                return f"an earlier version did not record all that defines {identity.target}"
            if self.have_inputs_changed(identity.key):
                return f"a file that {identity.target} reads has changed"
        return ""
