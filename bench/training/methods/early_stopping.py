"""Early stopping (Rice et al. 2020): the result is the epoch that is most robust on held-out training images."""

import copy

from torch import nn

from bench.training.methods.base import Weights, Wrapper, checked_setting, state_of
from bench.training.trainer import Trainer


class EarlyStopping(Wrapper):
    order = 2

    def __init__(self, steps: int = 10) -> None:
        self.steps = int(checked_setting("steps", steps, 1, 10_000))

    def start(self, model: nn.Module, trainer: Trainer) -> None:
        super().start(model, trainer)
        self.best, self.best_accuracy, self.best_epoch = copy.deepcopy(model), -1.0, 0

    def after_epoch(self, model: nn.Module, trainer: Trainer) -> None:
        super().after_epoch(model, trainer)
        weights = self.inner.result(model)
        if (accuracy := trainer.robust_accuracy(weights, self.steps)) > self.best_accuracy:
            self.best.load_state_dict(state_of(weights))
            self.best_accuracy, self.best_epoch = accuracy, trainer.epoch

    def result(self, model: nn.Module) -> Weights:
        return self.best
