"""The model as an attack sees it: as fast as possible, with logits and a gradient. It never decides a result."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bench.devices.fast_path import FOLDED, GRAPHS, HALF, FastPath, Unfaithful, cause_of
from bench.devices.loops import Tally
from bench.devices.precision import full_float32
from bench.models.folding import FrozenCopy
from bench.models.outputs import logits_of
from bench.models.unmasking import Network
from bench.models.views import Prober, dithered, mean_cosine
from bench.resolution import is_small


class Tolerance(NamedTuple):
    logits: float
    """The largest error in the gap between two logits, as a share of the largest gap."""
    cosine: float
    """The least between the two gradients, for the average image."""


FLOAT_TOLERANCE, HALF_TOLERANCE = Tolerance(1e-3, 0.99), Tolerance(0.1, 0.9)
LEAST_COSINE = 0.7
DRAWS = 4
"""The samples of a random model that each step averages (expectation over transformation)."""
TEMPERATURE = 0.5
"""Of the mean over draws, as a share of the logits' spread."""


def probe_size(shape: Sequence[int]) -> int:
    """How many real images to try the shortcuts on."""
    return 8 if is_small(shape) else 4


class Surrogate:
    """Call it on images. `model` must be in evaluation mode now; it may be trained afterwards, with `refresh`.

    A shortcut is kept only if it gives the plain model's logits and gradients on the `probe` images.
    """

    def __init__(self, model: Network, probe: Tensor, fast: FastPath, batch_size: int, is_random: bool = False) -> None:
        self.tally = Tally()
        self.noise = 0.0
        """How far its rounding may move the gap between two logits."""
        self.exact = self
        """The surrogate that computes in float32."""
        self.others: list[Surrogate] = []
        """Other views of a model that may hide its gradient. For an ordinary model there are none."""
        self.draws = DRAWS if is_random else 1
        """Its logits are those of the mean prediction over so many."""
        self._fast, self._batch_size, self._probe = fast, batch_size, probe
        self._temperature = 1.0
        self._copy: FrozenCopy | None = None
        # A model may write to its input, which autograd and the caller's images must not feel.
        plain = self._forward = lambda images: logits_of(model(images.clone())).to(images)
        with full_float32():
            self._prober = Prober(plain, probe)
            self._view, *others = self._prober.distinct_views()
            self.tally.passes = self._prober.passes
            self.has_opaque_comparisons = self._prober.has_opaque_comparisons
            for name in (name for view in (self._view, *others) for name in view.names):
                fast.use(name)
            self.others = [self._changed(_view=view) for view in others]
            if is_random:
                fast.use("mean-over-draws")
                for each in (self, *self.others):
                    spread = self._prober.response(each._view, plain, probe).logit_gaps.std(1).mean()
                    each._temperature = max(TEMPERATURE * float(spread), 1e-30)
                if fast.graphs:
                    fast.drop(GRAPHS, "the model is random")
                return
            self._expected = self._prober.response(self._view, plain, probe)
            if not self._expected.gradient.any():
                return  # It gets no shortcut, and the checks flag it.
            fold = isinstance(model, nn.Module) and self._try_shortcut(FOLDED, partial(FrozenCopy, model, True, False))
            exact = self._changed(others=self.others)
            if fast.half and isinstance(model, nn.Module):
                self._try_shortcut(HALF, partial(FrozenCopy, model, fold, True))
            elif fast.half and probe.is_cuda:
                self._try_shortcut(HALF, lambda: partial(_autocast, plain))
            if HALF in fast.used:
                self.exact = exact

    def _changed(self, **members: object) -> "Surrogate":
        other = copy.copy(self)
        vars(other).update({"exact": other, "others": []} | members)
        return other

    def through(self, change: Callable[[Network, Tensor], Tensor]) -> "Surrogate":
        """A surrogate that gives `change(this one, images)`, in float32."""
        return self.exact._changed(_counted=partial(change, self.exact._counted))

    def _try_shortcut(self, name: str, build: Callable[[], Network]) -> bool:
        # Users' models fail to copy, trace or cast in many ways, and all of them only cost the shortcut.
        try:
            candidate = build()
            error = self._error(candidate, HALF_TOLERANCE if name == HALF else FLOAT_TOLERANCE)
        except torch.OutOfMemoryError:
            raise
        except Exception as failure:
            self._fast.drop(name, cause_of(failure))
            return False
        self._forward, self._copy = candidate, candidate if isinstance(candidate, FrozenCopy) else None
        self.noise = error if name == HALF else 0.0
        self._fast.use(name)
        return True

    def _error(self, candidate: Network, tolerance: Tolerance) -> float:
        expected, wanted = self._expected
        found, gradient = self._prober.response(self._view, candidate, self._probe)
        figures = [(found - expected).abs().max(), -expected.min(), mean_cosine(gradient, wanted)]
        error, spread, cosine = torch.stack(figures).tolist()
        if not error <= tolerance.logits * spread:
            raise Unfaithful(f"it moved the logits by {error:.3g}, where they span {spread:.3g}")
        if not (cosine >= tolerance.cosine or cosine >= self._cosine_under_noise() or not wanted.isfinite().all()):
            raise Unfaithful(f"its gradient has a cosine of only {cosine:.2f} with the model's own")
        return error

    def _cosine_under_noise(self) -> float:
        """A deep network's gradient turns even as pixels move within their grey level. Rounding may do as much."""
        moved = self._prober.response(self._view, self._prober.model, dithered(self._probe, 0.5))
        return max(LEAST_COSINE, float(mean_cosine(moved.gradient, self._expected.gradient)))

    def refresh(self) -> None:
        if self._copy:
            self._copy.refresh()

    def as_given(self, images: Tensor) -> Tensor:
        """The model's own output. Even `backward` takes no gradient of its weights."""
        self.tally.passes += len(images) * (1.0 if images.requires_grad else 0.5)
        if images.requires_grad and torch.is_grad_enabled():
            return _ImagesOnly.apply(self._prober.model, images)
        with torch.no_grad():
            return self._prober.model(images)

    def _counted(self, images: Tensor) -> Tensor:
        tracing_passes = 0.5 if self._view.comparison_width else 0.0
        self.tally.passes += self.draws * len(images) * ((1.0 if images.requires_grad else 0.5) + tracing_passes)
        if self.draws == 1:
            return self._prober.logits(self._view, self._forward, images)
        drawn = torch.stack([self._prober.logits(self._view, self._forward, images) for _ in range(self.draws)])
        # Softened, since a confident draw's probabilities have no gradient. A draw that is wrong already counts less.
        return (drawn / self._temperature).log_softmax(2).logsumexp(0)

    def __call__(self, images: Tensor) -> Tensor:
        return self._fast.on_padded(self._counted, images, self._batch_size)


class _ImagesOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, model: Network, images: Tensor) -> Tensor:
        with torch.enable_grad():
            ctx.images = images.detach().requires_grad_()
            ctx.output = model(ctx.images)
        return ctx.output.detach()

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[None, Tensor]:
        if not ctx.output.requires_grad:
            return None, torch.zeros_like(ctx.images)
        return None, torch.autograd.grad(ctx.output, ctx.images, slope, retain_graph=True, materialize_grads=True)[0]


def _autocast(function: Network, images: Tensor) -> Tensor:
    with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False):
        return function(images).float()
