"""l0 and patch: a few pixels anywhere, or one square of them, take any colour."""

from torch import Tensor

from bench.distortions.base import Context, Distortion
from bench.distortions.repainted_sets import L0Ball, Squares
from bench.distortions.sets import FeasibleSet


class _Repainting(Distortion):
    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        return images + latent

    def check_size(self, eps: float) -> None:
        if eps != int(eps):
            raise ValueError(f"ε={eps:g} counts pixels, and so must be a whole number")


class L0(_Repainting):
    """ε is how many pixels change, each in all its channels."""

    search = "bench.attacks.own.pixels.PixelSwaps"

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return L0Ball(images, eps)

    def unbounded_size(self, images: Tensor) -> float:
        return images.shape[2] * images.shape[3]


class Patch(_Repainting):
    """ε is the side of the square, in pixels."""

    search = "bench.attacks.own.patch.PatchPlaces"

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return Squares(images, eps)

    def unbounded_size(self, images: Tensor) -> float:
        return max(images.shape[2:])
