"""Which network a row has."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class ModelSettings:
    source: str = "builtin"
    """builtin, timm, torchvision, hf or factory."""
    arch: str | None = None
    width: int | None = None
    """The channels of a built-in network's first stage."""
    factory: str | None = None
    """`module.function`, called with `args`."""
    args: dict[str, Any] = field(default_factory=dict)
    weights: str | None = None
    weights_key: str | None = None
    """Which to take, of a file that has several sets of weights."""
    lora_scale: float | None = None
    """Merges the file's LoRA factors into the weights, as `lora_scale` × B A. 0 evaluates the base network."""
    output: Any = None
    """The index or key of the logits, if the network returns several tensors."""
    mean: Any = None
    std: Any = None
    """The normalisation that an outside model expects: one number, or one per channel."""
    classes: str | None = None
    """`imagenet100` keeps every tenth output of a 1,000-class model. ImageNet-100's own folders imply it."""
    allow_chance: bool = False
    """Evaluate a model even though its clean accuracy is near chance."""
