"""A protocol or a recipe may prefer other settings and ladders than those in a distortion's own file."""

from collections.abc import Container, Mapping
from typing import Any

from bench.errors import require, unknown


def with_preferences(entries: Mapping[str, Any], preferred: Any, chosen: Container[str] = ()) -> dict[str, Any]:
    """What the user has `chosen` stays. It is given as keys, such as `gabor.band` and `fog.ladders.cifar10`."""
    example = "as in `distortions: {gabor: {band: false}}`"
    require(isinstance(preferred, Mapping), f"a protocol's `distortions` maps names to settings, {example}")
    changed = {}
    for name, wanted in preferred.items():
        if name not in entries:
            raise unknown("distortion in the protocol", name, entries)
        require(
            isinstance(wanted, Mapping) and isinstance(wanted.get("ladders", {}), Mapping),
            f"the protocol has `{name}: {wanted}`; write the keys of a distortion's own file, {example}",
        )
        ladders = {
            key: each for key, each in wanted.get("ladders", {}).items() if f"{name}.ladders.{key}" not in chosen
        }
        settings = {key: value for key, value in wanted.items() if f"{name}.{key}" not in chosen}
        changed[name] = entries[name] | settings | {"ladders": entries[name].get("ladders", {}) | ladders}
    return {**entries, **changed}
