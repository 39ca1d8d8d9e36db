"""AVG (Tramèr and Boneh 2019): the mean loss over all of a row's distortions."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.draws import Draws
from bench.training.adversary import Adversary
from bench.training.methods.base import Method, Views


class Avg(Method):
    def views(self, images: Tensor, labels: Tensor, adversary: Adversary, step: Tensor, draws: Draws) -> Views:
        numbers = range(len(adversary.distortions))
        return {str(number): adversary.attack(images, labels, draws, distortion=number) for number in numbers}

    def loss(self, model: nn.Module, views: Views, labels: Tensor) -> Tensor:
        # In one batch, so that batch norm learns from the mixture whose statistics it will keep.
        return F.cross_entropy(model(torch.cat(list(views.values()))), labels.repeat(len(views)))
