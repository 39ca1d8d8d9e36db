"""Records a function as a CUDA graph. Not through `torch.cuda.graph`, which collects garbage and empties caches."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def on_side_stream(device: torch.device) -> Iterator[None]:
    """The default stream cannot be recorded, and libraries set up their work space per stream."""
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.device(device), torch.cuda.stream(side):
            yield
    finally:
        main.wait_stream(side)


@contextmanager
def refusing_to_wait() -> Iterator[None]:
    """Makes an error of what would spoil a recording, while it is still harmless."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # That this mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def record(function: Callable[[], None], pool: Any) -> Callable[[], None]:
    # While it records, the allocator cannot hand back what it has cached.
    if torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0]:
        torch.cuda.empty_cache()
    graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.disable()  # Destroying an older graph now would spoil this one.
    try:
        # Per thread, since a DataLoader pins memory on another.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            function()
        finally:
            _end(graph, pool)
    finally:
        if collecting:
            gc.enable()
    return graph.replay


def _end(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    try:
        graph.capture_end()
    except RuntimeError as spoilt:
        # PyTorch then leaves the allocator and the generator believing that the recording goes on.
        index = torch.cuda.current_device()
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(index, pool)
        generator = torch.cuda.default_generators[index]
        generator.graphsafe_set_state(generator.clone_state())
        raise spoilt.__context__ or spoilt from None
