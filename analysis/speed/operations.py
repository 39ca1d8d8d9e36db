"""What the host must do for a GPU, counted on a CPU. At 32 px that is what a GPU's time follows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import bench
from analysis.subjects import Subjects, ladder
from bench.devices.capture import Captured
from bench.devices.fast_path import FastPath
from bench.devices.rehearsal import meets_the_host, rehearsing

IMAGES = 512
MOST_OPERATIONS, MOST_COPIES, MOST_PADDING = 4000, 400, 0.35


@dataclass
class Counts:
    operations: int = 0
    """Views are left out. A replay is one, and a graph's warm-up, recording and check count in full."""
    of_capture: int = 0
    """Those of them that made and checked the graphs, which later chunks of a job use again."""
    copies: int = 0
    """Between host and device, in either direction."""


@contextmanager
def counting() -> Iterator[Counts]:
    counts = Counts()

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            counts.operations += not func.is_view
            counts.copies += meets_the_host(func, args)
            return func(*args, **kwargs or {})

    class Reads(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            counts.copies += getattr(func, "__name__", "") in ("cpu", "tolist")
            return func(*args, **kwargs or {})

    check = Captured._run_both_ways

    def counted_apart(captured):
        before = counts.operations
        check(captured)
        counts.of_capture += counts.operations - before - 1

    with patch.object(Captured, "_run_both_ways", counted_apart), Reads(), Operations():
        yield counts


def host_work(subjects: Subjects) -> Iterator[dict]:
    """One L∞ ladder on 512 images and the small network, with the checks, under rehearsal"""
    on_cpu = Subjects(subjects.root, torch.device("cpu"))
    arguments = on_cpu.model(), *on_cpu.images(IMAGES), "linf", ladder("linf")
    with rehearsing():
        with counting() as counts:
            result = bench.evaluate(*arguments)
        with patch.multiple(
            FastPath, padded=lambda self, count, most: count, shrinks=lambda self, count, left, *_: left < count
        ):
            unpadded = bench.evaluate(*arguments)
    padding = (result.passes + result.check_passes) / (unpadded.passes + unpadded.check_passes) - 1
    met = (
        counts.operations - counts.of_capture <= MOST_OPERATIONS
        and counts.copies <= MOST_COPIES
        and padding <= MOST_PADDING
    )
    yield {
        "operations": counts.operations - counts.of_capture,
        "and to make and check the graphs": counts.of_capture,
        "copies": counts.copies,
        "passes per image": round(result.passes + result.check_passes, 1),
        "added by padding": f"{padding:.0%}",
        "accuracy": round(float(result.accuracy.mean()), 2),
        "shortcuts": ", ".join(result.shortcuts),
        "verdict": "ok" if met and "graphs" in result.shortcuts else "FAIL",
    }
