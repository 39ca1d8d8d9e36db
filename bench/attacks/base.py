"""What an attack must supply, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from bench.devices.fast_path import FastPath
from bench.distortions.base import Distortion
from bench.distortions.threat import Threat
from bench.draws import Draws
from bench.errors import require
from bench.extensions.loading import import_object
from bench.models.surrogate import Surrogate

VERDICT_BATCHES = 2
"""So many batches are judged at once. A verdict takes no gradient, and so less memory than a step."""


class Budget(NamedTuple):
    """What a protocol grants one attack."""

    steps: int
    """The most for one image at one rung."""
    min_steps: int = 0
    """The least for an image at its highest surviving rung."""
    every_rung: bool = False
    """Whether every surviving rung gets `min_steps`."""


class Batch(NamedTuple):
    """Some of a trial's images, each at a rung of its own. All its tensors are copies."""

    indices: Tensor
    rungs: Tensor
    threat: Threat
    labels: Tensor
    draws: Draws


class Trial(ABC):
    """One attack's view of a chunk of images. `indices` number those images and `rungs` the ladder, both from 0."""

    distortion: Distortion
    ladder: Tensor
    """The sizes ε, rising."""
    classes: int
    batch_size: int
    network: Surrogate
    """Maps images to logits. It may round to bfloat16, which `network.exact` does not."""
    fast: FastPath
    depends_on_luck: bool
    """The model or the render is random, so a point that fools it once proves little."""

    @abstractmethod
    def model(self, images: Tensor) -> Tensor:
        """The user's own model, with no shortcut and no other view, for an attack that must meet it as it is."""

    @abstractmethod
    def robust(self) -> Tensor:
        """Images × rungs: which have not been broken so far, by this attack or an earlier one."""

    @abstractmethod
    def batch(self, indices: Tensor, rungs: Tensor | int) -> Batch: ...

    @abstractmethod
    def strongest(self, indices: Tensor) -> Tensor:
        """The best try so far at each image's highest robust rung, or else the one that broke the rung above."""

    @abstractmethod
    def gradient(self, batch: Batch, latent: Tensor, loss: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The logits at `latent`, and the gradient there of `loss(logits)`, which has a value per image.

        Each image's gradient is scaled to an L1 norm of 1. One that vanishes or is not finite is reported for you.
        """

    @abstractmethod
    def propose(
        self, indices: Tensor, rungs: Tensor, latent: Tensor, steps: Tensor | int, *, best_try: bool = True
    ) -> Tensor:
        """Have feasible latents judged. Returns which of them broke their image.

        `steps` is how many this attack had spent on the image by then. A `best_try` is kept even if it breaks nothing.
        """

    @abstractmethod
    def propose_with_predictions(self, batch: Batch, latent: Tensor, predictions: Tensor) -> None:
        """As `propose`, for an attack whose published definition includes how a random model is scored.

        `predictions` are the classes that `model` returned for the examples. For a random model they are the verdicts,
        each at its own rung only. A deterministic model is evaluated again, and `predictions` are ignored.
        """

    @abstractmethod
    def report(self, indices: Tensor, *, failed: Tensor, flat: Tensor) -> None:
        """Say where the attack met a value that is not finite, and where it had no gradient for most of a rung."""

    @abstractmethod
    def report_unconverged(self) -> None:
        """Say that more steps would probably have broken more."""

    @abstractmethod
    def repeat[State](self, step: Callable[..., State], state: State, times: int, *constants: object) -> State:
        """`state = step(state, *constants)`, so many times, and on a GPU as a CUDA graph.

        `state` is a nest of tuples and dicts, of tensors with the image as their first axis. `step` must depend on its
        arguments alone, and `constants` must be hashable. The next call may overwrite what this one returns.
        """

    def survivors(self, rung: int = 0) -> Tensor:
        """The indices of the images that still stand at a rung."""
        return self.robust()[:, rung].nonzero().flatten()

    def highest_rungs(self) -> Tensor:
        """Per image its highest robust rung, or −1."""
        return self.robust().sum(1) - 1

    def batches(self, indices: Tensor, rungs: Tensor | int) -> Iterator[Batch]:
        rungs = rungs if isinstance(rungs, Tensor) else torch.full_like(indices, rungs)
        for first in range(0, len(indices), self.batch_size):
            yield self.batch(indices[first : first + self.batch_size], rungs[first : first + self.batch_size])


class Attack(ABC):
    """A way to look for latents that break images. It proposes them, and is told the verdicts."""

    version = 1
    """Raise it when the attack's behaviour changes, so that stored results are not reused."""

    usual_steps = 100
    """Its budget where a protocol names none."""

    seeks_worst_case = True
    """If so, the protocol's checks hold it to that, and its `min_steps` is at least ten times the training's steps."""

    is_quoted_by_name = False
    """Papers report its results under its name, so `bench transfer` adds nothing to them."""

    scores_rungs_alone = False
    """As the papers do: a rung owes nothing to those below it, and misclassified images are attacked too.

    It takes effect only if all the attacks of a protocol say so.
    """

    @abstractmethod
    def run(self, trial: Trial, budget: Budget) -> None: ...

    def for_training(self, threat: Threat, loss: Callable[[Tensor], Tensor], steps: int, draws: Draws) -> Tensor | None:
        """For a distortion's own `search`: the latents to learn from, or `None` to leave that to gradient steps.

        `loss` maps rendered images to a value for each, which is to be raised.
        """
        return None

    def check_distortion(self, distortion: Distortion) -> None:  # noqa: B027
        """Raise `ValueError` for a distortion that this attack cannot take. It is asked before any job starts."""

    def expected_passes(self, distortion: Distortion, rungs: int, budget: Budget) -> float:
        """Per image, for the estimates of `dry_run`."""
        return rungs * budget.steps


def own_search(distortion: Distortion) -> Attack | None:
    search = _built(distortion.search) if isinstance(distortion.search, str) else distortion.search
    require(
        isinstance(search, Attack | None),
        f"{type(distortion).__name__}.search must be an instance of bench.Attack, or the import path of its class",
    )
    return search


@cache
def _built(path: str) -> Attack:
    return import_object(path, "a distortion's search")()
