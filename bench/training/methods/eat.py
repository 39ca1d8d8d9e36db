"""E-AT (Croce and Hein 2022): one distortion for each batch, and more often the one that breaks more images."""

import torch
from torch import Tensor, nn

from bench.draws import Draws
from bench.training.adversary import Adversary
from bench.training.methods.base import Method, Views
from bench.training.trainer import Trainer


class Eat(Method):
    def start(self, model: nn.Module, trainer: Trainer) -> None:
        self.batch_counts = torch.zeros(2, dtype=torch.long, device=trainer.device)
        self.counts = torch.zeros(len(trainer.distortions), 2, dtype=torch.long)
        """For each distortion, the images that it has broken and those that it has attacked."""
        self._choose(trainer)

    def views(self, images: Tensor, labels: Tensor, adversary: Adversary, step: Tensor, draws: Draws) -> Views:
        attacked = adversary.attack(images, labels, draws, distortion=self.chosen)
        self.batch_counts[0].copy_((adversary.logits(attacked).argmax(1) != labels).sum())
        self.batch_counts[1].fill_(len(images))
        return {"attacked": attacked}

    def after_step(self, model: nn.Module, trainer: Trainer) -> None:
        self.counts[self.chosen] += trainer.total(self.batch_counts).cpu()
        self._choose(trainer)

    def probabilities(self) -> Tensor:
        broken, attacked = self.counts.unbind(1)
        weights = broken / attacked if attacked.all() and broken.any() else torch.ones(len(broken))
        return weights / weights.sum()

    def _choose(self, trainer: Trainer) -> None:
        """On the host, so that each distortion has a graph of its own, and a step pays for just one."""
        draw = Draws.seeded(trainer.seed, torch.tensor([trainer.step])).fork("eat").uniform()
        self.chosen = int((self.probabilities().cumsum(0)[:-1] < draw).sum())
