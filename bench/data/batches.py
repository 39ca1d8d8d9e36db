"""Images as tensors. A training batch depends on the seed and the step alone, so a resumed run sees the same ones."""

from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import tee

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.data.decoding import Request, decoded, is_streamed
from bench.data.pictures import CROP_DRAWS
from bench.data.source import Split
from bench.draws import Draws

SHIFT = 4
PIECE = 32
"""The images that one worker decodes at a time, for an evaluation."""

Order = Iterable[tuple[np.ndarray, Draws]]
"""Per step, the places in the training sample and those images' draws, both on the host."""


def read_tensors(split: Split, indices: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
    return _as_tensors(torch.from_numpy(np.ascontiguousarray(split.read(indices))), split.labels[indices], device)


def _as_tensors(pixels: Tensor, labels: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
    return pixels.to(device).float().div_(255), torch.from_numpy(labels).to(device)


def read_ahead(
    split: Split, chunks: list[np.ndarray], device: torch.device, readers: int
) -> Generator[tuple[Tensor, Tensor]]:
    """`read_tensors` for each chunk in turn. Beside a GPU, large pictures are decoded while it works."""
    if device.type == "cpu" or not is_streamed(split):
        yield from (read_tensors(split, chunk, device) for chunk in chunks)
        return
    pieces = [np.split(chunk, range(PIECE, len(chunk), PIECE)) for chunk in chunks]
    with closing(decoded(split, (Request(piece) for each in pieces for piece in each), device, readers)) as pixels:
        for chunk, each in zip(chunks, pieces, strict=True):
            yield _as_tensors(torch.cat([next(pixels) for _ in each]), split.labels[chunk], device)


def training_batches(
    split: Split, sample: np.ndarray, order: Order, augment: bool, device: torch.device, readers: int
) -> Generator[tuple[Tensor, Tensor, Draws]]:
    """Bytes, labels and draws, on the device. Nothing here makes the host wait for it."""
    labels = torch.from_numpy(split.labels[sample]).to(device)

    def sent(values: Tensor) -> Tensor:
        return values.to(device, non_blocking=True)

    if not is_streamed(split):
        resident = torch.from_numpy(np.ascontiguousarray(split.read(sample))).to(device)
        for places, draws in order:
            index = sent(torch.from_numpy(places))
            yield resident[index], labels[index], Draws(sent(draws.keys))
        return
    ahead, order = tee(order)
    requests = (
        Request(sample[places], draws.fork("crop").uniform(CROP_DRAWS).double().numpy() if augment else None)
        for places, draws in ahead
    )
    with closing(decoded(split, requests, device, readers)) as batches:
        for pixels, (places, draws) in zip(batches, order, strict=True):
            yield sent(pixels), labels[sent(torch.from_numpy(places))], Draws(sent(draws.keys))


def augmented(pixels: Tensor, draws: Draws, shift: bool) -> Tensor:
    """Flipped at random, and shifted unless they were cropped when they were decoded."""
    if shift:
        count, _, height, width = pixels.shape
        windows = F.pad(pixels, (SHIFT,) * 4).unfold(2, height, 1).unfold(3, width, 1)
        top, left = draws.fork("shift").integers(2, low=0, high=2 * SHIFT).unbind(1)
        pixels = windows[torch.arange(count, device=pixels.device), :, top, left].contiguous()
    return torch.where(draws.fork("flip").coins(1, 1, 1), pixels.flip(3), pixels)
