"""MART (Wang et al. 2020): a margin on the attacked image, and most consistency where the clean one is hard."""

import torch.nn.functional as F
from torch import Tensor, nn

from bench.training.methods.base import Method, Views, checked_setting, divergence


class Mart(Method):
    def __init__(self, beta: float = 5) -> None:
        self.beta = checked_setting("beta", beta, 0, 1e4)

    def loss(self, model: nn.Module, views: Views, labels: Tensor) -> Tensor:
        clean, attacked = model(views["clean"]), model(views["attacked"])
        likeliest_wrong = attacked.softmax(1).scatter(1, labels[:, None], 0.0).amax(1)
        doubt = 1 - clean.softmax(1).gather(1, labels[:, None]).flatten()
        penalties = self.beta * doubt * divergence(clean, attacked) - (1.0001 - likeliest_wrong).log()
        return F.cross_entropy(attacked, labels) + penalties.mean()
