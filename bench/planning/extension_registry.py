"""Assigns the user's code the identities that stand for it in one sweep directory's ids."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from bench.extensions.definitions import Definition
from bench.extensions.fingerprints import Fingerprint
from bench.extensions.inputs import digest_input, list_values, normalize_numbers
from bench.extensions.loading import is_shipped, observe_targets
from bench.extensions.manifests import Manifests
from bench.extensions.observation import Read, clear_written_files, observe_reads
from bench.extensions.source_digests import find_source
from bench.planning.legacy_ids import LegacyIdentities, are_unchanged_since
from bench.store.catalogue import Catalogue
from bench.store.extension_history import ExtensionHistory, Identity
from bench.store.folder import SweepFolder
from bench.store.identity import digest


class Registration(NamedTuple):
    identity: Identity
    display_settings: dict[str, Any]


def observe_steady_reads[Result](target: str, function: Callable[[], Result]) -> tuple[Result, list[Read]]:
    """Call `function`, which runs the code of `target`, and return its result and its reads.

    If the code has written files, such as a download, it is called again, since later commands will find those files.
    Only those that the second call writes too are outputs.
    """
    with observe_targets(target) as observation:
        result = function()
    if not is_shipped(target) and clear_written_files():
        with observe_reads() as observation:
            result = function()
    return result, observation.list_reads()


class ExtensionRegistry:
    def __init__(self, sweep_directory: SweepFolder, get_catalogue: Callable[[], Catalogue]) -> None:
        self.manifests, self._get_catalogue = Manifests(sweep_directory), get_catalogue
        self.fingerprints: dict[str, tuple[Identity, Fingerprint]] = {}
        """By the identity's key."""
        self._entries: dict[str, dict[str, Any]] = {"extensions": {}, "inputs": {}, "model_aliases": {}}

    @cached_property
    def history(self) -> ExtensionHistory:
        """Includes what has been registered so far."""
        return ExtensionHistory(self._get_catalogue().all_plans)

    @cached_property
    def _legacy(self) -> LegacyIdentities:
        return LegacyIdentities(self._get_catalogue(), self.history)

    def register_plug_in(self, definition: Definition, built: Any, reads: Iterable[Read]) -> tuple[dict, dict]:
        """Return the plug-in's entry for a job's definition, and its settings as names show them."""
        source = find_source(type(built))
        if is_shipped(definition.target) and not any(map(_is_number, list_values(definition.settings))):
            return definition.identity(built), definition.settings
        outputs = self.manifests.read_outputs(definition.target, definition.settings)
        reads = [read for read in reads if read.path not in outputs]
        fingerprint = Fingerprint.from_reads(definition.target, definition.settings, source, reads)
        identity, display_settings = self.register(fingerprint)
        return identity.to_dict() | {"version": built.version}, display_settings

    def register(
        self, fingerprint: Fingerprint, has_legacy_fault: Callable[[], bool] = bool, tracks_inputs: bool = True
    ) -> Registration:
        """Return the identity for `fingerprint`, which is a stored one if that is equivalent.

        `has_legacy_fault` tells whether formats 1 and 2 gave wrong results for this code. With `tracks_inputs`, a
        later change of an input file outdates the identity.
        """
        computed, display_settings = fingerprint.get_identity(), fingerprint.get_display_settings()
        superseded: list[str] = []
        identity = self.history.aliases.get(computed.key)
        if identity is None:
            identity, superseded = self._find_legacy_identity(computed, fingerprint, has_legacy_fault)
            display_settings = display_settings if identity is computed else identity.settings
        is_plain = is_shipped(fingerprint.target) and digest(identity.settings) == digest(fingerprint.settings)
        if is_plain and identity.key == computed.key:
            return Registration(identity, identity.settings)

        entry = {
            "computed": computed.key,
            "identity": identity.to_dict(),
            "display_settings": self.history.display_settings.get(identity.key, display_settings),
            "source": fingerprint.source.digests,
            "legacy_source": fingerprint.source.legacy_digests,
            "superseded": superseded,
        }
        self._entries["extensions"].setdefault(computed.key, entry)
        self.history.add_extension(entry)
        display_settings = self.history.display_settings[identity.key]
        identity = self._add_late_inputs(identity, fingerprint, tracks_inputs)
        self.add_manifest(identity, fingerprint)
        if tracks_inputs:
            inputs = _get_locations(fingerprint)
            self.track_inputs(identity.key, inputs, inputs)
        return Registration(identity, display_settings)

    def _find_legacy_identity(
        self, computed: Identity, fingerprint: Fingerprint, has_legacy_fault: Callable[[], bool]
    ) -> tuple[Identity, list[str]]:
        """Return the identity to use, and the keys of the stored ones that it supersedes."""
        typed = Identity(fingerprint.target, fingerprint.settings, fingerprint.source.digests, [])
        if typed.key == computed.key and self._legacy.contains(computed):
            return computed, []
        equivalents = self._legacy.find_equivalents(typed, fingerprint.source.legacy_digests)
        claimed = {identity.key for identity in self.history.aliases.values()} | self.history.superseded
        unclaimed = [legacy for legacy in equivalents if legacy.identity.key not in claimed]
        if not unclaimed:
            return computed, []
        identity, first_plan = unclaimed[0]
        if are_unchanged_since(fingerprint.inputs.list_files(), first_plan) and not has_legacy_fault():
            return identity, []
        return computed, [legacy.identity.key for legacy in unclaimed]

    def _add_late_inputs(self, identity: Identity, fingerprint: Fingerprint, tracks_inputs: bool) -> Identity:
        """Extend `identity` for as long as a file that only its jobs read, and not planning, has changed since."""
        while not is_shipped(identity.target):
            records = self.manifests.read_late_inputs(identity, fingerprint.code_directory)
            expected = [(path, value, record.suffixes) for record in records for path, value in record.digests.items()]
            actual = {path: digest_input(path, suffixes) or value for path, value, suffixes in expected}
            stale = {path: value for path, value, _ in expected if value != actual[path]}
            if expected and tracks_inputs:
                self.track_inputs(identity.key, _hash_locations(actual | stale), _hash_locations(actual))
            if not stale:
                break
            identity = identity._replace(inputs=[*identity.inputs, digest([actual[path] for path in sorted(stale)])])
        return identity

    def track_inputs(self, key: str, expected: dict[str, str], actual: dict[str, str]) -> None:
        """Record that the results of `key` hold while each location in `expected` has the given content digest."""
        if expected:
            entry = self._entries["inputs"].setdefault(key, {"key": key, "expected": {}, "actual": {}})
            entry["expected"] |= expected
            entry["actual"] |= actual
            self.history.add_inputs(entry)

    def add_manifest(self, identity: Identity, fingerprint: Fingerprint) -> None:
        self.fingerprints[identity.key] = identity, fingerprint

    def add_model_alias(self, computed_id: str, stored_id: str) -> None:
        self._entries["model_aliases"][computed_id] = self.history.model_aliases[computed_id] = stored_id

    def get_plan_entries(self) -> dict[str, Any]:
        """Return what `ExtensionHistory` reads from a stored plan."""
        entries: dict[str, Any] = {name: list(self._entries[name].values()) for name in ("extensions", "inputs")}
        entries["model_aliases"] = self._entries["model_aliases"]
        return {name: value for name, value in entries.items() if value}

    def write_manifests(self) -> None:
        for identity, fingerprint in self.fingerprints.values():
            self.manifests.write(identity, fingerprint)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _get_locations(fingerprint: Fingerprint) -> dict[str, str]:
    inputs = fingerprint.inputs
    # A directory's digest depends on which of its files the code reads, so it has one location for each selection.
    files = {path: value for path, value in inputs.digests.items() if not path.is_dir()}
    directories = {digest([str(path), inputs.suffixes]): inputs.digests[path] for path in inputs.digests.keys() - files}
    settings_key = digest([fingerprint.target, normalize_numbers(fingerprint.settings)])
    # An added subdirectory changes no other location. Runs may read different files of a directory that is not listed.
    named = {
        digest([str(path), settings_key]): fingerprint.digest_named_path(text)
        for text, path in fingerprint.named_paths.items()
        if path in inputs.listed_directories
    }
    aliases = {digest(alias): value for alias, value in inputs.aliases.items()}
    return _hash_locations(files) | dict(sorted(directories.items())) | named | aliases


def _hash_locations(digests: dict[Path, str]) -> dict[str, str]:
    return {digest(str(path)): value for path, value in digests.items()}
