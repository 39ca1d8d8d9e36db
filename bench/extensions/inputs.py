"""The files that the user's code depends on besides its source, and their representation in settings."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.extensions.imports import imported_files
from bench.extensions.observation import DIRECTORY, FILE, MODULE, Read, digest_input_file, list_retained_reads
from bench.extensions.origins import is_in_library_cache
from bench.store.file_digests import FileStatus, digest_files, read_status
from bench.store.identity import digest

TENSOR_SUFFIXES = {".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".npz", ".npy"}
"""Of a library's cache only these files are inputs. Its tokens, locks and indexes do not define a result."""
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
"""Images in a listed directory are inputs even if no read of one is observed, as in a `DataLoader` worker."""
MAX_EXACT_INTEGER = 2**53


@dataclass
class Inputs:
    digests: dict[Path, str]
    """By absolute path, for files, dynamically loaded modules and listed directories."""
    suffixes: list[str]
    """The files of a listed directory that its digest covers."""
    aliases: dict[str, str] = field(default_factory=dict)
    """The digests by `Read.alias`."""
    listed_directories: set[Path] = field(default_factory=set)
    """Includes those that have no digest, since they hold only subdirectories."""

    def list_files(self) -> Iterator[FileStatus]:
        for path in self.digests:
            yield from _list_directory(path, self.suffixes) if path.is_dir() else [read_status(path)]

    def covers(self, path: Path) -> bool:
        return path in self.digests or (path.parent in self.digests and path.suffix.lower() in self.suffixes)


def collect_inputs(
    reads: Iterable[Read], source_files: list[Path], code_directory: Path, foreign_types: tuple[type, ...] = ()
) -> Inputs:
    """Return the inputs among `reads`, plus those that the modules involved have retained from earlier reads.

    A retained read is omitted if an instance of `foreign_types` made it.
    """
    reads = list(reads)
    modules = {read.path.stem: read.path for read in reads if read.kind == MODULE and read.path not in source_files}
    modules = {name: path for name, path in modules.items() if not is_in_library_cache(path, code_directory)}
    helpers = list(imported_files(modules).values())
    retained = list_retained_reads([*source_files, *modules.values(), *helpers])
    reads = [read for read in retained if not any(issubclass(type_, foreign_types) for type_ in read.callers)] + reads
    reads = [read for read in reads if read.path.exists() and _is_input(read, code_directory)]

    digests = {read.path: read.digest for read in reads if read.kind != DIRECTORY}
    digests |= {path: digest_input_file(path) for path in helpers if path not in digests}
    digests = {path: value for path, value in digests.items() if path not in source_files}
    directories = {read.path for read in reads if read.kind == DIRECTORY}
    listed_reads = [read for read in reads if read.kind == FILE and read.path.parent in directories]
    suffixes = sorted(IMAGE_SUFFIXES | {read.path.suffix.lower() for read in listed_reads} - {".py"})
    # Which files of a listed directory are read may be random, so only the directory as a whole is an input.
    inputs = Inputs({path: value for path in directories if (value := digest_input(path, suffixes))}, suffixes)
    digests = {path: value for path, value in digests.items() if not inputs.covers(path)} | inputs.digests
    aliases = {read.alias: read.digest for read in reads if read.alias}
    return Inputs(dict(sorted(digests.items())), suffixes, aliases, directories)


def _is_input(read: Read, code_directory: Path) -> bool:
    if read.is_direct or not is_in_library_cache(read.path, code_directory):
        return True
    return read.kind == FILE and read.path.suffix.lower() in TENSOR_SUFFIXES


def digest_input(path: Path, suffixes: list[str]) -> str | None:
    """Return the digest of a file or a directory's files with `suffixes`, or None if there is no such file."""
    if not path.is_dir():
        return digest_input_file(path) if path.is_file() else None
    files = _list_directory(path, suffixes)
    return digest([[(Path(file.path).name, file.size) for file in files], digest_files(files)]) if files else None


def _list_directory(directory: Path, suffixes: list[str]) -> list[FileStatus]:
    with os.scandir(directory) as entries:
        files = [entry for entry in entries if Path(entry.name).suffix.lower() in suffixes and entry.is_file()]
        return sorted(FileStatus.from_stat(file.path, file.stat()) for file in files if not file.name.startswith("."))


def map_values(settings: Any, function: Callable[[Any], Any]) -> Any:
    """Return a copy of the nested `settings` with `function` applied to each leaf."""
    if isinstance(settings, dict):
        return {key: map_values(value, function) for key, value in settings.items()}
    if isinstance(settings, list | tuple):
        return [map_values(value, function) for value in settings]
    return function(settings)


def list_values(settings: Any) -> list[Any]:
    values: list[Any] = []
    map_values(settings, values.append)
    return values


def list_strings(settings: Any) -> list[str]:
    return [value for value in list_values(settings) if isinstance(value, str) and value]


def replace_strings(settings: Any, replacements: dict[str, str]) -> Any:
    return map_values(settings, lambda value: replacements.get(value, value) if isinstance(value, str) else value)


def strip_absolute_paths(settings: Any) -> Any:
    """Return `settings` with each absolute path reduced to its last component."""
    return replace_strings(settings, {text: Path(text).name for text in list_strings(settings) if text[0] == os.sep})


def normalize_numbers(settings: Any) -> Any:
    """Return `settings` with whole floats as integers, so that 6.0 and 6 give the same id."""

    def normalize(value: Any) -> Any:
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) < MAX_EXACT_INTEGER
        return int(value) if is_whole else value

    return map_values(settings, normalize)


def resolve_path(text: str, base_directory: Path) -> Path:
    """Return the absolute path that the setting `text` names. Symbolic links are not followed."""
    return Path(os.path.normpath(base_directory / os.path.expanduser(text)))  # noqa: PTH111  # It never raises.
