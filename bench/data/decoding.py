"""Large pictures are too many to keep, so worker processes decode them ahead of the job."""

import signal
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import NamedTuple, TypeGuard

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from bench.data.folders import FolderSplit
from bench.data.pictures import decode, random_crop
from bench.data.source import Split
from bench.errors import UsageError
from bench.resolution import is_small

MOST_READERS = 12
"""Each holds two batches in shared memory, and so many feed any one GPU."""


class Request(NamedTuple):
    indices: np.ndarray
    crops: np.ndarray | None = None
    """Per image, the draws for a random crop. Without them it gets the central one."""


def is_streamed(split: Split) -> TypeGuard[FolderSplit]:
    return isinstance(split, FolderSplit) and not is_small(split.shape)


def decoded(split: FolderSplit, requests: Iterable[Request], device: torch.device, readers: int) -> Generator[Tensor]:
    """The bytes for each request, in order. Closing the generator ends the workers."""
    batches = iter(
        DataLoader(
            _Pictures(split),
            batch_size=None,
            sampler=requests,
            num_workers=min(readers, MOST_READERS),
            pin_memory=device.type == "cuda",
            multiprocessing_context="fork",  # Otherwise each would import PyTorch and be sent the list of files.
            worker_init_fn=_leave_signals_to_the_job,
            generator=torch.Generator(),  # It would draw a seed from the global one.
        )
    )
    try:
        for batch in batches:
            if isinstance(batch, str):
                raise UsageError(batch)
            yield batch
    finally:
        del batches


class _Pictures(Dataset):
    def __init__(self, split: FolderSplit) -> None:
        self.split = split

    def __getitem__(self, request: Request) -> Tensor | str:
        try:
            return torch.from_numpy(np.ascontiguousarray(self._read(request)))
        except UsageError as error:
            return str(error)  # Raised, it would come back with a traceback in its message.

    def _read(self, request: Request) -> np.ndarray:
        if request.crops is None:
            return self.split.read(request.indices)
        channels, height, width = self.split.shape
        pictures = (decode(Path(self.split.files[index]), channels, self.split.bits) for index in request.indices)
        return np.stack(
            [random_crop(each, height, width, crop) for each, crop in zip(pictures, request.crops, strict=True)]
        )


def _leave_signals_to_the_job(worker: int) -> None:
    """Slurm and Ctrl-C signal every process, and a worker's death would fail the job before it has saved."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
