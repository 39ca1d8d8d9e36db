"""A batch of images under one distortion, each at its own size."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node

from bench.distortions.base import Context, Distortion
from bench.distortions.sets import FeasibleSet
from bench.draws import Draws


@dataclass(frozen=True)
class Threat:
    distortion: Distortion
    images: Tensor
    eps: Tensor
    context: Context
    by_definition: bool = False
    """Use the render itself, as verdicts and the published attacks do, and not the search's surrogate."""

    @classmethod
    def draw(cls, distortion: Distortion, images: Tensor, eps: Tensor, draws: Draws) -> Threat:
        return cls(distortion, images, eps, distortion.context(images, draws.fork("context")))

    @cached_property
    def feasible(self) -> FeasibleSet:
        return self.distortion.feasible_set(self.images, self.eps, self.context)

    def select(self, indices: Tensor, eps: Tensor) -> Threat:
        context = {name: values.index_select(0, indices) for name, values in self.context.items()}
        return Threat(self.distortion, self.images.index_select(0, indices), eps, context, self.by_definition)

    def defined(self) -> Threat:
        return replace(self, by_definition=True)

    def redrawn(self, draws: Draws, label: str | int | Tensor, below: int = 0) -> Threat:
        """The threat with a fresh draw of whatever its render redraws. Most distortions redraw nothing.

        A tensor gives each image a number of its own as its label, each less than `below`.
        """
        if not self.distortion.random_render:
            return self
        if isinstance(label, Tensor):
            draws = draws.fork_among(tuple(f"redraw {number}" for number in range(below)), label)
        else:
            draws = draws.fork(f"redraw {label}")
        return replace(self, context=self.context | self.distortion.redraw(self.images, draws))

    def is_nested(self, smaller: Tensor, draws: Draws) -> bool:
        """Whether a latent of the smaller size is feasible here too, and gives the same image."""
        latent = (small := replace(self, eps=smaller).redrawn(draws, 0)).start(draws)
        same = torch.allclose(small.render(latent), self.redrawn(draws, 0).render(latent), atol=1e-5)
        return same and bool(self.feasible.contains(latent).all())

    def start(self, draws: Draws) -> Tensor:
        return self.feasible.project(self.distortion.start(self.feasible, draws))

    def render(self, latent: Tensor) -> Tensor:
        render = self.distortion.render if self.by_definition else self.distortion.search_render
        return render(self.images, latent, self.eps, self.context)

    def departs_from(self, rendered: Tensor, latent: Tensor) -> Tensor:
        """Per image, whether `search_render` differs by more than rounding from what `render` gave."""
        guided = self.distortion.search_render(self.images, latent, self.eps, self.context)
        error, change = ((each - rendered).abs().flatten(1).mean(1) for each in (guided, self.images))
        return ~(error <= 2e-6 + 2e-3 * change) & change.isfinite()


register_pytree_node(
    Threat,
    lambda threat: ([threat.images, threat.eps, threat.context], (threat.distortion, threat.by_definition)),
    lambda tensors, fixed: Threat(fixed[0], *tensors, by_definition=fixed[1]),  # type: ignore[misc]
)
