"""Classifies a path as the user's, a library's, the standard library's or this package's."""

import os
import sys
import sysconfig
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

from bench.extensions.imports import is_users
from bench.shipped import CONF, PACKAGE
from bench.store.file_digests import get_user_cache_directory

SYSTEM_DIRECTORIES = ("/proc", "/sys", "/etc", "/lib", "/usr/lib", "/usr/share")
INSTALL_DIRECTORY_NAMES = ("site-packages", "dist-packages")
CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


class Origin(Enum):
    USER = auto()
    LIBRARY = auto()
    SYSTEM = auto()
    """The standard library, generated code, and the operating system's files."""
    PACKAGE = auto()


@lru_cache(maxsize=2**14)
def get_origin(file: str) -> Origin:
    path = Path(file)
    if file.startswith("<") or "__pycache__" in path.parts:
        return Origin.SYSTEM
    if path.is_relative_to(PACKAGE) or path.is_relative_to(CONF):
        return Origin.PACKAGE
    for index, name in enumerate(path.parts):
        if name in INSTALL_DIRECTORY_NAMES:
            top_level = "".join(path.parts[index + 1 : index + 2]).removesuffix(".py")
            return Origin.USER if is_users(top_level, path) else Origin.LIBRARY
    system_directories = [*SYSTEM_DIRECTORIES, sysconfig.get_path("stdlib"), f"{sys.prefix}/lib"]
    return Origin.SYSTEM if any(map(path.is_relative_to, system_directories)) else Origin.USER


def is_in_library_cache(path: Path, code_directory: Path) -> bool:
    """Return whether `path` is in a cache or a hidden directory that does not also hold the user's `code_directory`."""
    relative_parts = Path(os.path.relpath(path, code_directory)).parts
    if any(part != ".." and part.startswith((".", "torchinductor_")) for part in relative_parts):
        return True
    caches = [get_user_cache_directory(), *(Path(os.environ[name]) for name in CACHE_VARIABLES if os.environ.get(name))]
    return any(path.is_relative_to(cache) and not code_directory.is_relative_to(cache) for cache in caches)
