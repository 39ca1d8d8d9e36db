"""How a launcher watches a running job, and stops it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

from bench.errors import UsageError


class Interrupted(Exception):
    """The job was asked to stop, and has saved what it could."""


class NotTrained(UsageError):
    """An evaluation found no model. The failure, if there is one, is its training's."""


@dataclass
class Control:
    checkpoint_seconds: float = 60.0
    grace_seconds: float = 0.0
    """How long an evaluation may go on after the request to stop, to finish and save its chunk."""
    stop_requested: Callable[[], bool] = lambda: False
    report: Callable[[float], None] = lambda share: None
    """Told what share of the job is done."""

    warn: Callable[[str], None] = lambda notice: print(notice, file=sys.stderr, flush=True)
    """Told of each shortcut that the job has to drop."""

    def stop_if_requested(self) -> None:
        if self.stop_requested():
            raise Interrupted
