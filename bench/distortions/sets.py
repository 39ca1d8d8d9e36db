"""Feasible sets for a latent: a box, and the L∞, L2 and L1 balls within optional bounds. One set per image."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bench.draws import Draws
from bench.errors import require

TINY = 1e-30
TOLERANCE = 1e-5
"""Relative slack of `contains`, for float32 rounding."""

Bound = Tensor | float


def per_image(values: Tensor, like: Tensor) -> Tensor:
    """One value per image, shaped to broadcast against `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


def total(values: Tensor) -> Tensor:
    """Each image's sum, shaped to broadcast against `values`."""
    return values.sum(tuple(range(1, values.ndim)), keepdim=True)


def largest(values: Tensor) -> Tensor:
    """Each image's maximum, shaped to broadcast against `values`."""
    return values.amax(tuple(range(1, values.ndim)), keepdim=True)


def unit_length(values: Tensor) -> Tensor:
    # Squares of a confident model's gradient would underflow without the first division.
    scaled = values / largest(values.abs()).clamp_(min=TINY)
    return scaled.div_(total(scaled.square()).sqrt_().clamp_(min=1))


class FeasibleSet(ABC):
    """`shape` is one image's latent. `radius`, `low` and `high` broadcast against a batch of latents."""

    shape: tuple[int, ...]
    radius: Tensor
    low: Tensor
    high: Tensor
    momentum = 0.4
    """The weight that a search gives to its earlier gradients."""

    @abstractmethod
    def project(self, latent: Tensor) -> Tensor:
        """A feasible point near `latent`, and `latent` itself if it is feasible."""

    @abstractmethod
    def sample(self, draws: Draws) -> Tensor:
        """A random point, not yet projected."""

    @abstractmethod
    def direction(self, gradient: Tensor) -> Tensor:
        """The unit step of steepest ascent."""

    @abstractmethod
    def vertex(self, gradient: Tensor) -> Tensor:
        """The feasible point that goes furthest along `gradient`."""

    def ascend(self, latent: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """The next feasible point of a search. A `size` of 1 can cross the whole set."""
        return self.project(torch.addcmul(latent, self.direction(gradient), 2 * size * self.radius))

    def contains(self, latent: Tensor) -> Tensor:
        slack = TOLERANCE * self.radius
        return ((latent >= self.low - slack) & (latent <= self.high + slack)).flatten(1).all(1)


class Box(FeasibleSet):
    """low ≤ z ≤ high in every entry. `eps` gives the batch and the device, and need not size the box."""

    def __init__(self, shape: Sequence[int], eps: Tensor, low: Bound, high: Bound) -> None:
        self.shape = tuple(shape)
        zero = eps.new_zeros(len(eps), *[1] * len(self.shape))
        self.low, self.high = zero + low, zero + high
        self.radius = largest(self.high - self.low) / 2

    def project(self, latent: Tensor) -> Tensor:
        return latent.clamp(self.low, self.high)

    def sample(self, draws: Draws) -> Tensor:
        return torch.lerp(self.low, self.high, draws.uniform(*self.shape))

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def vertex(self, gradient: Tensor) -> Tensor:
        return self.project(torch.where(gradient > 0, self.high, self.low))


class Ball(FeasibleSet):
    """‖z‖ ≤ radius, and low ≤ z ≤ high in every entry. The bounds must admit zero."""

    order: float

    def __init__(self, shape: Sequence[int], radius: Tensor, low: Bound = -torch.inf, high: Bound = torch.inf) -> None:
        self.shape = tuple(shape)
        self.radius = radius.view(-1, *[1] * len(self.shape))
        # No entry of any ball can exceed its radius, which keeps the bounds finite.
        self.low = (-self.radius).clamp(min=low)
        self.high = self.radius.clamp(max=high)

    def contains(self, latent: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(latent.flatten(1), self.order, dim=1, dtype=torch.float64)
        return super().contains(latent) & (norm <= self.radius.flatten() * (1 + TOLERANCE))

    def _room(self, direction: Tensor) -> Tensor:
        """How far each entry may go in the direction's sign."""
        sign = direction.sign()
        return torch.maximum(sign * self.high, sign * self.low)


class LinfBall(Ball, Box):
    order = torch.inf

    def sample(self, draws: Draws) -> Tensor:
        return draws.uniform(*self.shape, low=-1) * self.radius


class L2Ball(Ball):
    order = 2

    def project(self, latent: Tensor) -> Tensor:
        return self._stretch(latent, most=1.0, rounds=2)

    def vertex(self, gradient: Tensor) -> Tensor:
        return self._stretch(unit_length(gradient), most=1 / TINY, rounds=6)

    def direction(self, gradient: Tensor) -> Tensor:
        return unit_length(gradient)

    def sample(self, draws: Draws) -> Tensor:
        point = unit_length(draws.normal(*self.shape))
        return point * self.radius * per_image(draws.uniform() ** (1 / point[0].numel()), point)

    def _stretch(self, latent: Tensor, most: float, rounds: int) -> Tensor:
        """clamp(t·latent) for the largest t, with t² ≤ most, that stays in the ball.

        The squared norm is concave and piecewise linear in t², so Newton's method from below never overshoots.
        """
        squares, limits, budget = latent.square(), self._room(latent).square_(), self.radius.square()
        scale = (budget / total(squares).clamp_(min=TINY)).clamp_(max=most)
        for _ in range(rounds):
            spent = torch.minimum(squares * scale, limits)
            slope = total((limits - spent).sign_().mul_(squares))
            # A slope near zero would magnify the rounding of the sum.
            unspent = (budget * (1 - 1e-6) - total(spent)).clamp_(min=0)
            scale = (scale + unspent / slope.clamp_(min=TINY)).clamp_(max=most)
        return (latent * scale.sqrt_()).clamp_(self.low, self.high)


class SparseSet(FeasibleSet):
    """A set whose extreme points are sparse. Moving towards them (Frank-Wolfe) beats stepping and projecting."""

    momentum = 0.7

    def ascend(self, latent: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        weight = (2 * size).clamp(max=1) if isinstance(size, Tensor) else min(2 * size, 1)
        return latent.lerp(self.vertex(gradient), weight).clamp_(self.low, self.high)


class L1Ball(SparseSet, Ball):
    order = 1

    def project(self, latent: Tensor) -> Tensor:
        size, room = latent.abs(), self._room(latent)
        shrunk = self._spend(lambda cut: torch.minimum((size - cut).relu_(), room), largest(size), rounds=9)
        return shrunk.copysign_(latent)

    def vertex(self, gradient: Tensor) -> Tensor:
        size, room = gradient.abs(), self._room(gradient)
        filled = self._spend(lambda cut: (size - cut).relu_().sign_().mul_(room), largest(size), rounds=14)
        return filled.copysign_(gradient)

    def direction(self, gradient: Tensor) -> Tensor:
        return unit_length(gradient)

    def sample(self, draws: Draws) -> Tensor:
        spacings = draws.uniform(*self.shape).log_().neg_()
        lengths = spacings / (total(spacings) - per_image(draws.uniform().log_(), spacings))
        return lengths.copysign_(draws.uniform(*self.shape, low=-1)) * self.radius

    def _spend(self, above: Callable[[Tensor], Tensor], top: Tensor, rounds: int) -> Tensor:
        """`above(cut)` at the cut in [0, top] where it sums to the radius.

        Bisection is several times faster than sorting. Blending the two ends of the last interval spends the budget
        exactly, and shares it among ties.
        """
        low, high = torch.zeros_like(top), top
        for _ in range(rounds):
            middle = (low + high) / 2
            overspent = total(above(middle)) > self.radius
            low, high = torch.where(overspent, middle, low), torch.where(overspent, high, middle)
        less, more = above(high), above(low)
        spent = total(less)
        share = (self.radius - spent) / (total(more) - spent).clamp_(min=TINY)
        return less.lerp_(more, share.clamp_(0, 1))


BALLS: dict[str, type[Ball]] = {"linf": LinfBall, "l2": L2Ball, "l1": L1Ball}


def ball(norm: str) -> type[Ball]:
    require(norm in BALLS, f"norm={norm} must be linf, l2 or l1")
    return BALLS[norm]
