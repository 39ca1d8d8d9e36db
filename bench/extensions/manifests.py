"""The files of a sweep directory that map a stored identity back to the settings and paths that build it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.errors import require
from bench.extensions.fingerprints import Fingerprint, get_code_directory
from bench.extensions.inputs import (
    Inputs,
    digest_input,
    normalize_numbers,
    replace_strings,
    resolve_path,
    strip_absolute_paths,
)
from bench.extensions.source_digests import Source
from bench.store.extension_history import Identity
from bench.store.files import write_json
from bench.store.folder import SweepFolder
from bench.store.identity import digest


def describe_changed_input(identity: Identity, path: Path) -> str:
    return f"{path}, which {identity.target} reads, has changed since this job was planned; run the command again"


def _get_file_version(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


@dataclass
class Manifests:
    sweep_directory: SweepFolder

    def _get_portable_file(self, name: str) -> Path:
        return self.sweep_directory.path / "manifests" / f"{name}.json"

    def _get_local_file(self, identity: Identity) -> Path:
        """Absolute paths are stored under scratch/ only."""
        return self.sweep_directory.scratch / "manifests" / f"{identity.key}.json"

    def write(self, identity: Identity, fingerprint: Fingerprint) -> None:
        source = fingerprint.source
        for stored_digests in (source.legacy_digests, identity.source):
            if stored_digests != source.digests:
                write_json(self._get_portable_file(f"source-{digest(stored_digests)}"), source.digests)
        portable_paths = {text: strip_absolute_paths(text) for text in fingerprint.named_paths}
        write_json(self._get_portable_file(identity.key), replace_strings(fingerprint.settings, portable_paths))
        local = {
            "settings": fingerprint.settings,
            "named_paths": {text: str(path) for text, path in fingerprint.named_paths.items()},
            "code_directory": str(fingerprint.code_directory),
            "inputs": {str(path): value for path, value in fingerprint.inputs.digests.items()},
            "suffixes": fingerprint.inputs.suffixes,
        }
        write_json(self._get_local_file(identity), local)

    def read_settings(self, identity: Identity) -> dict[str, Any]:
        """Return the settings to build `identity` with, as the last command gave them."""
        local = self.sweep_directory.read(self._get_local_file(identity))
        if local and all(Path(path).exists() for path in local["named_paths"].values()):
            # A path that was relative to another working directory is made absolute.
            bases = Path.cwd(), Path(local["code_directory"])
            absolute_paths = {
                text: path
                for text, path in local["named_paths"].items()
                if Path(path) not in [resolve_path(text, base) for base in bases]
            }
            return replace_strings(local["settings"], absolute_paths)
        portable = self.sweep_directory.read(self._get_portable_file(identity.key))
        return identity.settings if portable is None else portable

    def read_inputs(self, identity: Identity) -> tuple[Inputs, Path] | None:
        """Return the planned inputs and the directory that the code was planned from."""
        if not (local := self.sweep_directory.read(self._get_local_file(identity))):
            return None
        digests = {Path(path): value for path, value in local["inputs"].items()}
        return Inputs(digests, local["suffixes"]), Path(local["code_directory"])

    def check_inputs(self, identity: Identity, source: Source) -> None:
        """Raise `UsageError` if a planned input has changed, unless the code runs from a snapshot that has a copy."""
        if (planned := self.read_inputs(identity)) is None:
            return
        inputs, planned_directory = planned
        for path, expected in inputs.digests.items():
            snapshot_path = resolve_path(os.path.relpath(path, planned_directory), get_code_directory(source))
            is_unchanged = any(digest_input(copy, inputs.suffixes) == expected for copy in {snapshot_path, path})
            require(is_unchanged, describe_changed_input(identity, path))

    def is_same_source(self, stored_digests: list[str], source: Source) -> bool:
        # Format 1 did not list imported modules, so a subset of the legacy digests matches.
        if stored_digests == source.digests or set(stored_digests) <= set(source.legacy_digests):
            return True
        return self.sweep_directory.read(self._get_portable_file(f"source-{digest(stored_digests)}")) == source.digests

    def _get_outputs_directory(self, target: str, settings: dict[str, Any]) -> Path:
        return self.sweep_directory.scratch / "outputs" / digest([target, normalize_numbers(settings)])

    def write_outputs(self, identity: Identity, paths: set[Path]) -> None:
        """Store the size and modification time with which a job has left each file that `identity` wrote."""
        local = self.sweep_directory.read(self._get_local_file(identity))
        if local and (versions := {str(path): _get_file_version(path) for path in sorted(paths) if path.is_file()}):
            directory = self._get_outputs_directory(identity.target, local["settings"])
            write_json(directory / f"{digest(versions)}.json", versions)

    def read_outputs(self, target: str, settings: dict[str, Any]) -> set[Path]:
        """Return the files that jobs with these `settings` have written, and that are unchanged since."""
        records = map(self.sweep_directory.read, self._get_outputs_directory(target, settings).glob("*.json"))
        versions = [(Path(text), version) for record in filter(None, records) for text, version in record.items()]
        return {path for path, version in versions if path.is_file() and _get_file_version(path) == version}

    def write_late_inputs(self, identity: Identity, inputs: Inputs, code_directory: Path) -> None:
        """Store the inputs that a job read but planning did not, by their paths relative to `code_directory`."""
        digests = {os.path.relpath(path, code_directory): value for path, value in inputs.digests.items()}
        content = {"inputs": digests, "suffixes": inputs.suffixes}
        write_json(self.sweep_directory.path / "inputs" / f"{identity.key}-{digest(content)}.json", content)

    def read_late_inputs(self, identity: Identity, code_directory: Path) -> list[Inputs]:
        files = sorted((self.sweep_directory.path / "inputs").glob(f"{identity.key}-*.json"))
        return [
            Inputs(
                {resolve_path(text, code_directory): value for text, value in content["inputs"].items()},
                content["suffixes"],
            )
            for content in filter(None, map(self.sweep_directory.read, files))
        ]
