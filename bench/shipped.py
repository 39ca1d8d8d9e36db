"""The YAML files that ship with the package."""

import copy
from functools import lru_cache
from pathlib import Path
from typing import Any

from bench.config_limits import MAX_FILE_BYTES
from bench.errors import require
from bench.yaml_loader import StringPredicate, parse_yaml

PACKAGE = Path(__file__).resolve().parent
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
"""A wheel has the folder inside the package, and a checkout beside it."""


def option_files(group: str, conf: Path = CONF) -> dict[str, Path]:
    """A config group's files by option name."""
    files = sorted((conf / group).glob("[!.]*"))
    return {file.stem: file for file in files if file.suffix in (".yaml", ".yml")}


def read_config_text(file: Path) -> str:
    require(file.is_file(), f"{file} is not a regular file")
    byte_count = file.stat().st_size
    require(byte_count <= MAX_FILE_BYTES, f"{file} has {byte_count:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    return file.read_text("utf-8")


def read_yaml(file: Path, is_string: StringPredicate | None = None) -> Any:
    return copy.deepcopy(_parse_cached(read_config_text(file), str(file), is_string))


_parse_cached = lru_cache(maxsize=256)(parse_yaml)
