"""fog: the latent holds the displacements of a fractal, whose height is the fog's thickness."""

from torch import Tensor

from bench.distortions.base import Context, ScaledDistortion
from bench.distortions.filters import clip
from bench.distortions.fractal import fractal
from bench.distortions.sets import Box, FeasibleSet, per_image
from bench.draws import Draws

FLOOR = 1e-12


class Fog(ScaledDistortion):
    version = 2
    white = 255

    height_range = (-135.0, 135.0)
    """The heights of clear air and of the thickest fog. The reference takes them from its batch, and for 32 images
    finds about these. Taken from the image's own fractal, they would stretch its finest levels into any pattern.
    """

    def context(self, images: Tensor, draws: Draws) -> Context:
        return {"brightest": images.amax((2, 3), keepdim=True)}

    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet:
        return Box((fractal_side(images) ** 2 - 1,), eps, 0.0, 1.0)

    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        side, (height, width), (clear, thickest) = fractal_side(images), images.shape[2:], self.height_range
        top, left = (side - height) // 2, (side - width) // 2
        heights = fractal(latent, side)[:, None, top : top + height, left : left + width]
        thickness, strength = clip((heights - clear) / (thickest - clear)), per_image(eps / 255, images)
        return clip((images + strength * thickness) * (context["brightest"] + strength).clamp(min=FLOOR).reciprocal())


def fractal_side(images: Tensor) -> int:
    return 1 << max(images.shape[2:]).bit_length()
