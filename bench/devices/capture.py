"""A function that runs as a graph if that gives the same results, and otherwise as it is."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.devices import cuda_graphs, rehearsal
from bench.devices.fast_path import GRAPHS, FastPath, Unfaithful, cause_of

CHECKED_INPUTS = {2, 32, 512, 8192}
"""A replay is compared with a plain run at first, and again on these inputs: a frozen Python value shows only later."""
TOLERANCE = 0.1
"""Of the change that a plain run makes. Some kernels sum in any order, and a step's sign magnifies that."""

_fixed_shapes = ContextVar("fixed shapes", default=False)


def shapes_are_fixed() -> bool:
    """Whether the running code is meant for a graph, where no shape may depend on a value."""
    return _fixed_shapes.get()


@contextmanager
def fixed_shapes() -> Iterator[None]:
    token = _fixed_shapes.set(True)
    try:
        yield
    finally:
        _fixed_shapes.reset(token)


class Captured:
    """`function` works in place, on tensors that stay where they are. `written` has all that it changes, in groups.

    Each call has the effect of one run. The fallback is certain: whatever goes wrong with the graph, the tensors are
    put back and the function runs as it is, so only an error of its own is ever raised.
    """

    def __init__(
        self, function: Callable[[], None], written: list[list[Tensor]], fast: FastPath, pool: Any = None
    ) -> None:
        self._function, self._written, self._fast = function, written, fast
        self._device = written[0][0].device
        self._pool = pool or memory_pool(self._device)
        self._replay: Callable[[], None] | None = None
        self._inputs = 0

    def __call__(self, new_inputs: bool = True) -> None:
        self._inputs += new_inputs
        if not self._fast.captures:
            self._function()
        elif self._replay and not (new_inputs and self._inputs in CHECKED_INPUTS):
            self._replay()
        else:
            self._run_both_ways()

    def _run_both_ways(self) -> None:
        before = _Snapshot(self._written)
        try:
            expected = self._record(before) if self._replay is None else self._run_plainly()
            assert self._replay
            before.restore()
            self._replay()
            _require_same(before, expected, _Snapshot(self._written))
        except Exception as error:
            self._replay, cause = None, cause_of(error)
        else:
            self._fast.use(GRAPHS)
            return
        before.restore()
        self._function()
        self._fast.drop(GRAPHS, cause)

    def _with_fixed_shapes(self) -> None:
        with fixed_shapes():
            self._function()

    def _run_plainly(self) -> "_Snapshot":
        self._with_fixed_shapes()
        return _Snapshot(self._written)

    def _record(self, before: "_Snapshot") -> "_Snapshot":
        """Returns what a plain run gives, which is also the warm-up."""
        on_gpu = self._device.type == "cuda"
        with cuda_graphs.on_side_stream(self._device) if on_gpu else nullcontext():
            try:
                expected = self._warm_up(on_gpu)
            except RuntimeError:
                # A first run may send constants to the device, which later runs find there.
                before.restore()
                self._with_fixed_shapes()
                before.restore()
                expected = self._warm_up(on_gpu)
            record = partial(cuda_graphs.record, pool=self._pool) if on_gpu else rehearsal.record
            self._replay = record(self._with_fixed_shapes)
        return expected

    def _warm_up(self, on_gpu: bool) -> "_Snapshot":
        with cuda_graphs.refusing_to_wait() if on_gpu else nullcontext():
            return self._run_plainly()


def copy_together(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Each source into its target. Pairs of the same types go in one call, since only that is a single kernel."""
    alike = defaultdict(list)
    for target, source in pairs:
        alike[target.dtype, source.dtype].append((target, source))
    for group in alike.values():
        torch._foreach_copy_([target for target, _ in group], [source for _, source in group])


def memory_pool(device: torch.device) -> Any:
    """Graphs that never run at the same time, and keep nothing in it between runs, can share one."""
    return torch.cuda.graph_pool_handle() if device.type == "cuda" else None


class _Snapshot:
    """Tensors as one run of bytes, so that saving, restoring and comparing them is one operation each.

    It has the device's generator too, for dropout.
    """

    def __init__(self, groups: list[list[Tensor]]) -> None:
        self._groups = groups
        # The widest types first, so that each tensor's bytes stay aligned.
        self._tensors = sorted((each.detach() for group in groups for each in group), key=lambda each: -each.itemsize)
        self.bytes = torch.cat([each.reshape(-1).view(torch.uint8) for each in self._tensors])
        device = self.bytes.device
        self._generator = torch.cuda.default_generators[device.index] if self.bytes.is_cuda else torch.default_generator
        self._generator_state = self._generator.get_state()

    def _saved(self) -> list[Tensor]:
        parts = self.bytes.split([each.nbytes for each in self._tensors])
        return [part.view(each.dtype).view(each.shape) for part, each in zip(parts, self._tensors, strict=True)]

    def restore(self) -> None:
        copy_together(zip(self._tensors, self._saved(), strict=True))
        self._generator.set_state(self._generator_state)

    def values(self) -> list[Tensor]:
        """A vector for each group."""
        saved = {each.data_ptr(): part for each, part in zip(self._tensors, self._saved(), strict=True)}
        vectors = [
            torch.cat([saved[each.data_ptr()].flatten().real.float() for each in group]) for group in self._groups
        ]
        return [vector.nan_to_num_(0.0, 0.0, 0.0) for vector in vectors]


def _require_same(before: _Snapshot, expected: _Snapshot, found: _Snapshot) -> None:
    if torch.equal(expected.bytes, found.bytes):
        return
    for start, plain, replayed in zip(before.values(), expected.values(), found.values(), strict=True):
        if not (replayed - plain).norm() <= TOLERANCE * (plain - start).norm() + 1e-6 * plain.norm():
            raise Unfaithful(
                "a replay gave other results than a plain run; does the model or the distortion use a Python value "
                "that changes between calls?"
            )
