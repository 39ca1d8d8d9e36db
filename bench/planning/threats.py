"""The distortions of a config, each with its ladder for the data at hand."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch

from bench.attacks.base import own_search
from bench.data.source import Data
from bench.distortions.base import Distortion
from bench.distortions.registry import built, defined
from bench.distortions.sizes import checked_sizes
from bench.distortions.threat import Threat
from bench.draws import Draws
from bench.errors import UsageError, require, unknown
from bench.extensions.definitions import Definition
from bench.extensions.observation import Read
from bench.planning.extension_registry import observe_steady_reads
from bench.planning.settings import Settings, as_list
from bench.shipped import option_files


@dataclass(frozen=True)
class Laddered:
    name: str
    title: str
    distortion: Distortion
    definition: Definition
    ladder: list[float]
    reads: list[Read]
    """What it reads when it is built and renders."""


def entry(entries: dict[str, Any], name: Any) -> dict[str, Any]:
    if str(name) not in entries:
        raise unknown("distortion", str(name), entries)
    return entries[name]


def listed_ladder(entries: dict[str, Any], name: str, data: Data) -> list:
    found = entry(entries, name)
    return as_list(found["ladder"] if found.get("ladder") is not None else found.get("ladders", {}).get(data.ladders))


def sizes_of(distortion: Distortion, name: str, sizes: list, settings: Settings, data: Data) -> list[float]:
    """In the distortion's own units. A shipped ladder is in those already, whatever `pixel_range` is."""
    found, where = settings.distortions[name], f"distortions.{name}.ladder"
    is_own = found.get("ladder") is not None or f"{name}.ladders.{data.ladders}" in settings.chosen
    if name in option_files("distortion") and not is_own:
        return checked_sizes(distortion, sizes, where)
    return checked_sizes(distortion, sizes, where, data.shape, found.get("pixel_range", settings.pixel_range))


def laddered(settings: Settings, name: str, data: Data) -> Laddered:
    entries = settings.distortions
    definition = defined(name, entry(entries, name))
    distortion = built(definition)
    sizes = listed_ladder(entries, name, data)
    if not sizes and entries[name].get("ladder") is None:
        _try_render(name, distortion, data, 1.0)  # If it cannot take these images, no ladder would help.
        raise _no_ladder(name, list(entries[name].get("ladders", {})), data)
    ladder = sizes_of(distortion, name, sizes, settings, data)
    rising = [sizes[ladder.index(size)] for size in sorted(set(ladder))]
    require(
        all(low < high for low, high in pairwise(ladder)),
        f"distortions.{name}.ladder={sizes} must rise from rung to rung; did you mean {rising}?",
    )

    def build_and_render() -> None:
        _try_render(name, instance := built(definition), data, ladder[-1])
        own_search(instance)

    _, reads = observe_steady_reads(definition.target, build_and_render)
    return Laddered(name, str(entries[name].get("label") or name), distortion, definition, ladder, reads)


def _no_ladder(name: str, available: list[str], data: Data) -> UsageError:
    own = f"give one with 'distortions.{name}.ladder=[...]'"
    if data.ladders is None:
        return UsageError(
            f"'{name}' has no ladder for {data.shape[1]}×{data.shape[2]} px "
            "images, and sizes do not carry over between "
            "resolutions; resize with dataset.size=32 or 224, borrow one with "
            f"dataset.ladders=cifar10 or imagenet100, or {own}"
        )
    others = f"; it has ladders for {', '.join(available)}" if available else ""
    return UsageError(f"'{name}' has no ladder for {data.ladders}{others}; {own} or find one with `bench calibrate`")


def _try_render(name: str, distortion: Distortion, data: Data, eps: float) -> None:
    draws = Draws.seeded(0, torch.arange(2))
    images = draws.uniform(*data.shape)
    try:
        threat = Threat.draw(distortion, images, torch.full((2,), eps), draws).redrawn(draws, 0)
        shape = threat.defined().render(threat.start(draws)).shape
        require(shape == images.shape, f"it returned the shape {tuple(shape[1:])}")
    except Exception as error:
        raise UsageError(
            f"'{name}' cannot render images of shape {data.shape} ({error}); try `bench check {name}`"
        ) from error
