"""Short trainings that show what is wrong with a method, before a sweep depends on it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from bench.control import Control, Interrupted
from bench.data.batches import read_tensors
from bench.data.source import Data
from bench.devices.fast_path import GRAPHS, FastPath
from bench.distortions.base import Distortion
from bench.errors import UsageError, located, require
from bench.models.blueprint import Blueprint
from bench.models.randomness import generators_restored
from bench.training.methods.registry import NamedMethod, assembled
from bench.training.settings import Training
from bench.training.step import MOST_NEW_STATES
from bench.training.trainer import Trainer

BATCH, BATCHES = 4, 3
LEARNING_STEPS = 40


@dataclass
class MethodCheck:
    method: NamedMethod
    blueprint: Blueprint
    training: Training
    distortions: list[tuple[Distortion, float]]
    data: Data
    device: torch.device

    def require_a_step(self) -> None:
        """For planning: one step, and a checkpoint's worth of state."""
        try:
            with generators_restored():
                self._run(self._trainer(), steps=1)
        except Exception as error:
            raise UsageError(
                f"method={self.method.name} cannot train {self.blueprint.name}: {_cause(error)}"
            ) from error

    def findings(self) -> Iterator[tuple[str, str | None]]:
        """Each check, with its fault if it has one. It ends early if the method cannot train at all."""
        clauses: dict[str, Callable[[], None]] = {
            "It trains, and its result fits the network": self._trains,
            "It learns from the row's distortion": self._uses_the_adversary,
            "The same seed gives the same weights": self._repeats,
            "A training that is stopped and resumed ends the same": self._resumes,
            "It takes a joint row": self._takes_a_joint_row,
            "It learns to classify": self._learns,
        }
        for number, (clause, check) in enumerate(clauses.items()):
            if not self.method.attacks and check in (self._uses_the_adversary, self._takes_a_joint_row):
                continue
            try:
                with generators_restored():
                    check()
                yield clause, None
            except Exception as error:
                yield clause, _cause(error)
                if not number:
                    return

    def why_not_captured(self) -> str | None:
        fast = FastPath(graphs=True)
        with generators_restored():
            self._run(self._trainer(fast), steps=MOST_NEW_STATES + 3)
        return fast.dropped.get(GRAPHS)

    def _trainer(self, fast: FastPath | None = None, **changes: Any) -> Trainer:
        """It keeps the number of epochs, which a method may have its own plans for."""
        images = min(BATCH * BATCHES, self.training.images)
        short: dict[str, Any] = {
            "batch_size": min(BATCH, images),
            "images": images,
            "steps": 2,
            "monitor_images": 0,
            "ramp": 0.0,
        }
        short["learning_rate"] = self.training.learning_rate / 8
        training = replace(self.training, **short | changes)
        method = assembled(self.method.parts)
        trainer = Trainer(
            self.blueprint, training, self.distortions, self.data, self.device, fast or FastPath(), method
        )
        trainer.held_out = trainer.held_out[: 2 * BATCH]
        return trainer

    def _run(self, trainer: Trainer, steps: int | None = None, checkpoint: Path | None = None) -> dict[str, Tensor]:
        control = Control(stop_requested=lambda: steps is not None and trainer.step >= steps)
        with TemporaryDirectory() as folder, suppress(Interrupted):
            trainer.run(checkpoint or Path(folder) / "checkpoint", control)
        return {name: value.clone() for name, value in trainer.model.state_dict().items()}

    def _trains(self) -> None:
        trainer = self._trainer()
        first = {name: value.clone() for name, value in trainer.model.named_parameters()}
        self._whole = self._run(trainer)
        require(
            _differences(first, self._whole),
            "no weight has changed; update() must call closure() and then optimiser.step()",
        )

    def _uses_the_adversary(self) -> None:
        weaker = replace(self, distortions=[(distortion, eps / 4) for distortion, eps in self.distortions])
        require(
            _differences(self._whole, weaker._run(weaker._trainer())),
            "a quarter of the size ε gives the same weights, so every row would be the same model; let the loss use "
            "what adversary.attack() returns, or set `attacks = False` in the class",
        )

    def _repeats(self) -> None:
        require(
            not _differences(self._whole, self._run(self._trainer())),
            "two runs differ; take random numbers from `draws` or torch.rand in the hooks, and keep no state in the "
            "class or the module",
        )

    def _resumes(self) -> None:
        with TemporaryDirectory() as folder:
            checkpoint = Path(folder) / "checkpoint"
            for steps in (1, BATCHES, BATCHES + 1):
                self._run(self._trainer(), steps, checkpoint)
            changed = _differences(self._whole, self._run(self._trainer(), None, checkpoint))
        require(
            not changed,
            f"{next(iter(changed), '')} differs; keep all state in attributes of self, and none in a closure, an "
            "iterator or an attribute of the model",
        )

    def _takes_a_joint_row(self) -> None:
        joint = replace(self, distortions=self.distortions * 2)
        joint._run(joint._trainer(joint="worst"), BATCHES)

    def _learns(self) -> None:
        size = min(32, self.training.images)
        rate = self.training.learning_rate
        trainer = self._trainer(
            batch_size=size,
            images=size,
            epochs=max(LEARNING_STEPS, self.training.epochs),
            learning_rate=rate / 4,
            warm_up=0.0,
            augment=False,
        )
        trainer.method.after_epoch = lambda model, trainer: None  # type: ignore[method-assign]
        try:
            self._run(trainer, LEARNING_STEPS)
        except UsageError as error:
            raise UsageError(f"{error}, or see to the loss's sign and scale") from error
        images, labels = read_tensors(trainer.split, trainer.sample, self.device)
        accuracy = 100 * float((trainer.model.eval()(images).argmax(1) == labels).float().mean())
        require(
            accuracy > min(50, 150 / trainer.classes),
            f"after {LEARNING_STEPS} steps on one batch it classifies {accuracy:.0f}% of it; is the loss's sign right?",
        )


def _differences(first: dict[str, Tensor], second: dict[str, Tensor]) -> list[str]:
    return [name for name, value in first.items() if not torch.equal(value, second[name])]


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, UsageError) else located(error)
