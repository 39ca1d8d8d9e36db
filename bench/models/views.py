"""Finds which views of a model show an attack something that the others do not."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.draws import Draws
from bench.errors import UsageError, located
from bench.models.comparisons import detect_comparisons
from bench.models.outputs import MASKED, without_masks
from bench.models.randomness import generators_restored, seed_generators
from bench.models.unmasking import ALL_VIEWS, MOST_OPEN, PLAIN, Network, View

MOST_VIEWS = 5
MAX_COMPARISON_VIEWS = 4
"""In addition to `MOST_VIEWS`."""
COMPARISON_WIDTHS = (0.02, 0.15)
"""The values of `View.comparison_width`. The narrow one suits a small ε, which flips only the nearest comparisons."""
SAME_COSINE = 0.99
"""Two views are one if their gradients agree so well, and their logits too."""


class Response(NamedTuple):
    logit_gaps: Tensor
    """Each logit minus the image's largest."""
    gradient: Tensor
    """Of the margin of the class that the model itself predicts."""


class Prober:
    def __init__(self, model: Network, images: Tensor) -> None:
        # Off the grid of grey levels, on which rounding would change nothing.
        self.model, self._images = model, dithered(images, 2)
        self._has_comparisons, output = detect_comparisons(model, self._images)
        self.has_opaque_comparisons = False
        """Set by `distinct_views` if the logits depend on a comparison that no view can differentiate."""
        self.passes = len(images) / 2
        """Those that finding the views has taken."""
        self._classes, self._predictions = output.shape[1], output.argmax(1)
        self._probabilities = bool((output >= 0).all() and (output.sum(1) - 1).abs().max() < 1e-4)
        self._has_masks = bool((output < MASKED).any())
        first, second = output.topk(2).indices.unbind(1)
        self._margin = (F.one_hot(first, self._classes) - F.one_hot(second, self._classes)).to(output)

    def logits(self, view: View, model: Network, images: Tensor) -> Tensor:
        def as_logits(given: Tensor) -> Tensor:
            output = model(given)
            return output.clamp(min=torch.finfo(output.dtype).tiny).log() if self._probabilities else output

        if images.requires_grad or not any(view):
            return without_masks(view.logits(as_logits, images, self._classes))
        # A view finds its way by the graph.
        with torch.enable_grad():
            return self.logits(view, model, images.detach().requires_grad_()).detach()

    def response(self, view: View, model: Network, images: Tensor) -> Response:
        with torch.enable_grad(), generators_restored():
            seed_generators(0)
            logits = self.logits(view, model, images := images.clone().requires_grad_())
            gradient = torch.zeros_like(images)
            if logits.requires_grad:
                (gradient,) = torch.autograd.grad(logits, images, self._margin, materialize_grads=True)
        return Response(logits.detach() - logits.detach().amax(1, keepdim=True), gradient.flatten(1))

    def distinct_views(self) -> list[View]:
        """The one for all attacks first. For an ordinary model it is the plain one, and there is no other."""
        plain, most_open = self._tried(PLAIN), self._tried(MOST_OPEN)
        if isinstance(plain, Response) and isinstance(most_open, Response) and _alike(plain, most_open):
            views = {MOST_OPEN._replace(straight_through=False, inputs="") if self._probabilities else PLAIN: plain}
        else:
            usable = self._filter_usable({view: plain if view == PLAIN else self._tried(view) for view in ALL_VIEWS})
            views = self._select_distinct(usable, {}, MOST_VIEWS)
            if PLAIN not in usable and (mean_view := next((view for view in views if view.inner_logits), None)):
                median_view = mean_view._replace(median=True)
                views |= self._select_distinct(self._filter_usable({median_view: self._tried(median_view)}), views, 1)
        if self._has_comparisons:
            views |= self._find_comparison_views(views)
        if not views and isinstance(plain, Exception):
            raise UsageError(
                f"the model cannot be differentiated: {located(plain)}; give that step a backward pass, such as the "
                "identity's by x + (step(x.detach()) - x).detach()"
            ) from plain
        return sorted(views, key=lambda view: self._rank(view, views[view])) or [PLAIN]

    def _find_comparison_views(self, selected: dict[View, Response]) -> dict[View, Response]:
        candidates = [
            view._replace(comparison_width=width)
            for view in ALL_VIEWS
            for width in COMPARISON_WIDTHS
            if view.straight_through
        ]
        usable = self._filter_usable({view: self._tried(view) for view in candidates})
        self.has_opaque_comparisons = not usable
        return self._select_distinct(usable, selected, MAX_COMPARISON_VIEWS)

    def _filter_usable(self, results: dict[View, Response | Exception]) -> dict[View, Response]:
        return {
            view: result
            for view, result in results.items()
            if isinstance(result, Response) and self._is_usable(view, result)
        }

    def _select_distinct(
        self, candidates: dict[View, Response], selected: dict[View, Response], max_count: int
    ) -> dict[View, Response]:
        """The best `max_count` of the `candidates` that differ from each other and from the `selected` views."""
        distinct: dict[View, Response] = {}
        for view, response in sorted(candidates.items(), key=lambda item: self._rank(*item)):
            if len(distinct) < max_count and not any(
                _alike(response, other) for other in (selected | distinct).values()
            ):
                distinct[view] = response
        return distinct

    def _tried(self, view: View) -> Response | Exception:
        self.passes += len(self._images)
        try:
            return self.response(view, self.model, self._images)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            return error

    def _is_usable(self, view: View, response: Response) -> bool:
        """The model's own gradient is used even if it is NaN: such an attack has failed, and must be seen to."""
        if view == PLAIN and not (self._probabilities or self._has_masks):
            return bool(response.gradient.any())
        agreeing = (response.logit_gaps.argmax(1) == self._predictions).float().mean()
        return bool(response.gradient.any() & response.gradient.isfinite().all() & (agreeing >= 0.5))

    def _rank(self, view: View, response: Response) -> tuple:
        images_without_gradient = int((~response.gradient.any(1)).sum())
        return images_without_gradient, self._probabilities and not view.inner_logits


def dithered(images: Tensor, grey_levels: float, seed: int = 0) -> Tensor:
    draws = Draws.seeded(seed, torch.arange(len(images), device=images.device))
    return (images + draws.uniform(*images.shape[1:], low=-grey_levels, high=grey_levels) / 255).clamp_(0, 1)


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """Per image, however small the values."""
    first, second = (each / each.abs().amax(1, keepdim=True).clamp_(min=1e-38) for each in (first, second))
    return F.cosine_similarity(first, second)


def mean_cosine(gradient: Tensor, wanted: Tensor) -> Tensor:
    return cosines(gradient, wanted).masked_fill_(~wanted.any(1), 1).mean()


def _alike(first: Response, second: Response) -> bool:
    return bool((torch.stack([cosines(*pair).mean() for pair in zip(first, second, strict=True)]) > SAME_COSINE).all())
