"""One training step: augmentation, attack and update. On a GPU all three are one graph."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bench.data.batches import augmented
from bench.devices.capture import Captured, fixed_shapes, memory_pool
from bench.devices.fast_path import GRAPHS, HALF, FastPath
from bench.devices.precision import flag
from bench.draws import Draws
from bench.errors import require
from bench.models.randomness import host_generator_states, seed_generators
from bench.models.surrogate import Surrogate
from bench.training.adversary import Adversary
from bench.training.distributed import ProcessGroup
from bench.training.methods.base import Method, Views
from bench.training.state import StateSignature, tensors_of

MOST_GRAPHS = 8
MOST_NEW_STATES = 16
"""If so many steps on end each find the method's Python values changed, no graph will ever fit twice."""


class TrainingStep:
    """All that changes from step to step is in tensors that stay where they are, which is what a graph needs.

    A graph freezes the method's Python values, so each set of them that recurs gets a graph of its own.
    """

    def __init__(
        self,
        model: nn.Module,
        optimiser: Optimizer,
        method: Method,
        adversary: Adversary,
        shifts: bool,
        layout: torch.memory_format,
        processes: ProcessGroup,
        fast: FastPath,
    ) -> None:
        self.model, self.optimiser, self.method, self.adversary = model, optimiser, method, adversary
        self.training, self.processes, self.fast = adversary.training, processes, fast
        self._shifts, self._layout = shifts, layout
        self._share_of_eps, self.loss = (torch.zeros((), device=processes.device) for _ in range(2))
        self._number = torch.zeros((), dtype=torch.long, device=processes.device)
        adversary.share_of_eps = self._share_of_eps
        self._half = processes.device.type == "cuda" and HALF in fast.used
        self._batch: list[Tensor] = []
        self._views: Views = {}
        self._graphs: dict[tuple, tuple[StateSignature, Captured]] = {}
        self._pool = memory_pool(processes.device)
        self._new_states = 0

    def __call__(self, step: int, pixels: Tensor, labels: Tensor, draws: Draws) -> None:
        """`pixels` are bytes. Every batch must have the same size."""
        self._batch = self._batch or [torch.empty_like(each) for each in (pixels, labels, draws.keys)]
        for own, given in zip(self._batch, (pixels, labels, draws.keys), strict=True):
            own.copy_(given)
        for group in self.optimiser.param_groups:
            group["lr"].fill_(self.training.rate(step))
        self._share_of_eps.fill_(self.training.share_of_eps(step))
        self._number.fill_(step)
        seed_generators(hash((self.training.seed, step, self.processes.rank)))  # For dropout, and a method's own draws.
        self.processes.share_statistics(self.model)
        # A replay can be held to a plain run only if the kernels repeat.
        with flag(torch.backends.cudnn, "deterministic", True):
            if self.processes.size == 1:
                self._run(self._whole)
            else:
                # The processes exchange gradients and statistics in the update, which is kept out of the graph.
                self._run(self._prepare)
                self._update()

    def _run(self, part: Callable[[], None]) -> None:
        if not self.fast.captures:
            part()
            return
        before = self._signature()
        if before.key in self._graphs:
            self._new_states = 0
            self._graphs[before.key][1]()
            return
        # A first run makes whatever is made late, such as the optimiser's state, and shows what else changes.
        buffers, generators = list(self.model.buffers()), host_generator_states()
        with fixed_shapes():
            part()
        after = self._signature()
        self._new_states += 1
        if list(map(id, self.model.buffers())) != list(map(id, buffers)):
            self.fast.drop(GRAPHS, "the model replaces a buffer instead of writing to it")
        elif host_generator_states() != generators:
            self.fast.drop(GRAPHS, "a step draws from Python's or NumPy's generator; use `draws` or torch.rand")
        elif self._new_states > MOST_NEW_STATES:
            changing = before.difference(after) or before.difference(list(self._graphs.values())[-1][0])
            self.fast.drop(
                GRAPHS, f"the method changes {changing} at every step; keep it in a tensor, and write to that"
            )
        elif after.key == before.key:
            if len(self._graphs) == MOST_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[before.key] = before, Captured(part, self._written(), self.fast, self._pool)

    def _signature(self) -> StateSignature:
        return StateSignature({"inner": self.method, "optimiser": self.optimiser})

    def _written(self) -> list[list[Tensor]]:
        groups = [list(self._views.values()), tensors_of(self.method)]
        if self.processes.size == 1:
            groups += [list(self.model.parameters()), tensors_of(self.optimiser), [self.loss, *self.model.buffers()]]
        here = [[each for each in group if each.device == self.loss.device and each.numel()] for group in groups]
        return [group for group in here if group]

    def _whole(self) -> None:
        self._prepare()
        self._update()

    @torch.no_grad()
    def _prepare(self) -> None:
        pixels, labels, keys = self._batch
        images = (augmented(pixels, Draws(keys), self._shifts) if self.training.augment else pixels).float().div_(255)
        if isinstance(self.adversary.network, Surrogate):
            self.adversary.network.refresh()
        self.model.eval()
        views = self.method.views(images, labels, self.adversary, self._number, Draws(keys))
        require(
            isinstance(views, dict) and views and all(isinstance(each, Tensor) for each in views.values()),
            'the method\'s views() must return a dict of tensors, such as {"clean": images, "attacked": attacked}',
        )
        if [(name, each.shape) for name, each in views.items()] != [(n, each.shape) for n, each in self._views.items()]:
            self._graphs.clear()
            self._views = {
                name: torch.empty_like(each, memory_format=self._layout if each.ndim == 4 else torch.contiguous_format)
                for name, each in views.items()
            }
        for name, each in views.items():
            self._views[name].copy_(each)

    def _update(self) -> None:
        self.model.train()
        self.method.update(self.model, self.optimiser, self._closure)

    @torch.enable_grad()
    def _closure(self) -> Tensor:
        own = [each for each in tensors_of(self.method) if isinstance(each, nn.Parameter)]
        for weight in (*self.model.parameters(), *own):
            weight.grad = None
        labels = self._batch[1]
        with torch.autocast(self.processes.device.type, torch.bfloat16, enabled=self._half, cache_enabled=False):
            # Aliases, so that a loss may ask for the gradient with respect to a view.
            loss = self.method.loss(self.model, {name: each.detach() for name, each in self._views.items()}, labels)
        require(
            isinstance(loss, Tensor) and loss.ndim == 0,
            "the method's loss() must return a tensor with one number, the mean over the batch; add .mean()",
        )
        require(loss.requires_grad, "the method's loss does not depend on the weights; call model(...) in loss()")
        loss.backward()
        # The processes' shares of the batch may differ by one image.
        self.processes.sum_gradients([*self.model.parameters(), *own], len(labels) / self.training.batch_size)
        self.loss.copy_(loss.detach())
        return loss.detach()
