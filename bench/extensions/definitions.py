"""What plugs in by a YAML file that names a class and gives its settings: a distortion, an attack or a method."""

from __future__ import annotations

import copy
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

from bench.errors import UsageError, require
from bench.extensions.loading import import_object, observe_targets
from bench.extensions.manifests import Manifests
from bench.extensions.observation import call_target
from bench.extensions.source_digests import find_source
from bench.store.extension_history import Identity
from bench.store.folder import SweepFolder


@dataclass(frozen=True)
class Definition:
    kind: str
    name: str
    target: str
    settings: dict[str, Any]

    @classmethod
    def parse(cls, kind: str, name: str, entry: Mapping[str, Any], not_settings: Container[str]) -> Definition:
        require("_target_" in entry, f"{kind} '{name}' needs a line such as `_target_: my_module.MyClass`")
        settings = {key: value for key, value in entry.items() if key != "_target_" and key not in not_settings}
        return cls(kind, name, entry["_target_"], settings)

    @classmethod
    def as_planned[PlugIn](
        cls, kind: str, name: str, entry: dict[str, Any], base: type[PlugIn], sweep_directory: SweepFolder | None
    ) -> PlugIn:
        """Build the plug-in that `entry` of a job's definition stands for, and check that it is still the same.

        Without a `sweep_directory`, `entry` must be the result of `identity`.
        """
        identity, manifests = Identity.from_dict(entry), sweep_directory and Manifests(sweep_directory)
        settings = manifests.read_settings(identity) if manifests else identity.settings
        built: Any = cls(kind, name, identity.target, settings).build(base)
        source = find_source(type(built))
        is_same = manifests.is_same_source(identity.source, source) if manifests else identity.source == source.digests
        require(
            is_same and built.version == entry["version"], f"'{name}' has changed since this job was planned; run again"
        )
        if manifests:
            manifests.check_inputs(identity, source)
        return built

    def build[PlugIn](self, base: type[PlugIn]) -> PlugIn:
        key = f"{self.kind}s.{self.name}._target_"
        found = import_object(self.target, key)
        require(
            isinstance(found, type) and issubclass(found, base),
            f"{key}={self.target} is no subclass of bench.{base.__name__}",
        )
        try:
            with observe_targets(self.target):
                return call_target(found, copy.deepcopy(self.settings))
        except Exception as error:
            raise UsageError(f"{self.kind} '{self.name}' cannot be built from its settings: {error!r}") from error

    def identity(self, built: Any) -> dict[str, Any]:
        """Its settings as given, without its inputs. `ExtensionRegistry` completes this for a job's id."""
        return {
            "target": self.target,
            "settings": self.settings,
            "version": built.version,
            "source": find_source(type(built)).digests,
        }
