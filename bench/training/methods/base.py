"""The interface of a training method. docs/adding-a-method.md describes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from bench.draws import Draws

if TYPE_CHECKING:
    from bench.training.adversary import Adversary
    from bench.training.trainer import Trainer

Views = dict[str, Tensor]
Closure = Callable[[], Tensor]
Weights = nn.Module | Mapping[str, Tensor]


class Method:
    """As it is, PGD training (Madry et al. 2018). A subclass overrides what it does differently.

    All that it keeps in attributes is saved in the checkpoint.
    """

    version = 1
    attacks = True
    """False for a method that uses no adversary. It then makes one row, whatever `rows` lists."""

    def start(self, model: nn.Module, trainer: Trainer) -> None:
        """Makes the method's state. A training that resumes calls it too, and then fills that from the checkpoint."""

    def views(self, images: Tensor, labels: Tensor, adversary: Adversary, step: Tensor, draws: Draws) -> Views:
        """The batches that the loss needs, by name. It runs without gradients."""
        return {"clean": images, "attacked": adversary.attack(images, labels, draws)}

    def loss(self, model: nn.Module, views: Views, labels: Tensor) -> Tensor:
        """The mean over the batch. The model is in training mode."""
        return F.cross_entropy(model(views["attacked"]), labels)

    def update(self, model: nn.Module, optimiser: Optimizer, closure: Closure) -> None:
        """One step. `closure()` computes the loss at the present weights, and leaves its gradients in `.grad`."""
        closure()
        optimiser.step()

    def after_step(self, model: nn.Module, trainer: Trainer) -> None:
        """Plain Python, which is never part of a CUDA graph."""

    def after_epoch(self, model: nn.Module, trainer: Trainer) -> None:
        pass

    def result(self, model: nn.Module) -> Weights:
        """The weights to evaluate: the model, a copy of it, or a state dict."""
        return model


class Wrapper(Method):
    """Adds to any other method, as in `method=trades+awp`. What it does not override is left to that one."""

    inner: Method
    order = 0
    """Of two wrappers, the one with the higher order goes outside."""

    def start(self, model: nn.Module, trainer: Trainer) -> None:
        self.inner.start(model, trainer)

    def views(self, images: Tensor, labels: Tensor, adversary: Adversary, step: Tensor, draws: Draws) -> Views:
        return self.inner.views(images, labels, adversary, step, draws)

    def loss(self, model: nn.Module, views: Views, labels: Tensor) -> Tensor:
        return self.inner.loss(model, views, labels)

    def update(self, model: nn.Module, optimiser: Optimizer, closure: Closure) -> None:
        self.inner.update(model, optimiser, closure)

    def after_step(self, model: nn.Module, trainer: Trainer) -> None:
        self.inner.after_step(model, trainer)

    def after_epoch(self, model: nn.Module, trainer: Trainer) -> None:
        self.inner.after_epoch(model, trainer)

    def result(self, model: nn.Module) -> Weights:
        return self.inner.result(model)


def state_of(weights: Weights) -> Mapping[str, Tensor]:
    return weights.state_dict() if isinstance(weights, nn.Module) else weights


def divergence(logits: Tensor, others: Tensor) -> Tensor:
    """Per image, KL(softmax(logits) ‖ softmax(others))."""
    return F.kl_div(others.log_softmax(1), logits.log_softmax(1), reduction="none", log_target=True).sum(1)


def checked_setting(name: str, value: float, low: float, high: float) -> float:
    if type(value) not in (int, float) or not low <= value <= high:
        raise ValueError(f"{name}={value!r} must be a number from {low:g} to {high:g}")
    return value
