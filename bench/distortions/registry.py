"""Distortions by name. A YAML file names the class, and gives its settings and its ladders."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from bench.distortions.base import Distortion, refuse_removed_hooks
from bench.errors import unknown
from bench.extensions.definitions import Definition
from bench.shipped import option_files, read_yaml

NOT_SETTINGS = ("label", "ladder", "ladders", "pixel_range")


def defined(name: str, entry: Mapping[str, Any]) -> Definition:
    return Definition.parse("distortion", name, entry, NOT_SETTINGS)


def built(definition: Definition) -> Distortion:
    found = definition.build(Distortion)  # type: ignore[type-abstract]
    refuse_removed_hooks(found)
    return found


def distortion(name: str, **settings: Any) -> Distortion:
    """A shipped distortion, with any of its settings changed."""
    files = option_files("distortion")
    if name not in files:
        raise unknown("distortion", name, files)
    found = built(defined(name, read_yaml(files[name]) | settings))
    vars(found)["asked_for"] = name, settings  # Past the guard of a frozen dataclass.
    return found


def under_protocol(found: Distortion, preferred: Mapping[str, Mapping[str, Any]]) -> Distortion:
    """With a protocol's settings for it, wherever the user left the choice open."""
    if found.asked_for is None:
        return found
    name, settings = found.asked_for
    left_open = {key: value for key, value in preferred.get(name, {}).items() if key not in (*settings, *NOT_SETTINGS)}
    return distortion(name, **left_open, **settings) if left_open else found
