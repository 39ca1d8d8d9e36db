"""Adapter weights that a checkpoint stores beside the base network's, unmerged."""

import re
from collections.abc import Mapping

from torch import Tensor

from bench.errors import require

ADAPTER_NAME = re.compile(r"(^|[._])(lora|dora|adapters?|ia3|hada|lokr|oft|vera)([._]|$|[AB]\b)", re.IGNORECASE)
LORA_DOWN_NAME = re.compile(r"(?P<layer>.*)\.lora[._]?(?P<factor>a|down)(\.\w+)*", re.IGNORECASE)
UP_FACTORS = {"A": "B", "a": "b", "down": "up"}
BASE_LAYER = ".base_layer."
"""PEFT moves an adapted layer's own weights under this name."""


def list_adapter_names(names: list[str]) -> list[str]:
    return [name for name in names if ADAPTER_NAME.search(name)]


def merge_lora(weights: dict[str, Tensor], adapters: Mapping[str, Tensor], scale: float) -> dict[str, Tensor]:
    """Return `weights` with `scale` × B A added to each layer that has a pair of factors in `adapters`."""
    merged, unused = dict(weights), set(adapters)
    for name, down in adapters.items():
        if not (match := LORA_DOWN_NAME.fullmatch(name)):
            continue
        up_name = name[: match.start("factor")] + UP_FACTORS.get(match["factor"], "") + name[match.end("factor") :]
        target = max((key for key in weights if f".{match['layer']}.weight".endswith(f".{key}")), key=len, default="")
        if not (target and up_name in adapters):
            continue
        up, base = adapters[up_name], weights[target]
        fits = min(up.ndim, down.ndim) > 1 and len(up) == len(base) and up[0].numel() == len(down)
        if fits and down[0].numel() == base[0].numel() and merged[target] is base:
            merged[target] = base.float() + scale * (up.flatten(1).float() @ down.flatten(1).float()).view(base.shape)
            unused -= {name, up_name}
    require(
        not unused,
        f"model.lora_scale={scale:g} cannot merge {', '.join(sorted(unused)[:3])}: expected one pair of lora_A and "
        "lora_B for each layer; merge the adapter before saving, or build it in the network with model=factory",
    )
    return merged
