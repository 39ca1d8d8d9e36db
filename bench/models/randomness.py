"""What a model's answer for an image depends on, besides the image: random draws, which are measured, and the rest of
its batch, which is refused.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bench.errors import require

ROUNDING = 1e-4
"""How far two passes may differ, relative to the spread of the logits."""
TRIES, TRIES_IF_IT_DRAWS = 16, 128
"""A model that picks one of two networks passes for a fixed one once in 32,768 times, if its draws cannot be seen."""
PAIRS = 32
SIGNIFICANT = 6
"""A shift of so many standard errors is not chance."""


class Randomness(NamedTuple):
    is_random: bool = False
    follows_seed: bool = True
    """It draws from the global generators of PyTorch, NumPy or Python, if at all."""


def seed_generators(seed: int) -> None:
    """Only in a worker, or within `generators_restored`."""
    seed %= 2**32
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


@contextmanager
def generators_restored() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def randomness_of(model: Callable[[Tensor], Tensor], images: Tensor) -> Randomness:
    def output(batch: Tensor, seed: int) -> Tensor:
        seed_generators(seed)
        return model(batch)

    # A vote on a clear image never changes, so the model is shown doubtful ones too.
    pair = torch.stack([images[0], images.mean(0).flip(2)])
    first, after, tries = output(pair, 0), _generator_states(images.device), TRIES
    seed_generators(0)
    if after != _generator_states(images.device):
        shares = torch.linspace(0, 1, 8, device=images.device).view(-1, 1, 1, 1)
        pair, tries = images[:1].lerp(images[-1:].flip(3), shares), TRIES_IF_IT_DRAWS
        first = output(pair, 0)
    allowed = ROUNDING * (first.max() - first.min()) + 1e-5 * first.abs().max()
    is_random = bool((torch.stack([output(pair, seed) for seed in range(1, tries)]) - first).abs().max() > allowed)

    other = torch.cat([pair[:1], 1 - pair[1:]])
    shifts = torch.stack([(output(other, seed) - output(pair, seed))[0] for seed in range(PAIRS if is_random else 1)])
    require(
        not _is_biased(shifts, allowed),
        "the model's answer for an image depends on the rest of its batch, so that image has no accuracy of its own; "
        "use no batch statistics in evaluation mode",
    )
    return Randomness(
        is_random, not is_random or all((output(pair, 0) - first).abs().max() <= allowed for _ in range(TRIES))
    )


def host_generator_states() -> tuple:
    """Python's and NumPy's, in a form that can be compared."""
    _, words, place, *_ = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), place


def _generator_states(device: torch.device) -> tuple:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return host_generator_states(), [each.numpy().tobytes() for each in states]


def _is_biased(shifts: Tensor, allowed: Tensor) -> bool:
    """Draws × classes. Half of the draws choose the direction in which the other half are tested."""
    if len(shifts) == 1:
        return bool(shifts.abs().max() > allowed)
    choosing, testing = shifts.chunk(2)
    along = testing @ torch.nn.functional.normalize(choosing.mean(0), dim=0)
    return bool(along.mean() > allowed + SIGNIFICANT * along.std() / len(along) ** 0.5)
