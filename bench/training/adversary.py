"""The attack inside training. It sees the model in evaluation mode, and takes no weight gradients."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.attacks.base import own_search
from bench.attacks.fixed_steps import untargeted
from bench.attacks.published import kang2019
from bench.devices.loops import only_where
from bench.distortions.base import Distortion
from bench.distortions.threat import Threat
from bench.draws import Draws
from bench.errors import require
from bench.models.unmasking import Network
from bench.training.settings import Training

Objective = Callable[..., Tensor]
"""From the logits of each copy, a number per image for the attack to raise."""


@dataclass
class Adversary:
    network: Network
    distortions: list[tuple[Distortion, float]]
    """Each with its full size. Normal training has none."""
    training: Training
    classes: int
    by_definition: Container[int] = ()
    """The numbers of the distortions whose `search_render` is not to be trusted."""
    share_of_eps: Tensor | float = 1.0

    def logits(self, images: Tensor) -> Tensor:
        return self.network(images)

    def gradient(self, images: Tensor, objective: Objective) -> Tensor:
        with torch.enable_grad():
            images = images.detach().requires_grad_()
            return torch.autograd.grad(objective(self.network(images)).sum(), images)[0]

    def eps(self, draws: Draws, distortion: int = 0) -> Tensor:
        """Each image's size in this step, in the distortion's own units."""
        share = draws.fork("size").uniform() if self.training.random_eps else torch.ones_like(draws.keys).float()
        return share * self.share_of_eps * self.distortions[distortion][1]

    @torch.no_grad()
    def attack(
        self,
        images: Tensor,
        labels: Tensor,
        draws: Draws,
        *,
        distortion: int | None = None,
        objective: Objective | None = None,
        copies: int = 1,
    ) -> Tensor:
        """The attacked images, under one of the row's distortions, or under all as `train.joint` says.

        Several copies start apart and raise the objective together. They are stacked along a new first axis.
        """
        require(copies == 1 or objective, "an attack on several copies needs an objective, which takes their logits")
        if not self.distortions:
            return images if copies == 1 else torch.stack([images] * copies)
        given, attack = (images, labels, draws), partial(self._attack, objective, copies)
        if distortion is not None or len(self.distortions) == 1:
            attacked = attack(distortion or 0, given)
        elif self.training.joint == "random" and objective is None:
            attacked, choice = images, self._drawn(draws)
            for number in range(len(self.distortions)):
                attacked = only_where(choice == number, partial(attack, number), given, attacked)
        else:
            # An objective may hold a value for each image, so it gets the whole batch even under `random`.
            found = [attack(number, given) for number in range(len(self.distortions))]
            measure = objective or partial(F.cross_entropy, target=labels, reduction="none")
            if self.training.joint == "random":
                choice = self._drawn(draws)
            else:
                choice = torch.stack([measure(*self.network(each).chunk(copies)) for each in found]).argmax(0)
            attacked = torch.stack(found)[choice.repeat(copies), torch.arange(len(found[0]), device=images.device)]
        return attacked if copies == 1 else attacked.unflatten(0, (copies, -1))

    def at_full_size(self, steps: int) -> "Adversary":
        """Untargeted, and the worst of all the row's distortions: what accuracy is measured with during training."""
        training = replace(self.training, steps=steps, random_eps=False, targeted=False, joint="worst")
        return replace(self, training=training, share_of_eps=1.0)

    def _drawn(self, draws: Draws) -> Tensor:
        return draws.fork("joint").integers(low=0, high=len(self.distortions) - 1)

    def _attack(
        self, objective: Objective | None, copies: int, number: int, given: tuple[Tensor, Tensor, Draws]
    ) -> Tensor:
        images, labels, draws = given
        eps, draws = self.eps(draws, number), draws.fork(number)
        threat = Threat.draw(self.distortions[number][0], images, eps, draws)
        threat = threat.defined() if number in self.by_definition else threat
        if copies > 1:
            places = torch.arange(copies * len(images), device=images.device)
            originals = places % len(images)
            threat, labels = threat.select(originals, eps[originals]), labels[originals]
            draws = draws[originals].fork(places // len(images))
        return threat.redrawn(draws, "last").defined().render(self._latent(threat, labels, draws, objective, copies))

    def _latent(self, threat: Threat, labels: Tensor, draws: Draws, objective: Objective | None, copies: int) -> Tensor:
        def loss(images: Tensor) -> Tensor:
            logits = self.network(images)
            if objective:
                return objective(*logits.chunk(copies)).repeat(copies)
            return F.cross_entropy(logits, labels, reduction="none")

        steps, own = self.training.steps, own_search(threat.distortion)
        if own and (latent := own.for_training(threat, loss, steps, draws)) is not None:
            return latent
        if self.training.targeted:
            attack = kang2019.targeted(threat, kang2019.wrong_targets(labels, self.classes, draws), steps, draws)
        else:
            attack = untargeted(threat, labels, steps, draws)
        if objective:
            attack = attack._replace(loss=partial(_logit_gradient, objective, copies))
        return attack.last_latent(self.network)


def _logit_gradient(objective: Objective, copies: int, _: Tensor, logits: Tensor) -> Tensor:
    with torch.enable_grad():
        logits = logits.detach().requires_grad_()
        values = objective(*logits.chunk(copies))
        require(values.requires_grad, "an attack's objective must depend on the logits that it is given")
        return torch.autograd.grad(values.sum(), logits)[0]
