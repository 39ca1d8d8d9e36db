"""Data sets that are folders: train/ and val/ or test/, with a folder per class."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from bench.data.pictures import centre_crop, decode
from bench.data.source import IMAGENET_CLASSES, Data, DataSettings, Split
from bench.errors import UsageError, nearest, require, unknown
from bench.resolution import is_small
from bench.store.file_digests import FileStatus, digest_files

JPEG = (".jpg", ".jpeg", ".jfif", ".jpe")
EXTENSIONS = (
    *(*JPEG, ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm", ".pnm", ".avif"),
    *(".jp2", ".j2k", ".tga", ".pcx", ".qoi", ".dib", ".sgi"),
)
UNREAD_IMAGES = (
    *(".heic", ".heif", ".jxl", ".svg", ".psd", ".exr", ".hdr", ".pfm", ".ico", ".dds", ".dcm", ".nii", ".nii.gz"),
    *(".fits", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw"),
)
TEST_NAMES = ("val", "valid", "validation", "test")
UNLABELLED_NAMES = ("images", "unknown", "unlabeled", "unlabelled")
LADDERS_BY_SIZE = {(32, 32): "cifar10", (224, 224): "imagenet100"}
SIZE_SAMPLE = 64


@dataclass
class FolderSplit(Split):
    statuses: list[FileStatus]
    ids: list[str]
    labels: np.ndarray
    shape: tuple[int, int, int] = (0, 0, 0)
    keeps_pixels: bool = False
    bits: int | None = None
    fallback_cache: Path | None = None
    """As in `digest_files`."""
    _decoded: dict[int, np.ndarray] = field(default_factory=dict)

    @cached_property
    def files(self) -> list[str]:
        return [status.path for status in self.statuses]

    def read(self, indices: np.ndarray) -> np.ndarray:
        return np.stack([self._pixels(index) for index in indices.tolist()])

    def _pixels(self, index: int) -> np.ndarray:
        if index in self._decoded:
            return self._decoded[index]
        channels, height, width = self.shape
        pixels = centre_crop(decode(Path(self.files[index]), channels, self.bits), height, width)
        if self.keeps_pixels:
            self._decoded[index] = pixels
        return pixels

    def contents(self) -> list:
        return [*self.listing(), digest_files(self.statuses, self.fallback_cache), self.bits or 16]

    def listing(self) -> list:
        return [self.ids, [status.size for status in self.statuses]]


def from_folder(settings: DataSettings) -> Data:
    require(settings.root, f"dataset={settings.source} needs dataset.root=DIR, a folder with train/ and val/ or test/")
    root = Path(settings.root or "")
    require(root.is_dir(), f"dataset.root={root} is not a folder")
    splits = _list_splits(root)
    split_name = _select_test_split(root, settings.split)
    test_root = splits[split_name]
    folders = [_subfolders(split) for split in (test_root, splits.get("train")) if split]
    require(folders[0], f"{test_root} has no class folders; put each image in a folder named after its class")

    # Both splits together name the classes, so that a class with no test images shifts no label.
    classes = sorted({name for split in folders for name in split})
    if settings.source == "imagenet100":
        classes = _imagenet100(classes, root)
    require(len(classes) > 1, f"{root} has only one class; a classifier needs two or more")
    test, *train = (_scan(split, classes) for split in folders)
    require(test.files, f"{test_root} has no images; these endings are read: {' '.join(EXTENSIONS)}")
    if train and train[0].files:
        _require_trained(classes, test, train[0], root)

    natural = _natural_size(test, settings.bits)  # It also finds most unreadable images before any job does.
    height, width = (settings.size, settings.size) if settings.size else natural
    for split in (test, *train):
        split.bits = settings.bits
        split.shape = (settings.channels, height, width)
        # Test images are read once per job, and memory should not grow with their number.
        split.keeps_pixels = split is not test and is_small(split.shape)
    name = settings.name or _composed(root.resolve().name)
    ladders = settings.ladders or LADDERS_BY_SIZE.get((height, width))
    data = Data(name, classes, test.shape, test, train[0] if train and train[0].files else None, ladders)
    is_first_split = list_test_splits(root)[:1] == [split_name]
    data = replace(data, split_name=split_name, is_first_split=is_first_split)
    whole = data.has_imagenet100_classes and (test.shape, len(test.files)) == ((3, 224, 224), 5000)
    return replace(data, benchmark="imagenet100") if whole else data


def _list_splits(root: Path) -> dict[str, Path]:
    return {name.lower(): path for name, path in _subfolders(root).items()}


def list_test_splits(root: Path) -> list[str]:
    """Return the names in `TEST_NAMES` of the subdirectories of `root` that have class directories."""
    splits = _list_splits(root) if root.is_dir() else {}
    return [name for name in TEST_NAMES if name in splits and any(map(_has_class, _subfolders(splits[name]).values()))]


def _has_class(directory: Path) -> bool:
    # Tiny ImageNet and Kaggle downloads keep unlabelled test images in one such directory.
    return directory.name.lower() not in UNLABELLED_NAMES and bool(_visible(directory))


def _select_test_split(root: Path, requested: str | None) -> str:
    splits = _list_splits(root)
    if requested is not None:
        if (name := _composed(requested).lower().rstrip("/")) not in splits:
            raise unknown(f"dataset.split in {root}:", requested, splits)
        return name
    names = list_test_splits(root) or [name for name in TEST_NAMES if name in splits][:1]
    require(names, f"{root} has no val/ or test/ folder; it needs one, with a folder of images per class")
    require(
        len(names) == 1,
        f"{root} has classes in {' and '.join(f'{name}/' for name in names)}; select the split to evaluate on with "
        f"{' or '.join(f'dataset.split={name}' for name in reversed(names))}",
    )
    return names[0]


def _require_trained(classes: list[str], test: FolderSplit, train: FolderSplit, root: Path) -> None:
    trained = [classes[label] for label in np.unique(train.labels)]
    for name in (classes[label] for label in np.setdiff1d(test.labels, train.labels)):
        meant = {each.casefold(): each for each in trained}
        raise UsageError(
            f"{root} has test images of the class '{name}', but no training images; did you mean "
            f"'{meant[nearest(name.casefold(), meant)]}'? Give the class folders the same names in both splits"
        )


def _composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and a name need not even be valid UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _visible(folder: Path | str) -> list[os.DirEntry]:
    with os.scandir(folder) as entries:
        return [entry for entry in entries if not entry.name.startswith((".", "__MACOSX", "@eaDir"))]


def _subfolders(folder: Path) -> dict[str, Path]:
    return {_composed(entry.name): Path(entry.path) for entry in _visible(folder) if entry.is_dir()}


def _images(folder: Path | str, prefix: str) -> Iterator[tuple[str, FileStatus]]:
    for entry in _visible(folder):
        name = f"{prefix}/{_composed(entry.name)}"
        if entry.is_dir():
            yield from _images(entry.path, name)
        elif name.lower().endswith(EXTENSIONS):
            require(
                entry.is_file() and entry.stat().st_size,
                f"{entry.path} is empty or a broken link; remove or replace it",
            )
            yield name, FileStatus.from_stat(entry.path, entry.stat())
        elif name.lower().endswith(UNREAD_IMAGES) or ("." not in entry.name and _is_image(entry.path)):
            raise _unread(entry.path)


def _is_image(file: str) -> bool:
    with suppress(OSError, ValueError), Image.open(file):
        return True
    return False


def _unread(file: str) -> UsageError:
    return UsageError(f"{file} is in no format that is read; convert or remove it. Read are {' '.join(EXTENSIONS)}")


def _images_of_class(folder: Path, name: str) -> list[tuple[str, FileStatus]]:
    images = sorted(_images(folder, name))
    for entry in () if images else _visible(folder):
        if entry.is_file() and entry.name.lower() not in ("thumbs.db", "desktop.ini"):
            raise _unread(entry.path)
    return images


def _scan(folders: dict[str, Path], classes: list[str]) -> FolderSplit:
    found = [
        (*image, label)
        for label, name in enumerate(classes)
        if name in folders
        for image in _images_of_class(folders[name], name)
    ]
    ids, statuses, labels = ([entry[part] for entry in found] for part in range(3))
    return FolderSplit(statuses, ids, np.array(labels, dtype=np.int64))  # type: ignore[arg-type]


def _natural_size(split: FolderSplit, bits: int | None) -> tuple[int, int]:
    """The images' own size if a sample of them agrees on one, else the nearer of 32 and 224."""
    sample = split.files[:: max(1, len(split.files) // SIZE_SAMPLE)]
    sizes = [decode(Path(file), 1, bits).size for file in sample]
    if len(set(sizes)) == 1:
        return sizes[0][1], sizes[0][0]
    side = 32 if median(min(size) for size in sizes) < 128 else 224
    return side, side


def _imagenet100(classes: list[str], root: Path) -> list[str]:
    """Every tenth ImageNet class in WordNet-id order. A folder that has been cut already is taken as it is."""
    require(
        len(classes) in (IMAGENET_CLASSES, 100),
        f"{root} has {len(classes)} classes, but dataset=imagenet100 needs ImageNet's 1,000 or ImageNet-100's 100; "
        "use dataset=folder for other images",
    )
    return classes[:: len(classes) // 100]
