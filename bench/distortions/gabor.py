"""gabor: the latent is filtered with a random Gabor kernel, and the nearly binary result is added to the image."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.distortions.base import SOFTENED, Context, ScaledDistortion
from bench.distortions.filters import clip, correlate, kernel_spectrum
from bench.distortions.sets import TINY, Box, FeasibleSet, largest, per_image, unit_length
from bench.draws import Draws
from bench.errors import require

KERNEL_SIDE = 23
MOST_ORIENTATIONS = 10
LEAST_GAIN = 0.1
"""The band holds the frequencies with at least this share of the kernel's largest gain."""
ROUNDS = (1.0, 0.6, 0.3)
"""The size of each round of a step, as a share of the first."""
STRIDE = 2.0
REACH, LEAST_REACH = 0.4, 0.01


def gabor_kernels(angles: Tensor, weights: Tensor, frequency: Tensor, sigma: Tensor) -> Tensor:
    """Per image, the weighted sum of plane waves at its `angles`, under a Gaussian envelope."""
    across = torch.linspace(-0.5, 0.5, KERNEL_SIDE, device=angles.device)
    down = across[:, None]
    angles, weights = angles[..., None, None], weights[..., None, None]
    phase = 2 * math.pi * per_image(frequency, angles) * (across * angles.cos() + down * angles.sin())
    waves = (weights * phase.cos()).sum(1)
    return waves * torch.exp(-(across**2 + down**2) / (2 * per_image(sigma + 0.001, waves) ** 2))


def evenly_oriented_kernels(count: Tensor, sigma: Tensor, frequency: Tensor, theta: Tensor) -> Tensor:
    turns = torch.arange(MOST_ORIENTATIONS, device=count.device) / count[:, None]
    return gabor_kernels(theta[:, None] + math.pi * turns, turns < 1, frequency, sigma)


class Impulses(Box):
    """The box of impulses, with steps that suit the pattern which they draw.

    The pattern is the sign of the filtered impulses. Plain steps mostly feed the kernel's strongest frequencies and
    pixels that are far from flipping, and so take hundreds of passes through the model. These undo the kernel's gain
    within its band, and take several rounds on each gradient, since a round costs little beside a pass.
    """

    momentum = 0.7

    def __init__(self, eps: Tensor, context: Context) -> None:
        super().__init__(context["mask"].shape[1:], eps, -context["mask"], context["mask"])
        self._spectrum, self._inverse = context["spectrum"], context["inverse"]

    def ascend(self, latent: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """`gradient` is that of `search_render`: what each pixel of the pattern would gain by being brighter."""
        for share in ROUNDS:
            _, distance = _centred(correlate(latent, self._spectrum, KERNEL_SIDE))
            # Only the pixels that a step of this size can flip have a say in it.
            wanted = gradient / distance.add_(LEAST_REACH + REACH * share * size).square_()
            move = unit_length(self.high * correlate(wanted, self._inverse, KERNEL_SIDE))
            latent = unit_length(latent) + STRIDE * share * size * move
        # The pattern does not depend on the latent's scale, so shrinking loses nothing, where clipping would.
        return latent / largest(latent.abs()).clamp_(min=TINY)


@dataclass(frozen=True)
class Gabor(ScaledDistortion):
    band: bool = True
    """Pass only the kernel's band. The whole kernel is the published one, but a latent can undo it."""

    version = 2
    white = 255

    def __post_init__(self) -> None:
        require(isinstance(self.band, bool), f"band={self.band!r} must be true or false")

    def context(self, images: Tensor, draws: Draws) -> Context:
        kernels = evenly_oriented_kernels(
            count=draws.integers(low=1, high=MOST_ORIENTATIONS),
            sigma=draws.uniform(low=0.1, high=0.4),
            frequency=draws.uniform(low=3, high=5.75),
            theta=draws.uniform(high=math.pi),
        )
        spectrum = kernel_spectrum(kernels, images.shape)
        gains = spectrum.abs()
        least = LEAST_GAIN * largest(gains)
        spectrum = spectrum * (gains >= least) if self.band else spectrum
        return {
            "mask": draws.coins(*images.shape[2:], probability=13 / 14).float(),
            "spectrum": spectrum,
            "inverse": spectrum.conj() / gains.clamp(min=least).square(),
        }

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return Impulses(eps, context)

    def start(self, feasible: FeasibleSet, draws: Draws) -> Tensor:
        return 0.01 * feasible.sample(draws)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        """The pattern is almost binary and its true gradient is useless, so all that shapes it counts as constant."""
        softened = SOFTENED in context
        noise = correlate(latent.detach() if softened else latent, context["spectrum"], KERNEL_SIDE)
        centred, distance = _centred(noise.detach())
        gain = 1.001 / distance.add_(0.001)
        pattern = centred.mul_(gain)
        pattern -= pattern.amin((1, 2), keepdim=True)
        scale = per_image(eps / 255, noise) / largest(pattern).clamp_(min=1e-12)
        carrier, slope = (latent, per_image(eps / 255, noise)) if softened else (noise, gain.mul_(scale))
        return clip(images + torch.addcmul(pattern.mul_(scale), carrier - carrier.detach(), slope)[:, None])

    def search_render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        """Its gradient is the pattern's own, which `Impulses.ascend` takes through the kernel."""
        return self.render(images, latent, eps, context | {SOFTENED: eps})


def _centred(noise: Tensor) -> tuple[Tensor, Tensor]:
    """The noise without its mean, and each pixel's distance from flipping, as a share of the largest."""
    centred = noise - noise.mean((1, 2), keepdim=True)
    distance = centred.abs()
    return centred, distance.div_(largest(distance).clamp_(min=TINY))
