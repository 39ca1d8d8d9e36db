"""Two attacks on the same images, compared image by image, and the command line that prints such comparisons."""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.stats import binomtest

from analysis.subjects import Subjects
from bench.devices.hardware import device_name


@dataclass
class Comparison:
    ours: np.ndarray
    theirs: np.ndarray
    """Survival, images × rungs."""
    margin: float = 0.5
    two_sided: bool = False

    def row(self) -> dict:
        """It fails when we are worse by more than the margin and a sign test over the images gives p < 0.05."""
        excess = self.ours.sum(1) - self.theirs.sum(1)
        only_theirs, only_ours = int((excess > 0).sum()), int((excess < 0).sum())
        side = "two-sided" if self.two_sided else "greater"
        p = binomtest(only_theirs, only_theirs + only_ours, alternative=side).pvalue if excess.any() else 1.0
        difference = 100 * (self.ours.mean() - self.theirs.mean())
        worse = abs(difference) if self.two_sided else difference
        return {
            "ours": round(100 * self.ours.mean(), 1),
            "theirs": round(100 * self.theirs.mean(), 1),
            "only we broke": only_ours,
            "only they broke": only_theirs,
            "p": round(p, 2),
            "verdict": "FAIL" if worse > self.margin and p < 0.05 else "ok",
        }

    def strict_row(self) -> dict:
        """It fails when we are worse by more than the margin, whatever the sign test says."""
        excess = 100 * (int(self.ours.sum()) - int(self.theirs.sum())) / self.ours.size
        return self.row() | {"verdict": "FAIL" if excess > self.margin else "ok"}


def print_table(title: str, rows: list[dict]) -> None:
    table = pd.DataFrame(rows, dtype=object).fillna("").astype(str)
    lines = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def run_parts(description: str, **parts: Callable[[Subjects], Iterator[dict]]) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="CIFAR-10 as a folder, with train/ and test/")
    parser.add_argument("parts", nargs="*", default=list(parts), help="all of them by default")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--tuned", action=argparse.BooleanOptionalAction, help="turn the fast path on or off")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="just these distortions")
    arguments = parser.parse_args()
    if strangers := set(arguments.parts) - parts.keys():
        parser.error(f"no part {strangers.pop()}; choose from {', '.join(parts)}")
    torch.set_num_threads(arguments.threads)
    print(f"{device_name(arguments.device)}, {arguments.threads} threads, PyTorch {torch.__version__}")
    failed = False
    for name in arguments.parts:
        rows = []
        for row in parts[name](Subjects(arguments.root.absolute(), arguments.device, arguments.tuned, arguments.only)):
            rows.append(row)
            print(*row.values(), sep=" | ", file=sys.stderr)  # A part can take an hour.
        print_table(parts[name].__doc__, rows)
        failed |= any(row["verdict"].startswith("FAIL") for row in rows)
    sys.exit(failed)
