"""The images and labels given to `bench.evaluate`, checked and in chunks, whether they are at hand or streamed."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from bench.errors import require

ROUNDING = 1e-4
IMAGE_KEYS, LABEL_KEYS = ("pixel_values", "images", "image"), ("labels", "label")
PAIRS = "must give pairs of an image and its label, or dicts with `image` and `label`"

Batches = Iterator[tuple[Tensor, Tensor]]


def batches(images: Any, labels: Any) -> Batches:
    if labels is not None:
        require(
            not isinstance(images, Dataset | DataLoader), f"a {type(images).__name__} has its own labels; give none"
        )
        yield _checked(images, labels)
        return
    is_single = isinstance(images, Dataset) or (isinstance(images, DataLoader) and images.batch_sampler is None)
    require(
        not isinstance(images, Tensor | np.ndarray) and (is_single or isinstance(images, Iterable)),
        "give labels with the images, or in place of both a Dataset or a DataLoader",
    )
    is_indexed = isinstance(images, Dataset) and not isinstance(images, IterableDataset)
    items, empty = (images[index] for index in range(len(images))) if is_indexed else images, True
    for item in items:
        pixels, label = _pair(item, type(images).__name__)
        # A stream may yield batches or single images, and only a batch has four axes.
        yield _checked(pixels, label) if pixels.ndim == 4 else _checked(pixels[None], as_list(label))
        empty = False
    require(not empty, f"there are no images: the {type(images).__name__} is empty")


def in_chunks(stream: Batches, size: int) -> Batches:
    """However the stream was batched, so that the results do not depend on it."""
    waiting: list[tuple[Tensor, Tensor]] = []
    count, shape = 0, None
    for images, labels in stream:
        require(
            images.shape[1:] == (shape := shape or images.shape[1:]),
            f"the images differ in shape, {tuple(shape)} and {tuple(images.shape[1:])}; resize them all to one",
        )
        while len(images):
            waiting.append((images[: size - count], labels[: size - count]))
            images, labels, count = images[size - count :], labels[size - count :], count + len(waiting[-1][0])
            if count == size:
                yield _joined(waiting)
                waiting, count = [], 0
    if waiting:
        yield _joined(waiting)


def _joined(parts: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    images, labels = zip(*parts, strict=True)
    return torch.cat(images), torch.cat(labels)


def _pair(item: Any, source: str) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        item = [next((item[key] for key in keys if key in item), None) for keys in (IMAGE_KEYS, LABEL_KEYS)]
    require(isinstance(item, tuple | list) and len(item) > 1 and item[1] is not None, f"the {source} {PAIRS}")
    require(
        isinstance(item[0], Tensor | np.ndarray),
        f"the {source} gives a {type(item[0]).__name__} for an image; give it torchvision's ToTensor as a transform",
    )
    return item[0], item[1]


def _checked(images: Any, labels: Any) -> tuple[Tensor, Tensor]:
    images = _checked_images(images)
    return images, _checked_labels(labels, len(images))


def as_list(values: Any) -> list:
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _checked_images(images: Any) -> Tensor:
    images = images if isinstance(images, Tensor) else torch.from_numpy(np.array(images, order="C"))
    shape = tuple(images.shape)
    require(images.ndim == 4, f"images must be N×C×H×W, not {shape}; for one image pass image[None]")
    require(images.numel(), f"there are no images: the shape is {shape}")
    require(
        shape[1] in (1, 3) or shape[3] not in (1, 3),
        f"images of shape {shape} have their channels last; pass images.permute(0, 3, 1, 2)",
    )
    require(shape[1] in (1, 3), f"images must have 1 or 3 channels, N×C×H×W, not the shape {shape}")
    require(images.is_floating_point(), f"images must be floats in [0, 1], not {images.dtype}; divide by 255")
    lowest, highest = (float(value) for value in images.detach().aminmax())
    require(np.isfinite([lowest, highest]).all(), "images hold NaN or infinity")
    cause = "divide by 255" if lowest >= 0 and highest > 10 else "if they are normalised, move that into the model"
    require(
        lowest >= -ROUNDING and highest <= 1 + ROUNDING,
        f"images must be in [0, 1], but run from {lowest:.4g} to {highest:.4g}; {cause}",
    )
    return images.detach()


def _checked_labels(labels: Any, count: int) -> Tensor:
    values = np.array(as_list(labels))
    require(
        values.shape == (count,), f"labels must be one class number per image: {count} images, {values.shape} labels"
    )
    require(
        values.dtype.kind in "iubf" and (values >= 0).all() and (values % 1 == 0).all(),
        "labels must be whole class numbers, counted from 0",
    )
    return torch.from_numpy(values.astype(np.int64))
