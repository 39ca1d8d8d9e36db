"""TRADES (Zhang et al. 2019): classify the clean image, and predict the same for its neighbours."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from bench.draws import Draws
from bench.training.adversary import Adversary
from bench.training.methods.base import Method, Views, checked_setting, divergence


class Trades(Method):
    def __init__(self, beta: float = 6) -> None:
        self.beta = checked_setting("beta", beta, 0, 1e4)

    def views(self, images: Tensor, labels: Tensor, adversary: Adversary, step: Tensor, draws: Draws) -> Views:
        objective = partial(divergence, adversary.logits(images))
        return {"clean": images, "attacked": adversary.attack(images, labels, draws, objective=objective)}

    def loss(self, model: nn.Module, views: Views, labels: Tensor) -> Tensor:
        clean, attacked = model(views["clean"]), model(views["attacked"])
        return F.cross_entropy(clean, labels) + self.beta * divergence(clean, attacked).mean()
