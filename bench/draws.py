"""Random numbers that belong to an image, not to its batch.

PyTorch's generators are one stream, so what an image draws would depend on its neighbours and on the device. Here each
image has a key, and its numbers are a hash of that key and a counter.
"""

from __future__ import annotations

import math
import zlib
from functools import cache

import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node

KEPT_CALLS = 3
"""The first calls of every stream share their counters, which are therefore kept."""


def _scramble(bits: Tensor) -> Tensor:
    """MurmurHash3's 32-bit finaliser (Appleby, public domain). The masks make signed shifts logical."""
    bits = bits ^ ((bits >> 16) & 0xFFFF)
    bits *= 0x85EBCA6B - 2**32
    bits ^= (bits >> 13) & 0x7FFFF
    bits *= 0xC2B2AE35 - 2**32
    bits ^= (bits >> 16) & 0xFFFF
    return bits


def _code(label: object) -> int:
    return zlib.crc32(str(label).encode()) - 2**31


@cache
@torch.inference_mode(False)
def _counters(count: int, call: int, device: torch.device) -> Tensor:
    return _scramble(torch.arange(count, dtype=torch.int32, device=device) ^ _code(call))


@cache
@torch.inference_mode(False)
def _codes(labels: tuple[str, ...], device: torch.device) -> Tensor:
    return torch.tensor([_code(label) for label in labels], dtype=torch.int32, device=device)


class Draws:
    """One random stream per image. Every method returns a tensor whose first axis is the image."""

    def __init__(self, keys: Tensor) -> None:
        self.keys = keys
        self._calls = 0

    @classmethod
    def seeded(cls, seed: int, indices: Tensor) -> Draws:
        return cls(_scramble(_scramble(indices.int()) ^ _code(seed)))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, indices: Tensor | slice) -> Draws:
        return Draws(self.keys[indices])

    def fork(self, label: str | int | Tensor) -> Draws:
        """Independent streams for one purpose. A tensor gives each image a label of its own."""
        code = _scramble(label.int() + 1) if isinstance(label, Tensor) else _code(label)
        return Draws(_scramble(self.keys ^ code))

    def fork_among(self, labels: tuple[str, ...], choice: Tensor) -> Draws:
        """As `fork`, with the label that each image chooses by its place among the `labels`."""
        return Draws(_scramble(self.keys ^ _codes(labels, choice.device)[choice]))

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        self._calls += 1
        counters = _counters if self._calls <= KEPT_CALLS else _counters.__wrapped__
        bits = _scramble(self.keys[:, None] + counters(math.prod(shape), self._calls, self.keys.device))
        # 23 bits and a half stay exact in float32, and never reach 0 or 1.
        unit = (bits & 0x7FFFFF).float().add_(0.5).mul_(2.0**-23)
        return (unit if (low, high) == (0, 1) else unit.mul_(high - low).add_(low)).view(len(self), *shape)

    def normal(self, *shape: int) -> Tensor:
        return self.uniform(*shape, low=-1).erfinv_().mul_(math.sqrt(2))

    def gumbel(self, *shape: int) -> Tensor:
        """Add it to log-probabilities, and the largest sums are a sample without replacement."""
        return self.uniform(*shape).log_().neg_().log_().neg_()

    def integers(self, *shape: int, low: int, high: int) -> Tensor:
        """Uniform on low..high, both included."""
        return (self.uniform(*shape) * (high - low + 1)).long().clamp_(max=high - low) + low

    def coins(self, *shape: int, probability: float = 0.5) -> Tensor:
        return self.uniform(*shape) < probability


register_pytree_node(Draws, lambda draws: ([draws.keys], None), lambda keys, _: Draws(*keys))
