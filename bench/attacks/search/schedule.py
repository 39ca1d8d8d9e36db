"""The stages that the search goes through at one rung, unrolled into one entry per step."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from itertools import chain, cycle

import numpy as np
import torch

from bench.attacks.step import annealed
from bench.distortions.sets import L1Ball
from bench.distortions.threat import Threat


class Aim(IntEnum):
    """Which target class a stage helps. Targets are ranked by the closest that they have come at this rung."""

    FIRST = 0
    SECOND = 1
    THIRD = 2
    UNTRIED = 3
    ALL = 4


class Start(IntEnum):
    BEST = 0
    """The best latent so far at this rung or, in its first stage, the one that the image came with."""
    RANDOM = 1


@dataclass(frozen=True)
class Stage:
    steps: int
    aim: Aim
    start: Start
    size: float = 1.0
    softness: float = 0.5
    inflation: float = 1.0
    """The stage starts at this multiple of ε, and shrinks to ε itself over the share `shrinking` of its steps."""
    shrinking: float = 0.6

    def inflations(self, steps: int) -> np.ndarray:
        return 1 + (self.inflation - 1) * (1 - np.arange(steps) / (self.shrinking * steps)).clip(min=0)


@dataclass(frozen=True)
class Strategy:
    opening: tuple[Stage, ...]
    restarts: tuple[Stage, ...]
    """Repeated for as long as there are steps left."""
    min_steps: int
    patience: float
    """After 100 steps an image goes on only if its margin is under this share of what the attack has taken from it.

    The share shrinks as the steps go by, because so does what more of them can gain.
    """


_PROBE = Stage(5, Aim.UNTRIED, Start.RANDOM, size=1.5)
SMOOTH = Strategy(
    opening=(
        Stage(10, Aim.ALL, Start.BEST),
        *[_PROBE] * 4,
        Stage(20, Aim.FIRST, Start.BEST, size=0.5),
        *[_PROBE] * 5,
        Stage(25, Aim.FIRST, Start.RANDOM),
    ),
    restarts=(
        Stage(30, Aim.FIRST, Start.BEST, size=0.2),
        Stage(30, Aim.SECOND, Start.RANDOM),
        Stage(50, Aim.FIRST, Start.RANDOM),
        Stage(20, Aim.THIRD, Start.RANDOM),
        Stage(10, Aim.UNTRIED, Start.RANDOM),
        Stage(60, Aim.FIRST, Start.BEST, size=0.5),
    ),
    min_steps=0,
    patience=0.06,
)
# In an L1 ball all depends on which few entries are chosen. Too large a budget finds strong ones that the gradient at
# the true size does not show, and shrinking it keeps the best of them, as APGD-L1 does. Each pace of shrinking
# finds other entries, so no two stages are alike.
SPARSE = Strategy(
    opening=(
        Stage(10, Aim.ALL, Start.BEST),
        *[_PROBE] * 3,
        Stage(25, Aim.FIRST, Start.RANDOM, inflation=8),
        Stage(35, Aim.FIRST, Start.RANDOM, size=2, inflation=10, shrinking=0.3),
        *[_PROBE] * 3,
    ),
    restarts=(
        Stage(30, Aim.SECOND, Start.RANDOM, inflation=6, shrinking=0.4),
        Stage(45, Aim.FIRST, Start.RANDOM, size=0.7, inflation=5, shrinking=0.25),
        Stage(30, Aim.THIRD, Start.RANDOM, inflation=6, shrinking=0.4),
        Stage(45, Aim.FIRST, Start.RANDOM, inflation=8),
        *[_PROBE] * 2,
        Stage(40, Aim.FIRST, Start.RANDOM, inflation=3, shrinking=0.5),
    ),
    min_steps=0,
    patience=0.13,
)
SPARSE_PIXELS = replace(SPARSE, patience=0.3)
"""It takes half as many passes again, and no fewer keep up with AutoAttack on a deep network."""
RUGGED = Strategy(
    opening=(
        Stage(25, Aim.ALL, Start.BEST, size=0.3),
        Stage(25, Aim.SECOND, Start.RANDOM, size=0.3),
        Stage(20, Aim.THIRD, Start.RANDOM, size=0.3),
        Stage(30, Aim.FIRST, Start.BEST, size=0.1),
    ),
    restarts=(
        Stage(80, Aim.FIRST, Start.RANDOM, size=0.3),
        Stage(20, Aim.UNTRIED, Start.RANDOM, size=0.3),
        Stage(40, Aim.SECOND, Start.RANDOM, size=0.3),
        Stage(60, Aim.FIRST, Start.BEST, size=0.1),
    ),
    min_steps=100,
    patience=0.2,
)
ESCALATION = (
    Stage(100, Aim.ALL, Start.RANDOM, softness=0.01),
    Stage(100, Aim.ALL, Start.RANDOM, size=0.1, softness=2.0),
)
"""Other losses and other step sizes than the usual ones, for a model on which those have failed."""
POLISH = Strategy((Stage(25, Aim.ALL, Start.BEST, size=0.3, softness=0.01),), (), min_steps=25, patience=0.0)
"""For an image that the search missed by no more than its rounding."""


def strategy_for(threat: Threat) -> Strategy:
    if threat.distortion.rugged or not isinstance(threat.feasible, L1Ball):
        return RUGGED if threat.distortion.rugged else SMOOTH
    return SPARSE_PIXELS if threat.feasible.shape == threat.images.shape[1:] else SPARSE


class Schedule:
    """The first `steps` steps of a strategy, as tables on the device. The last stage is shortened to fit."""

    def __init__(self, strategy: Strategy, steps: int, device: torch.device) -> None:
        self.steps = steps
        entries: list[tuple[bool, int, int, float, float, float]] = []
        for stage in chain(strategy.opening, cycle(strategy.restarts)):
            if not (length := min(stage.steps, steps - len(entries))):
                break
            for step, inflation in enumerate(stage.inflations(length)):
                size = float(annealed(stage.size, step / length))
                entries.append((not step, stage.aim, stage.start, size, stage.softness, inflation))
        entries.append((True, Aim.ALL, Start.BEST, 0.0, 1.0, 1.0))
        begins, aim, start, size, softness, inflation = np.array(entries).T
        patience = strategy.patience * (100 / np.arange(steps + 1).clip(min=50)) ** 1.5
        self.inflates = bool((inflation > 1).any())
        shrinks = (inflation > 1) | (np.roll(inflation, 1) > 1)
        self.moves = (
            torch.from_numpy(np.column_stack([size, softness, inflation, shrinks, patience])).float().to(device)
        )
        self.stages = (
            torch.from_numpy(np.column_stack([begins, start == Start.RANDOM, aim != Aim.ALL, aim == Aim.UNTRIED]))
            .bool()
            .to(device)
        )
        self.ranks = torch.from_numpy(np.where(aim <= Aim.THIRD, aim, 0)).long().to(device)


schedule = lru_cache(maxsize=32)(Schedule)
"""The same object for the same arguments, so that a graph which reads its tables can be used again."""
