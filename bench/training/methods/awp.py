"""Adversarial weight perturbation (Wu et al. 2020): step from the nearby weights at which the loss is highest."""

import torch
from torch import nn
from torch.optim import Optimizer

from bench.devices.capture import copy_together
from bench.training.methods.base import Closure, Wrapper, checked_setting
from bench.training.trainer import Trainer


class Awp(Wrapper):
    def __init__(self, gamma: float = 0.01, after_epochs: int = 0) -> None:
        self.gamma = checked_setting("gamma", gamma, 0, 1)
        self.after_epochs = checked_setting("after_epochs", after_epochs, 0, 1e5)

    def start(self, model: nn.Module, trainer: Trainer) -> None:
        super().start(model, trainer)
        if self.after_epochs >= trainer.epochs:
            raise ValueError(f"after_epochs={self.after_epochs} leaves AWP none of the {trainer.epochs} epochs")
        self.is_on = not self.after_epochs

    def after_epoch(self, model: nn.Module, trainer: Trainer) -> None:
        super().after_epoch(model, trainer)
        self.is_on = trainer.epoch >= self.after_epochs

    def update(self, model: nn.Module, optimiser: Optimizer, closure: Closure) -> None:
        if not self.is_on:
            super().update(model, optimiser, closure)
            return
        # The pass that finds the perturbation must leave no trace in batch norm's statistics.
        statistics = [(buffer, buffer.clone()) for buffer in model.buffers()]
        closure()
        with torch.no_grad():
            copy_together(statistics)
            weights = [each for each in model.parameters() if each.ndim > 1 and each.grad is not None]
            shifts = [w.grad * (self.gamma * w.norm() / (w.grad.norm() + 1e-20)) for w in weights if w.grad is not None]
            torch._foreach_add_(list(weights), shifts)
        super().update(model, optimiser, closure)
        with torch.no_grad():
            torch._foreach_sub_(list(weights), shifts)
