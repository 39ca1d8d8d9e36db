"""Published figures, to stand beside a user's own."""

import io

import pandas as pd

from bench.errors import unknown

CITATION = (
    "Kang, Sun, Hendrycks, Brown and Steinhardt 2019, Testing Robustness "
    "Against Unforeseen Adversaries (arXiv 1908.08016)"
)

_UAR = """
train linf l2 l1 jpeg_linf jpeg_l2 elastic fog gabor snow
none 7 17 22 0 0 31 16 5 10
linf 88 42 15 14 11 49 20 55 37
l2 80 88 79 67 63 48 18 53 38
l1 62 71 89 56 55 43 18 47 31
jpeg_linf 65 70 54 92 98 40 19 52 31
jpeg_l2 72 76 61 96 96 43 21 53 36
elastic 23 25 11 1 1 91 25 41 40
fog 1 3 8 0 0 28 91 54 43
gabor 12 19 14 0 0 39 29 82 40
snow 13 15 9 1 0 39 37 60 93
"""

_ATA: dict[str, dict[str, dict[float, float]]] = {
    "imagenet100": {
        "linf": {1: 84.6, 2: 82.1, 4: 76.2, 8: 66.9, 16: 40.1, 32: 12.9},
        "l2": {150: 85.0, 300: 83.5, 600: 79.6, 1200: 72.6, 2400: 59.1, 4800: 19.9},
        "l1": {9562.5: 84.4, 19125: 82.7, 76500: 76.3, 153000: 68.9, 306000: 56.4, 612000: 36.1},
        "jpeg_linf": {0.0625: 85.0, 0.125: 83.2, 0.25: 79.3, 0.5: 72.8, 1: 34.8, 2: 1.1},
        "jpeg_l2": {8: 84.8, 16: 82.5, 32: 78.9, 64: 72.3, 128: 47.5, 256: 3.4},
        "jpeg_l1": {256: 84.8, 1024: 81.8, 4096: 76.2, 16384: 67.1, 65536: 46.4, 131072: 41.8},
        "elastic": {0.25: 85.9, 0.5: 83.2, 2: 78.1, 4: 75.6, 8: 57.0, 16: 22.5},
        "fog": {128: 85.8, 256: 83.8, 512: 79.0, 2048: 68.4, 4096: 67.9, 8192: 64.7},
        "gabor": {6.25: 84.0, 12.5: 79.8, 25: 79.8, 400: 66.2, 800: 44.7, 1600: 14.6},
        "snow": {0.0625: 84.0, 0.125: 81.1, 0.25: 77.7, 2: 65.6, 4: 59.5, 8: 41.2},
    },
    "cifar10": {
        "linf": {1: 91.0, 2: 87.8, 4: 81.6, 8: 71.3, 16: 46.5, 32: 23.1},
        "l2": {40: 90.1, 80: 86.4, 160: 79.6, 320: 67.3, 640: 49.9, 2560: 17.3},
        "l1": {195: 92.2, 390: 90.0, 780: 83.2, 1560: 73.8, 6240: 47.4, 24960: 35.3},
        "jpeg_linf": {0.03125: 89.7, 0.0625: 87.0, 0.125: 83.1, 0.25: 78.6, 0.5: 69.7, 1: 35.4},
        "jpeg_l2": {0.25: 92.2, 0.5: 91.0, 1: 88.4, 2: 85.8, 4: 81.3, 8: 72.0},
        "jpeg_l1": {2: 91.4, 8: 88.1, 64: 80.2, 256: 68.9, 512: 56.3, 1024: 37.7},
        "elastic": {0.125: 87.4, 0.25: 81.3, 0.5: 72.1, 1: 58.2, 2: 45.4, 8: 27.8},
    },
}


def uar() -> pd.DataFrame:
    """UAR on ImageNet-100 under `kang2019`. Each row is the ResNet-50 trained at its ladder's sixth rung."""
    table = pd.read_csv(io.StringIO(_UAR), sep=" ", index_col="train").rename_axis(columns="attack")
    table.attrs = {"title": "Published UAR on ImageNet-100", "notes": [f"From {CITATION}."], "digits": 0}
    return table


def ata(dataset: str) -> pd.DataFrame:
    """Tidy. ResNet-50 on `imagenet100` and ResNet-56 on `cifar10`, under `kang2019`."""
    if dataset not in _ATA:
        raise unknown("published data set", dataset, _ATA)
    lines = [
        (attack, rung, float(eps), best, False)
        for attack, ladder in _ATA[dataset].items()
        for rung, (eps, best) in enumerate(ladder.items(), 1)
    ]
    return pd.DataFrame(lines, columns=["attack", "rung", "eps", "ata", "in_doubt"])
