"""Which shortcuts one job takes on its device, and which it had to drop. None is used to score an example."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from bench.devices import hardware, rehearsal
from bench.errors import located

HALF, FOLDED, GRAPHS, SEARCH_RENDER = "bfloat16", "folded", "graphs", "search_render"
TITLES = {HALF: "bfloat16", FOLDED: "folded batch norm", GRAPHS: "CUDA graphs"}
ROUND_STEPS = 5
SMALLEST_BATCH, BATCH_STEP = 8, 32
PIXELS_PER_GRAPH = 2**20
"""Making a graph takes about as long as passes over so many pixels."""


class Unfaithful(Exception):
    """A shortcut gave other results than the plain path."""


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, Unfaithful) else located(error)


def _without(name: str) -> str:
    if name == SEARCH_RENDER:
        return f"{name}, so the attack follows the gradient of render itself"
    return f"{TITLES[name]}, which is slower but no weaker"


@dataclass
class FastPath:
    half: bool = False
    graphs: bool = False
    """Capture steps as graphs. Batches are then padded to a few sizes, since each shape needs graphs and plans anew."""
    round_steps: int = 1
    """Steps between looks at the results. Each look makes the host wait for a GPU."""
    warn: Callable[[str], None] = lambda message: None
    used: dict[str, None] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    """With the cause of each."""

    @classmethod
    def on(cls, device: torch.device, tuned: bool | None, warn: Callable[[str], None] = warn) -> "FastPath":
        """`tuned` is the user's choice. Unset, a GPU takes every shortcut, and a CPU those that pay there."""
        if tuned is False:
            return cls(warn=warn)
        graphs = device.type == "cuda" or rehearsal.is_on()
        fast = cls(hardware.has_native_bfloat16(device), graphs, ROUND_STEPS if graphs or tuned else 1, warn)
        if device.type == "cuda" and not fast.half:
            fast.drop(HALF, f"{hardware.device_name(device)} only emulates it")
        return fast

    @property
    def captures(self) -> bool:
        return self.graphs and GRAPHS not in self.dropped

    def use(self, name: str) -> None:
        self.used[name] = None

    def drop(self, name: str, cause: str) -> None:
        self.used.pop(name, None)
        if name not in self.dropped:
            self.dropped[name] = cause
            self.warn(f"running without {_without(name)}: {cause}")

    def record(self) -> dict[str, object]:
        return {"search": list(self.used), "dropped": dict(self.dropped)}

    def padded(self, count: int, most: int) -> int:
        """The size at which a batch of `count` runs: 8, or a multiple of 32."""
        if not self.graphs:
            return count
        size = SMALLEST_BATCH if count <= SMALLEST_BATCH else -(-count // BATCH_STEP) * BATCH_STEP
        return max(count, min(most, size))

    def shrinks(self, count: int, left: int, most: int, wasted_pixels: int) -> bool:
        """Whether a batch of `count` should drop its finished images, when `left` are not.

        A new graph has its price, which is paid once as much has been wasted without it.
        """
        if not self.graphs:
            return left < count
        # The checks need a graph of the smallest size anyway.
        pays = wasted_pixels >= PIXELS_PER_GRAPH or left <= SMALLEST_BATCH
        return pays and self.padded(left, most) < self.padded(count, most)

    def on_padded(self, model: Callable[[Tensor], Tensor], images: Tensor, most: int) -> Tensor:
        count, size = len(images), self.padded(len(images), most)
        if size == count:
            return model(images)
        return model(torch.cat([images, images[-1:].detach().expand(size - count, -1, -1, -1)]))[:count]
