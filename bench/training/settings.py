"""How the rows are trained. What is left unset comes from the recipe, in conf/recipe/."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bench.errors import UsageError, require, unknown
from bench.training.recipes import USUAL_OPTIMISER, usual_choices

VERSION = 1
"""Raise it when the same settings would train another model."""

JOINT = ("worst", "random")
UNSET = {"random_eps": True, "joint": "worst", "monitor_images": 200}
"""For a recipe that does not say."""
LIMITS = {
    "epochs": (1, 100_000),
    "normal_epochs": (1, 100_000),
    "images": (2, 10**9),
    "batch_size": (2, 65_536),
    "steps": (1, 10_000),
    "monitor_images": (0, 10_000),
    "learning_rate": (1e-12, 1e6),
    "weight_decay": (0, 1),
    "warm_up": (0, 1),
    "ramp": (0, 1),
}


@dataclass
class TrainSettings:
    recipe: str = "standard"
    epochs: int | None = None
    normal_epochs: int | None = None
    """For the row `none`, whose epochs are cheap."""
    images: int | None = None
    """All that are not held out, if unset."""
    batch_size: int | None = None
    """Over all GPUs together."""
    learning_rate: float | None = None
    weight_decay: float | None = None
    warm_up: float | None = None
    """The share of the training over which the rate rises."""
    drops: list[float] | None = None
    """The shares of the training at which the rate falls to a tenth. With none, it falls evenly to zero."""
    augment: bool | None = None
    steps: int | None = None
    """Of the attack."""
    ramp: float | None = None
    """The share of the training over which the attack's size rises from zero."""
    random_eps: bool | None = None
    """Draw each image's size from U(0, ε)."""
    joint: str | None = None
    """A joint row learns from the `worst` of its distortions for each image, or from one at `random`."""
    monitor_images: int | None = None
    """The training images, and the held-out ones, that are measured after each epoch."""
    start_from: str | None = None
    """The row to fine-tune."""

    def resolved(self, defaults: Mapping[str, Any]) -> "TrainSettings":
        """With a recipe's values for what is unset."""
        defaults = UNSET | {key: value for key, value in defaults.items() if key != "normal_epochs" or not self.epochs}
        return self.changed({key: value for key, value in defaults.items() if getattr(self, key) is None})

    def changed(self, changes: Mapping[str, Any]) -> "TrainSettings":
        for key in changes.keys() - vars(self):
            raise unknown("key of train", str(key), vars(self))
        try:
            settings = OmegaConf.to_object(OmegaConf.merge(self, changes))
        except OmegaConfBaseException as error:
            raise UsageError(f"train.{error.full_key}: {str(error).splitlines()[0]}") from error
        assert isinstance(settings, TrainSettings)
        if settings.joint not in JOINT:
            raise unknown("train.joint", str(settings.joint), JOINT)
        for key, (low, high) in LIMITS.items():
            value = getattr(settings, key)
            require(value is None or low <= value <= high, f"train.{key}={value} must be from {low:g} to {high:,.0f}")
        require(all(0 < drop <= 1 for drop in settings.drops or []), "train.drops are shares of the training, up to 1")
        return settings


RECIPE_KEYS = [each.name for each in fields(TrainSettings) if each.name not in ("recipe", "start_from")]


@dataclass(frozen=True)
class Training:
    """All the settings that one row's training uses, and no others."""

    recipe: str
    seed: int
    epochs: int
    images: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    warm_up: float
    drops: list[float]
    augment: bool
    monitor_images: int
    steps: int = 0
    random_eps: bool = False
    joint: str | None = None
    ramp: float = 0.0
    targeted: bool = False
    optimiser: dict[str, Any] = field(default_factory=USUAL_OPTIMISER.copy)

    def definition(self, implied: Mapping[str, Any]) -> dict[str, Any]:
        """What stands for it in an id."""
        usual = usual_choices(implied)
        return {key: value for key, value in asdict(self).items() if key not in usual or value != usual[key]}

    @property
    def steps_per_epoch(self) -> int:
        return self.images // self.batch_size

    @property
    def total_steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def progress(self, step: int) -> float:
        return (step + 0.5) / self.total_steps

    def share_of_eps(self, step: int) -> float:
        return min(1.0, self.progress(step) / self.ramp) if self.ramp else 1.0

    def rate(self, step: int) -> float:
        progress = self.progress(step)
        if progress < self.warm_up:
            return self.learning_rate * progress / self.warm_up
        if self.drops:
            return self.learning_rate * math.prod(0.1 for drop in self.drops if progress >= drop)
        return self.learning_rate * (1 - progress) / (1 - self.warm_up)
