"""Runs a peer in a process of its own, and keeps its per-image outcomes so that it runs only once."""

import hashlib
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bench.models.stored import serialised

CACHE = Path(__file__).parents[2] / "results" / "runs" / "peers"


def apart(function: Callable, *args: Any) -> tuple[Any, float]:
    """The function's result and its seconds, with this process's thread count."""
    if any(isinstance(each, Tensor) and each.is_cuda for each in args):
        # There the peers need no patch that could reach our code, and a new process would be timed cold.
        return _timed(torch.get_num_threads(), function, *args)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torchvision"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_timed, torch.get_num_threads(), function, *args).result()


def _timed(threads: int, function: Callable, *args: Any) -> tuple[Any, float]:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    np.random.seed(0)
    started = time.perf_counter()
    return function(*args), time.perf_counter() - started


def cached(function: Callable, model: nn.Module, images: Tensor, labels: Tensor, *args: Any) -> np.ndarray:
    key = serialised(model.state_dict() | {"images": images, "labels": labels}) + repr(args).encode()
    file = CACHE / f"{function.__name__}-{hashlib.sha256(key).hexdigest()[:16]}.npy"
    if not file.exists():
        # Frozen weights change no outcome, and spare the peers the weight gradients that they would compute.
        outcome, _ = apart(function, model.requires_grad_(False), images, labels, *args)
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(file, outcome)
    return np.load(file)


def survival(
    peer: Callable, model: nn.Module, images: Tensor, labels: Tensor, name: str, ladder: list, *args: Any
) -> np.ndarray:
    """Images × rungs under this project's rule: an image survives if it is correct clean and at every size so far.

    That can only favour the peer, and spares it the images that are broken already.
    """
    with torch.no_grad():
        robust = (model(images).argmax(1) == labels).cpu().numpy()
    rungs = []
    for eps in ladder:
        if robust.any():
            rows = np.flatnonzero(robust)
            robust[rows] = cached(peer, model, images[rows], labels[rows], name, eps, *args)
        rungs.append(robust.copy())
    return np.column_stack(rungs)
