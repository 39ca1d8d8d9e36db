"""Code that the user names by a dotted path: a plug-in's class, or a function that builds a model."""

import importlib
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from bench.errors import UsageError
from bench.extensions.imports import NEVER_USERS
from bench.extensions.observation import Observation, observe_reads


def make_importable(config_dirs: list[Path]) -> None:
    # Last on the path, so that a file there cannot hide a library of the same name.
    sys.path += [
        str(folder / group) for folder in config_dirs for group in ("", "distortion", "attack", "method", "model")
    ]


def is_shipped(target: str) -> bool:
    """Return whether the dotted path `target` is in this package, PyTorch or the standard library."""
    return str(target).partition(".")[0] in NEVER_USERS


def observe_targets(*targets: str) -> AbstractContextManager[Observation]:
    """As `observe_reads`, but without its overhead if all `targets` are shipped."""
    return nullcontext(Observation()) if all(map(is_shipped, targets)) else observe_reads()


def import_object(path: str, key: str) -> Any:
    """The object at `module.name`. `key` is the setting that named it, for the error."""
    module, _, name = str(path).rpartition(".")
    try:
        with nullcontext() if module in sys.modules else observe_targets(path):
            return getattr(importlib.import_module(module), name)
    except Exception as error:
        raise UsageError(
            f"{key}={path} cannot be imported ({type(error).__name__}: {error}); write module.name, and put the module "
            "in the folder given to --config-dir, or install it"
        ) from error
