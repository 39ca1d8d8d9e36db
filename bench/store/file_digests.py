"""Digests of file contents, cached by size and modification time so that large inputs are read only once."""

import hashlib
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bench.errors import UsageError
from bench.store.files import read_json, write_json
from bench.store.identity import digest

FILES_PER_GROUP = 2048
"""Files are hashed and cached in groups of this many. Stored fingerprints depend on the value."""
MIN_CACHED_BYTES = 2**24
TIMESTAMP_RESOLUTION_NS = 2 * 10**9
"""A file that is newer than this may be edited again without a change of its timestamps, so it is not cached."""
BLOCK_BYTES = 2**20
MAX_THREADS = 8
MIN_THREADED_FILE_BYTES = 2**14
"""Below this mean file size, threads contend for the interpreter lock and hash more slowly than one thread."""


class FileStatus(NamedTuple):
    path: str
    size: int
    modified_ns: int
    changed_ns: int
    """The inode's change time, which also detects a replacement that keeps the modification time."""

    @classmethod
    def from_stat(cls, path: str, status: os.stat_result) -> "FileStatus":
        return cls(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def read_status(path: Path | str) -> FileStatus:
    return FileStatus.from_stat(str(path), Path(path).stat())


def get_user_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()


def digest_files(files: Sequence[FileStatus], fallback_cache: Path | None = None) -> str:
    """Return a SHA-256 digest of every byte of `files`, in their order.

    `fallback_cache` is a directory written by `copy_cache`, which is read in addition to the user's cache.
    """
    groups = [files[start : start + FILES_PER_GROUP] for start in range(0, len(files), FILES_PER_GROUP)]
    byte_count = sum(file.size for file in files)
    if byte_count < MIN_CACHED_BYTES:
        return hashlib.sha256(b"".join(map(_hash_group, groups))).hexdigest()

    cache_file = _get_cache_file(files)
    cached = _read_cache(cache_file) | (_read_cache(fallback_cache / cache_file.name) if fallback_cache else {})
    keys = [digest(group) for group in groups]
    stable_before_ns = time.time_ns() - TIMESTAMP_RESOLUTION_NS
    uncached = {key: group for key, group in zip(keys, groups, strict=True) if key not in cached}
    thread_count = MAX_THREADS if byte_count >= MIN_THREADED_FILE_BYTES * len(files) else 1
    with ThreadPoolExecutor(thread_count) as pool:
        digests = cached | dict(zip(uncached, map(bytes.hex, pool.map(_hash_group, uncached.values())), strict=True))
    if uncached:
        unstable = {key for key, group in uncached.items() if max(file.changed_ns for file in group) > stable_before_ns}
        with suppress(UsageError):  # A read-only cache directory only costs time.
            write_json(cache_file, {key: digests[key] for key in keys if key not in unstable})
    return hashlib.sha256(bytes.fromhex("".join(digests[key] for key in keys))).hexdigest()


def copy_cache(files: Sequence[FileStatus], directory: Path) -> None:
    """Copy the cached digests of `files` to `directory`, for nodes that do not share the user's cache."""
    cache_file = _get_cache_file(files)
    if cached := _read_cache(cache_file):
        write_json(directory / cache_file.name, cached)


def _get_cache_file(files: Sequence[FileStatus]) -> Path:
    location = os.path.commonpath([files[0].path, files[-1].path])
    return get_user_cache_directory() / "crossthreat" / "digests" / f"{digest(location)}.json"


def _read_cache(cache_file: Path) -> dict[str, str]:
    with suppress(UsageError, OSError):
        if isinstance(content := read_json(cache_file), dict):
            return content
    return {}


def _hash_group(files: Sequence[FileStatus]) -> bytes:
    hasher = hashlib.sha256()
    for file in files:
        with open(file.path, "rb", buffering=0) as stream:  # noqa: PTH123  # Creating a Path costs more than the read.
            while block := stream.read(min(BLOCK_BYTES, file.size + 1)):
                hasher.update(block)
    return hasher.digest()
