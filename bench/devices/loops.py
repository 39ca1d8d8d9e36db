"""Steps on a batch, written once and run either as they are or as graphs.

A *state* is any nest of tuples and dicts of tensors, each with the image as its first axis.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_map, tree_unflatten

from bench.devices.capture import Captured, copy_together, memory_pool, shapes_are_fixed
from bench.devices.fast_path import FastPath

MOST_KINDS = 8


def taken[State](state: State, places: Tensor) -> State:
    return tree_map(lambda values: values.index_select(0, places), state)


def joined[State](states: list[State]) -> State:
    return states[0] if len(states) == 1 else tree_map(lambda *values: torch.cat(values), *states)


def only_where[State](chosen: Tensor, function: Callable[[Any], State], given: Any, otherwise: State) -> State:
    """`function(given)` for the chosen images. A graph computes it for all, and anything else for those alone."""
    if shapes_are_fixed():
        return tree_map(
            lambda new, old: torch.where(chosen.view(-1, *[1] * (old.ndim - 1)), new, old), function(given), otherwise
        )
    places = chosen.nonzero().flatten()
    if len(places) == len(chosen):
        return function(given)
    if not len(places):
        return otherwise
    return tree_map(lambda new, old: old.index_copy(0, places, new), function(taken(given, places)), otherwise)


@dataclass
class Tally:
    passes: float = 0.0
    """Through the model: per image 1 with a gradient, and ½ without."""


class Loops:
    def __init__(self, fast: FastPath, batch_size: int, tally: Tally) -> None:
        self.fast, self.batch_size, self.tally = fast, batch_size, tally
        self._buffers: deque[_Buffers] = deque(maxlen=MOST_KINDS)
        self._pool: Any = None

    def repeat[State](
        self, step: Callable[..., State], state: State, times: int, constants: tuple, pulse: Callable[[], None]
    ) -> State:
        """`state = step(state, *constants)`, so many times. The next call may overwrite what this one returns."""
        if not self.fast.captures:
            for _ in range(times):
                pulse()
                state = step(state, *constants)
            return state
        tensors, layout = tree_flatten(state)
        count = len(tensors[0])
        size = self.fast.padded(count, self.batch_size)
        buffers = self._buffers_for(tensors, layout, size)
        buffers.load(tensors)
        graph = self._graph(buffers, step, constants, size)
        for _ in range(times):
            pulse()
            graph(buffers.loads)
        return tree_unflatten([each[:count] for each in buffers.tensors], layout)

    def _buffers_for(self, tensors: list[Tensor], layout: TreeSpec, size: int) -> "_Buffers":
        kind = [(each.shape[1:], each.dtype) for each in tensors], layout
        found = next((each for each in self._buffers if each.kind == kind and len(each.tensors[0]) >= size), None)
        if found is None:
            self._buffers.append(found := _Buffers(kind, [each.new_empty(size, *each.shape[1:]) for each in tensors]))
        return found

    def _graph(self, buffers: "_Buffers", step: Callable, constants: tuple, size: int) -> "_Graph":
        graphs = buffers.graphs.setdefault((step, constants), {})
        # A step that does not run the model costs little at any size, so a larger graph will do.
        size = next((larger for larger, graph in graphs.items() if larger > size and not graph.cost.passes), size)
        if size not in graphs:
            self._pool = self._pool or memory_pool(buffers.tensors[0].device)
            graphs[size] = _Graph(step, constants, [each[:size] for each in buffers.tensors], buffers.kind[1], self)
        return graphs[size]


class _Buffers:
    """The fixed tensors of one kind of state. A smaller batch has the first places."""

    def __init__(self, kind: tuple, tensors: list[Tensor]) -> None:
        self.kind, self.tensors = kind, tensors
        self.graphs: dict[tuple, dict[int, _Graph]] = {}
        self.loads = 0

    def load(self, tensors: list[Tensor]) -> None:
        """Spare places repeat the last image."""
        if changed := _changed(self.tensors, tensors):
            places = torch.arange(len(self.tensors[0]), device=tensors[0].device).clamp_(max=len(tensors[0]) - 1)
            for target, source in changed:
                torch.index_select(source, 0, places, out=target)
            self.loads += 1


class _Graph:
    def __init__(self, step: Callable, constants: tuple, tensors: list[Tensor], layout: TreeSpec, loops: Loops) -> None:
        tally, cost = self._tally, self.cost = loops.tally, Tally()

        def in_place() -> None:
            before = tally.passes
            copy_together(_changed(tensors, tree_leaves(step(tree_unflatten(tensors, layout), *constants))))
            cost.passes = tally.passes - before

        self._loads = 0
        self._captured = Captured(in_place, [[each] for each in tensors], loops.fast, loops._pool)

    def __call__(self, loads: int) -> None:
        before = self._tally.passes
        self._captured(new_inputs=loads != self._loads)
        # A replay runs no Python, and so counts nothing itself.
        self._tally.passes, self._loads = before + self.cost.passes, loads


def _changed(targets: list[Tensor], sources: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """The pairs that need copying. A source that lies in some target is set aside, before that is overwritten."""
    addresses = {each.untyped_storage().data_ptr() for each in targets}
    return [
        (target, source.clone() if source.untyped_storage().data_ptr() in addresses else source)
        for target, source in zip(targets, sources, strict=True)
        if source.data_ptr() != target.data_ptr()
    ]
