"""What defines the behaviour of a plug-in or a model factory: its settings, source and input files."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.extensions.inputs import (
    Inputs,
    collect_inputs,
    list_strings,
    normalize_numbers,
    replace_strings,
    resolve_path,
)
from bench.extensions.observation import Read
from bench.extensions.origins import Origin, get_origin
from bench.extensions.source_digests import Source
from bench.store.extension_history import Identity
from bench.store.identity import digest

CONTENT_PREFIX = "sha256:"
LABEL_DIGEST_LENGTH = 6

_named_inputs: set[Path] = set()
"""The inputs that the settings of any fingerprint in this process have named."""


@dataclass
class Fingerprint:
    target: str
    settings: dict[str, Any]
    """As the user gave them."""
    source: Source
    code_directory: Path
    inputs: Inputs
    named_paths: dict[str, Path]
    """Maps each string in `settings` that names an input, or a directory of inputs, to its absolute path."""

    @classmethod
    def from_reads(
        cls,
        target: str,
        settings: dict[str, Any],
        source: Source,
        reads: Iterable[Read],
        code_directory: Path | None = None,
        foreign_types: tuple[type, ...] = (),
    ) -> "Fingerprint":
        reads, code_directory = list(reads), code_directory or get_code_directory(source)
        inputs = collect_inputs(reads, source.files, code_directory, foreign_types)
        locations = {location for path in inputs.digests for location in (path, *path.parents)}
        named_paths = {}
        for text in list_strings(settings):
            candidates = (resolve_path(text, directory) for directory in (Path.cwd(), code_directory))
            if path := next((path for path in candidates if path in locations), None):
                named_paths[text] = path
        fingerprint = cls(target, settings, source, code_directory, inputs, named_paths)
        # A module's cache retains the files that other settings have named. They are not inputs for these settings.
        named = {path for path in inputs.digests if fingerprint._is_named(path)}
        for path in _named_inputs - named - {read.path for read in reads}:
            inputs.digests.pop(path, None)
        _named_inputs.update(named)
        return fingerprint

    def _is_named(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.named_paths.values()))

    def digest_named_path(self, text: str) -> str:
        root = self.named_paths[text]
        digests = self.inputs.digests.items()
        return digest([(str(path.relative_to(root)), value) for path, value in digests if path.is_relative_to(root)])

    def get_identity(self) -> Identity:
        """Return the form that is hashed into ids, in which a path is replaced by the digest of its content."""
        contents = {text: CONTENT_PREFIX + self.digest_named_path(text) for text in self.named_paths}
        return Identity(
            self.target,
            normalize_numbers(replace_strings(self.settings, contents)),
            self.source.digests,
            [value for path, value in self.inputs.digests.items() if not self._is_named(path)],
        )

    def get_display_settings(self) -> dict[str, Any]:
        """Return the settings as row names show them, without absolute paths."""
        labels = {
            text: f"{path.name}-{self.digest_named_path(text)[:LABEL_DIGEST_LENGTH]}"
            for text, path in self.named_paths.items()
            if Path(text).is_absolute()
        }
        return normalize_numbers(replace_strings(self.settings, labels))


def get_code_directory(source: Source) -> Path:
    return source.files[0].parent if source.files else Path.cwd()


def select_reads(reads: Iterable[Read], owner_types: tuple[type, ...], all_types: tuple[type, ...]) -> list[Read]:
    """Return the `reads` whose innermost caller among `all_types` is one of `owner_types`.

    A read in a thread that the user's code started has no known caller, and is selected too.
    """
    selected = []
    for read in reads:
        caller = next((caller for caller in read.callers if issubclass(caller, all_types)), None)
        is_in_user_thread = not any(get_origin(file) is Origin.PACKAGE for file in read.caller_files)
        if issubclass(caller, owner_types) if caller else is_in_user_thread:
            selected.append(read)
    return selected
