"""Weight averaging (Gowal et al. 2020): the result is a moving average of the weights."""

from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from bench.training.methods.base import Weights, Wrapper, checked_setting
from bench.training.trainer import Trainer


class Ema(Wrapper):
    order = 1

    def __init__(self, decay: float = 0.995) -> None:
        self.decay = checked_setting("decay", decay, 0, 1)

    def start(self, model: nn.Module, trainer: Trainer) -> None:
        super().start(model, trainer)
        self.average = AveragedModel(model)
        self.average.update_parameters(model)  # Its first update is a copy.

    def after_step(self, model: nn.Module, trainer: Trainer) -> None:
        super().after_step(model, trainer)
        self.average.multi_avg_fn = get_ema_multi_avg_fn(min(self.decay, (1 + trainer.step) / (10 + trainer.step)))
        self.average.update_parameters(model)

    def result(self, model: nn.Module) -> Weights:
        return self.average.module
