"""Sets in which some pixels take any colour. A latent is added to the pixels, and is zero on all the others."""

from abc import abstractmethod

import torch
from torch import Tensor

from bench.distortions.sets import TOLERANCE, FeasibleSet
from bench.draws import Draws

HOLD = 0.2
"""How much more a repainted pixel's score counts than another's, in a step of half the largest size."""


class RepaintedSet(FeasibleSet):
    """A subclass says which pixels may be repainted together. Masks and scores are N×1×H×W."""

    def __init__(self, images: Tensor, eps: Tensor) -> None:
        self.shape, self.low, self.high = tuple(images.shape[1:]), -images, 1 - images
        self.size = (eps * (1 + TOLERANCE)).floor().view(-1, 1, 1, 1)
        self.radius = torch.full_like(self.size, 0.5)

    @abstractmethod
    def best_mask(self, scores: Tensor) -> Tensor:
        """The pixels that may be repainted together and have the highest total score."""

    @abstractmethod
    def random_mask(self, draws: Draws) -> Tensor: ...

    @abstractmethod
    def admits(self, mask: Tensor) -> Tensor: ...

    def corners(self, gradient: Tensor) -> Tensor:
        """The change that takes every pixel to the corner of the colour cube that lies along the gradient."""
        return self.low + gradient.sign().relu_()

    def gains(self, gradient: Tensor) -> Tensor:
        """What that change to each pixel promises."""
        return (gradient * self.corners(gradient)).sum(1, keepdim=True)

    def stepped(self, latent: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """A sign step of every pixel's colour."""
        return (latent + size * gradient.sign()).clamp_(self.low, self.high)

    def project(self, latent: Tensor) -> Tensor:
        latent = latent.clamp(self.low, self.high)
        # The second term keeps a faint pixel from being lost in the rounding of a sum.
        return latent * self.best_mask(latent.square().sum(1, keepdim=True) + 0.01 * repainted(latent))

    def sample(self, draws: Draws) -> Tensor:
        return (self.low + draws.uniform(*self.shape)) * self.random_mask(draws)

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def vertex(self, gradient: Tensor) -> Tensor:
        return self.corners(gradient) * self.best_mask(self.gains(gradient))

    def contains(self, latent: Tensor) -> Tensor:
        return super().contains(latent) & self.admits(repainted(latent))


def repainted(latent: Tensor) -> Tensor:
    return latent.abs().amax(1, keepdim=True) > 0


def _favouring(held: Tensor, scores: Tensor, size: Tensor | float) -> Tensor:
    size = size.clamp(max=1) if isinstance(size, Tensor) else min(size, 1)
    return scores * (1 + held * (HOLD * (1 - size) / (size + 1e-6)))


class L0Ball(RepaintedSet):
    """At most `size` pixels."""

    momentum = 0.8

    def best_mask(self, scores: Tensor) -> Tensor:
        return highest(scores, self.size)

    def random_mask(self, draws: Draws) -> Tensor:
        return self.best_mask(draws.uniform(1, *self.shape[1:]))

    def admits(self, mask: Tensor) -> Tensor:
        return mask.sum((1, 2, 3)) <= self.size.flatten()

    def ascend(self, latent: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """The smaller the step, the more a pixel must promise to displace one that is repainted already."""
        held = repainted(latent)
        colours = torch.where(held, self.stepped(latent, gradient, 2 * size), self.corners(gradient))
        scores = (gradient * colours).sum(1, keepdim=True)
        return colours * self.best_mask(_favouring(held, scores, size))


def highest(scores: Tensor, count: Tensor) -> Tensor:
    """A mask of each image's `count` highest scores."""
    order = scores.flatten(1).argsort(dim=1, descending=True, stable=True)
    is_among = torch.arange(order.shape[1], device=order.device) < count.view(-1, 1)
    return torch.zeros_like(is_among).scatter_(1, order, is_among).view(scores.shape)


class Squares(RepaintedSet):
    """One square of side `size`, at any whole-pixel place inside the image. A place is its top left pixel."""

    def __init__(self, images: Tensor, eps: Tensor) -> None:
        super().__init__(images, eps)
        self._rows = torch.arange(images.shape[2], device=images.device).view(-1, 1)
        self._columns = torch.arange(images.shape[3], device=images.device)
        self.last_top, self.last_left = ((side - self.size).relu_() for side in images.shape[2:])

    def mask_at(self, top: Tensor, left: Tensor) -> Tensor:
        down, across = self._rows - top, self._columns - left
        return ((down >= 0) & (down < self.size)) & ((across >= 0) & (across < self.size))

    def totals(self, scores: Tensor) -> Tensor:
        """The square's total score at each place, and −∞ where it would not fit."""
        for axis, starts in ((2, self._rows), (3, self._columns)):
            running = scores.cumsum(axis)
            ends = (starts + self.size - 1).clamp_(0, scores.shape[axis] - 1).long().expand_as(scores)
            scores = running.gather(axis, ends) - running + scores
        return scores.masked_fill_((self._rows > self.last_top) | (self._columns > self.last_left), -torch.inf)

    def best_place(self, totals: Tensor) -> tuple[Tensor, Tensor]:
        place = totals.flatten(1).argmax(1).view(-1, 1, 1, 1)
        return place // self.shape[2], place % self.shape[2]

    def best_mask(self, scores: Tensor) -> Tensor:
        return self.mask_at(*self.best_place(self.totals(scores)))

    def random_mask(self, draws: Draws) -> Tensor:
        return self.mask_at(
            *((draws.uniform(1, 1, 1) * (last + 1)).floor() for last in (self.last_top, self.last_left))
        )

    def admits(self, mask: Tensor) -> Tensor:
        lines = mask.any(3).flatten(1), mask.any(2).flatten(1)
        spans = [((each.cumsum(1) > 0) & (each.flip(1).cumsum(1) > 0).flip(1)).sum(1) for each in lines]
        return torch.maximum(*spans) <= self.size.flatten()

    def ascend(self, latent: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """The square moves where the step promises most, which a small step does only where it is."""
        scores = _favouring(repainted(latent), self.gains(gradient), size)
        return self.stepped(latent, gradient, size) * self.best_mask(scores)
