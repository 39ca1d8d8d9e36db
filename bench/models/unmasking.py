"""Other views of a model, in which a gradient that it hides comes to light. They guide attacks, and score nothing.

A defence hides its gradient before its network (by transforming the input), inside it (by rounding or cutting the
graph), or behind it (by reshaping the logits). Each is undone by intercepting the model's calls to PyTorch.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from bench.models.comparisons import replay_trace
from bench.models.tracing import record_trace

Network = Callable[[Tensor], Tensor]

ROUNDING = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn"}
CASTS = {"to", "type", "byte", "short", "int", "long", "_to_copy"}
FLAT_NODES = {f"{name.title()}Backward0" for name in ROUNDING}
FIRST_LAYERS = {"conv2d", "convolution", "linear", "matmul", "mm", "interpolate", "pad", "unfold"}
LEAST_LIKENESS = 0.5
"""The correlation with the image, above which a layer's input is taken for a processed copy of it."""


class View(NamedTuple):
    straight_through: bool = False
    """Rounding, integer casts, `detach` and `no_grad` count as the identity when differentiating."""
    inputs: str = ""
    """What is done before the first layer counts as the `identity` for the gradient (BPDA, Athalye et al. 2018), or
    is skipped by a `bypass`.
    """
    inner_logits: str = ""
    """The mean of the networks' own logits, from before anything reshapes them. Where a network is given several
    copies of each image, they are `tiled` or `interleaved`.
    """
    comparison_width: float = 0.0
    """If positive, a comparison has the derivative of a sigmoid, whose scale is this fraction of its input's spread."""
    median: bool = False
    """With `inner_logits`, the median of the networks' log-probabilities, which follows the majority of a vote."""

    @property
    def names(self) -> list[str]:
        wanted = self.straight_through, self.inputs == "identity", self.inputs == "bypass", self.inner_logits
        names = "straight-through", "identity-gradient", "bypass", "inner-logits"
        enabled = [name for name, is_on in zip(names, wanted, strict=True) if is_on]
        return enabled + ["smooth-comparisons"] * bool(self.comparison_width) + ["median"] * self.median

    def logits(self, model: Network, images: Tensor, classes: int) -> Tensor:
        if not any(self):
            return model(images)
        if self.comparison_width:
            trace = record_trace(model, images.detach() if self.inputs else images)[0]
            model = partial(replay_trace, trace, self.comparison_width)
        with _Interception(self, images, classes) as seen, torch.jit.optimized_execution(False):
            # Cut off from the graph, the model can do what it likes with its input, in NumPy or anywhere.
            output = model(images.detach() if self.inputs else images)
        if self.inner_logits and seen.logits:
            copies = torch.cat([self._copies(each, len(images)) for each in seen.logits]).float()
            has_majority = self.median and len(copies) > 2
            output = copies.log_softmax(2).sort(0).values[len(copies) // 2] if has_majority else copies.mean(0)
        if self.straight_through:
            _open_flat_nodes(output, images)
        return output

    def _copies(self, logits: Tensor, count: int) -> Tensor:
        if self.inner_logits == "tiled":
            return logits.reshape(-1, count, logits.shape[-1])
        return logits.reshape(count, -1, logits.shape[-1]).transpose(0, 1)


PLAIN, MOST_OPEN = View(), View(True, "bypass", "tiled")
ALL_VIEWS = sorted(
    (View(*each) for each in product((False, True), ("", "identity", "bypass"), ("", "tiled", "interleaved"))),
    key=lambda view: len(view.names),
)


class _Interception(TorchFunctionMode):
    def __init__(self, view: View, images: Tensor, classes: int) -> None:
        super().__init__()
        self._view, self._images, self._classes = view, images, classes
        self.logits: list[Tensor] = []
        self._behind_logits: dict[int, Tensor] = {}

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs, name = kwargs or {}, _name(func)
        source = args[0] if args else None
        if self._view.inputs and name in FIRST_LAYERS and isinstance(source, Tensor):
            with torch.inference_mode(False), torch.enable_grad():
                args = self._joined_to_the_images(source), *args[1:]
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        in_graph = any(each.grad_fn or each is self._images for each in given)
        if in_graph and (self._view.straight_through or self._view.inputs) and name != "__get__":
            with torch.inference_mode(False), torch.enable_grad():
                result = self._called(name, func, args, kwargs)
        else:
            result = self._called(name, func, args, kwargs)
        if self._view.inner_logits:
            self._note_logits(given, result)
        return result

    def _called(self, name: str, func: Callable, args: tuple, kwargs: dict) -> Any:
        source = args[0] if args else None
        if not (self._view.straight_through and isinstance(source, Tensor) and source.grad_fn):
            return func(*args, **kwargs)
        if name == "detach" or func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return source
        if name in ("numpy", "__array__"):
            return func(source.detach(), *args[1:], **kwargs)
        divides = name in ("floordiv", "ifloordiv", "floor_divide") or kwargs.get("rounding_mode")
        if not (divides or name in ROUNDING | CASTS):
            return func(*args, **kwargs)
        scratch = source.detach().clone()
        result = func(scratch, *args[1:], **kwargs)
        if name in CASTS and (
            not isinstance(result, Tensor) or result.is_floating_point() or result.dtype == torch.bool
        ):
            return func(*args, **kwargs)
        smooth = source / args[1] if divides else source
        opened = result.detach().to(source) + (smooth - smooth.detach())
        return source.copy_(opened) if result is scratch else opened

    def _joined_to_the_images(self, given: Tensor) -> Tensor:
        """Each channel is fitted as a scale and a shift of the image's, which is what normalisation does."""
        images = self._images
        if given.shape[1:] not in (images.shape[1:], (images[0].numel(),)) or len(given) % len(images):
            return given
        if not given.is_floating_point():
            return given
        copies, planes = len(given) // len(images), given.detach().float().reshape(-1, *images.shape[1:])
        interleaved = self._view.inner_logits == "interleaved"
        images = images.repeat_interleave(copies, 0) if interleaved else images.repeat(copies, 1, 1, 1)
        own, other = (each - each.mean((2, 3), keepdim=True) for each in (images.detach(), planes))
        together, own_spread, other_spread = (
            (a * b).sum((2, 3), keepdim=True) for a, b in ((own, other), (own, own), (other, other))
        )
        alike = together.square() > LEAST_LIKENESS**2 * own_spread * other_spread
        slope = torch.where(alike, together / own_spread, 0)
        change = slope * (images - images.detach())
        if self._view.inputs == "bypass":
            change = change + alike * (slope * own - other)
        return given + change.reshape(given.shape).to(given.dtype)

    def _note_logits(self, given: list[Tensor], result: Any) -> None:
        """Logits are the first tensors on their path that have a value for each image and class."""
        is_behind = any(id(each) in self._behind_logits for each in given)
        for tensor in tree_leaves(result):
            if not isinstance(tensor, Tensor):
                continue
            fits = tensor.ndim in (2, 3) and tensor.shape[-1] == self._classes and tensor.is_floating_point()
            fits = fits and tensor.numel() % (len(self._images) * self._classes) == 0
            if fits and not is_behind and tensor.grad_fn and any(_is_data(each, self._images) for each in given):
                with torch.inference_mode(False), torch.enable_grad():
                    self.logits.append(tensor.clone())
            elif not is_behind:
                continue
            # Kept, so that no other tensor gets its id.
            self._behind_logits[id(tensor)] = tensor


def _is_data(tensor: Tensor, images: Tensor) -> bool:
    """As opposed to a weight, whose transpose may have the very shape of logits."""
    return tensor is images or not (tensor.is_leaf or isinstance(tensor._base, torch.nn.Parameter))


def _name(func: Callable) -> str:
    """The same for a function, a method, an operator and their in-place and exported forms."""
    name = getattr(func, "__name__", "").partition(".")[0]
    return name if name in ("__get__", "__array__", "_to_copy") else name.strip("_")


def _open_flat_nodes(output: Tensor, images: Tensor) -> None:
    """TorchScript's calls cannot be intercepted, but its rounding can be found in the graph."""
    seen, waiting = {images.grad_fn, None}, [output.grad_fn]
    while waiting:
        if (node := waiting.pop()) in seen or node is None:
            continue
        seen.add(node)
        waiting += [each for each, _ in node.next_functions]
        if node.name() in FLAT_NODES:
            node.register_hook(lambda _, incoming: incoming)
