"""What a distortion must supply."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from bench.distortions.sets import FeasibleSet
from bench.draws import Draws
from bench.errors import UsageError, require

Context = dict[str, Tensor]
SOFTENED = "softened"
"""A key of the context, with which a `search_render` asks `render` itself for the more useful gradient. A subclass that
builds on that render then keeps the gradient, and the two still give the same images.
"""


class Distortion(ABC):
    """A differentiable render of a latent, and the set in which an attacker may choose that latent.

    `images` are N×C×H×W in [0, 1] and `eps` holds one size per image. Every tensor that goes in or out, those of the
    context too, has the image as its first axis, and an image's values never depend on the rest of its batch.
    """

    version = 1
    """Raise it when the distortion's behaviour changes, so that stored results are not reused."""

    nested = True
    """Whether all that can be reached at one ε can be reached at a larger one. If not, every rung is attacked."""

    rugged = False
    """Whether the loss is so uneven in the latent that a few long runs of small steps beat many short ones."""

    random_render = False
    """Whether `redraw` replaces part of the context for every render."""

    search: Any = None
    """A `bench.Attack`, or the import path of its class, for a set on which gradient steps alone are too weak.

    It takes the standard search's place, and is part of the distortion: raise `version` when it changes.
    """

    white: int | None = None
    """If ε is an amount of brightness, the value of a white pixel: 255 or 1. Users can then write 8/255."""

    asked_for: tuple[str, dict[str, Any]] | None = None
    """The name and settings given to `bench.distortion`, if that made it. A protocol may choose the others."""

    @abstractmethod
    def feasible_set(self, images: Tensor, eps: Tensor, context: Context) -> FeasibleSet: ...

    @abstractmethod
    def render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        """The distorted images, in [0, 1]."""

    def search_render(self, images: Tensor, latent: Tensor, eps: Tensor, context: Context) -> Tensor:
        """The same images as `render`, with a more useful gradient if there is one. Published protocols avoid it.

        Every job holds it to `render`, and does without it if the two disagree.
        """
        return self.render(images, latent, eps, context)

    @property
    def has_search_render(self) -> bool:
        return getattr(self.search_render, "__func__", None) is not Distortion.search_render

    def context(self, images: Tensor, draws: Draws) -> Context:
        """What is drawn or computed once per image and is not optimised."""
        return {}

    def redraw(self, images: Tensor, draws: Draws) -> Context:
        """The entries of the context that are drawn anew for every render, if `random_render` is set."""
        return {}

    def start(self, feasible: FeasibleSet, draws: Draws) -> Tensor:
        """A random latent to start from. It is projected afterwards."""
        return feasible.sample(draws)

    def unbounded_size(self, images: Tensor) -> float | None:
        """An ε at which any image can be reached, if there is one."""
        return None

    def smallest_usual_size(self, shape: Sequence[int]) -> float:
        """For images of C×H×W. Below it, a size was surely meant for pixels from 0 to 1."""
        return 0.0

    def check_size(self, eps: float) -> None:  # noqa: B027
        """Raise `ValueError` for a size that is almost surely a mistake."""


class ScaledDistortion(Distortion):
    """A distortion whose ε scales the rendering, while the latent's set stays the same."""

    nested = False


def refuse_removed_hooks(distortion: Distortion) -> None:
    for hook in ("search_form", "relaxation"):
        require(not hasattr(distortion, hook), f"{type(distortion).__name__} defines {hook}, {_REMOVED}")


def __getattr__(name: str) -> None:
    if name == "Relaxation":
        raise UsageError(f"a distortion uses Relaxation, {_REMOVED}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


_REMOVED = "which crossthreat no longer has; delete it, or make it an attack of its own, as CHANGELOG.md shows"
