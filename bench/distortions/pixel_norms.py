"""linf, l2 and l1: the latent is added to the pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.sets import FeasibleSet, ball

SMALLEST_AT_32_PX = {"linf": 0.5, "l2": 4, "l1": 25}


@dataclass(frozen=True)
class PixelNorm(Distortion):
    """ε is the norm of the change, with pixel values from 0 to 255."""

    norm: str = "linf"
    allow_tiny: bool = False

    white = 255

    def __post_init__(self) -> None:
        ball(self.norm)

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return ball(self.norm)(images.shape[1:], eps / 255, -images, 1 - images)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        # A feasible sum is in [0, 1] already: rounding cannot carry x + (1 − x) past 1.
        return images + latent

    def unbounded_size(self, images: Tensor) -> float:
        return 255 * images[0].numel() ** (1 / ball(self.norm).order)

    def smallest_usual_size(self, shape: Sequence[int]) -> float:
        growth = (shape[-2] * shape[-1] / 32**2) ** (1 / ball(self.norm).order)
        return 0.0 if self.allow_tiny else SMALLEST_AT_32_PX[self.norm] * growth
