"""From the data settings to the data."""

from functools import lru_cache

from bench.data.arrays import TORCHVISION, from_torchvision, shipped
from bench.data.folders import from_folder
from bench.data.source import Data, DataSettings
from bench.errors import require, unknown

SOURCES = {"shipped": shipped, "folder": from_folder, "imagenet100": from_folder} | dict.fromkeys(
    TORCHVISION, from_torchvision
)
SMALLEST_SIDE, LARGEST_SIDE = 4, 2048


@lru_cache(maxsize=2)
def load_data(settings: DataSettings) -> Data:
    """Cached, so that a worker scans and decodes a data set once for all its jobs."""
    if settings.source not in SOURCES:
        raise unknown("dataset.source", settings.source, SOURCES)
    require(settings.bits in (None, *range(8, 17)), f"dataset.bits={settings.bits} must be from 8 to 16")
    require(settings.channels in (1, 3), f"dataset.channels={settings.channels} must be 1 or 3")
    require(
        SOURCES[settings.source] is from_folder or (settings.size, settings.channels, settings.bits) == (None, 3, None),
        "dataset.size, channels and bits apply to folders only; this data set keeps its own shape",
    )
    require(
        SOURCES[settings.source] is not shipped or settings.root is None,
        "dataset.root is set, but the shipped data has no folder; add dataset=folder to read images from it",
    )
    require(
        SOURCES[settings.source] is from_folder or settings.split in (None, "test"),
        f"dataset.split={settings.split} applies to image directories only; this data set has one test split",
    )
    data = SOURCES[settings.source](settings)
    sides = [settings.size] if settings.size is not None else data.shape[1:]
    require(
        min(sides) >= SMALLEST_SIDE and max(sides) <= LARGEST_SIDE,
        f"images of {'×'.join(map(str, sides))} px are not supported; set "
        f"dataset.size from {SMALLEST_SIDE} to {LARGEST_SIDE}",
    )
    return data
