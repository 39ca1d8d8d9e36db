"""A training's curves for TensorBoard, if that is installed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import Tensor

EVERY_STEPS = 50
"""Reading the loss makes the host wait for a GPU."""


class Curves:
    def __init__(self, writer: Any = None) -> None:
        self._writer = writer

    def step(self, step: int, loss: Tensor, rate: float) -> None:
        if self._writer and step % EVERY_STEPS == 1:
            self._writer.add_scalar("step/loss", float(loss), step)
            self._writer.add_scalar("step/learning_rate", rate, step)

    def epoch(self, step: int, measured: Mapping[str, float | None]) -> None:
        for name, value in measured.items():
            if self._writer and value is not None:
                self._writer.add_scalar(f"epoch/{name}", value, step)


@contextmanager
def curves_in(folder: Path | None, first_step: int) -> Iterator[Curves]:
    if folder is None or not find_spec("tensorboard"):
        yield Curves()
        return
    from torch.utils.tensorboard import SummaryWriter

    # Steps that were logged after the last checkpoint are about to be taken again.
    with SummaryWriter(str(folder), purge_step=first_step + 1) as writer:
        yield Curves(writer)
