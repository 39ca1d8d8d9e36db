"""The small CIFAR-10 models that the comparisons attack. They are trained once, into results/runs/subjects."""

import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import bench
from bench.data.batches import read_tensors
from bench.data.loading import load_data
from bench.data.sampling import evaluation_sample
from bench.data.source import DataSettings
from bench.shipped import option_files, read_yaml
from bench.store.cells import NORMAL

FOLDER = Path(__file__).parents[1] / "results" / "runs" / "subjects"
TEN = ["linf", "l2", "l1", "jpeg_linf", "jpeg_l2", "jpeg_l1", "elastic", "fog", "gabor", "snow"]
FIVE = ["stadv", "recolor", "l0", "patch", "rotation"]
TRAINING_STEPS = 5
_SHARED = ["train.augment=false", "train.learning_rate=0.15", "train.ramp=0"]
_QUICK = ["train.images=20000", "train.epochs=4", f"train.steps={TRAINING_STEPS}", "train_rungs=3"]
RECIPES = {
    "small": _QUICK,
    "default_rung": [*_QUICK[:-1], "train.images=10000", "train.batch_size=64", "train.learning_rate=0.1"],
    "resnet": [*_QUICK, "model=resnet20", "model.width=4", "train.epochs=3", "train.learning_rate=0.2"],
    "accurate": ["model.width=32", "train.epochs=9", "train.steps=2", "train_rungs=2"],
    "resnet20": ["model=resnet20", "train.epochs=2", "train.steps=2", "train_rungs=2"],
    "resnet18": ["model=resnet18", "train.epochs=6", "train.steps=2", "train_rungs=3", "train.batch_size=256"],
}
FIXED_LADDERS = {
    "fog": [16, 32, 64, 128, 256, 512],
    "gabor": [6.25, 12.5, 25, 50, 100, 200],
    "snow": [2**power for power in (-9, -8, -6, -4, -3, -2)],
}
"""The shipped ones move with each calibration, and figures on different sizes could not be compared."""


def ladder(name: str, dataset: str = "cifar10") -> list[float]:
    if dataset == "cifar10" and name in FIXED_LADDERS:
        return FIXED_LADDERS[name]
    return read_yaml(option_files("distortion")[name])["ladders"][dataset]


@dataclass
class Subjects:
    root: Path
    device: torch.device
    tuned: bool | None = None
    only: list[str] | None = None

    def among(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.only is None or name in self.only]

    def images(self, count: int) -> tuple[Tensor, Tensor]:
        test = load_data(DataSettings("folder", root=str(self.root))).test
        # Made on the CPU, whose last bit may differ, so that the peers' stored outcomes serve every device.
        images, labels = read_tensors(test, evaluation_sample(test.labels, count, seed=0), torch.device("cpu"))
        return images.to(self.device), labels.to(self.device)

    def model(self, train: str = "linf", recipe: str = "small") -> nn.Module:
        return bench.load_model(self._trained(train, recipe), train).to(self.device)

    def survived(self, model, images, labels, name, sizes, protocol="standard") -> np.ndarray:
        options = {"training_steps": TRAINING_STEPS, "tuned": self.tuned}
        return bench.evaluate(model, images, labels, name, sizes, protocol, **options).survived

    def training_size(self, train: str, recipe: str) -> float:
        return bench.load(self._trained(train, recipe)).catalogue.row(train).train_eps[0]

    def _trained(self, train: str, recipe: str) -> Path:
        version = 1 if train == NORMAL else bench.distortion(train).version
        out = FOLDER / (f"{recipe}-{train}" + f"-v{version}" * (version > 1))
        if not any(out.glob("models/*/record.json")):
            data = [
                "dataset=folder",
                f"dataset.root={self.root}",
                "eval.images=10",
                "columns=linf",
                "launcher.threads=1",
            ]
            training = [f"rows={train}", *_SHARED, *RECIPES[recipe]]
            if recipe != "default_rung" and train != NORMAL:
                training += [f"distortions.{train}.ladder={ladder(train)}"]
            command = [sys.executable, "-m", "bench", "run", *data, *training, f"out={out}"]
            subprocess.run(command, check=True, stdout=sys.stderr)
        return out
