import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import bench
from bench.control import Control
from bench.launch.worker import Worker
from bench.shipped import option_files, read_yaml
from bench.training.recipes import Recipe
from bench.training.settings import RECIPE_KEYS

REPOSITORY = Path(__file__).parents[1]
DISTORTIONS = list(option_files("distortion"))
FOR_GREY = [name for name in DISTORTIONS if name != "recolor"]
LADDERS = ["distortions.linf.ladder=[2,8,32]", "distortions.l2.ladder=[80,320,1280]", "train_rungs=2"]
TINY = [
    "rows=[none,linf]",
    "columns=[linf,l2]",
    *LADDERS,
    "train.epochs=1",
    "train.images=256",
    "train.steps=2",
    "train.monitor_images=16",
    "eval.images=16",
    "protocol.steps=50",
]
BRIEF = [
    *TINY,
    *("model.width=4", "train.images=128", "train.batch_size=16", "train.steps=1", "train.monitor_images=0"),
    *("protocol.steps=3", "protocol.min_steps=0", "protocol.checks=false", "eval.images=10", "out=out"),
]
"""A sweep of a few tenths of a second, for what does not depend on its numbers."""
TRAINED = [*TINY, "train.images=3000", "train.epochs=2", "eval.images=40"]
WITHOUT_REPORT = """
import sys
from bench.cli import main, report
sys.path.remove("")
report.write_sweep_report = lambda *_: None
main.main()
"""


def ladder(name, dataset="cifar10"):
    return read_yaml(option_files("distortion")[name])["ladders"][dataset]


def recipe(name, family="shipped"):
    return Recipe.of(name, {key: read_yaml(file) for key, file in option_files("recipe").items()}, family, RECIPE_KEYS)


class InThisProcess:
    def __init__(self, plan, _):
        self.worker = Worker(plan.folder, torch.device("cpu"), Control(), "local")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def run(self, tasks, _):
        for task in tasks:
            self.worker.run(task)


def facts(cells):
    """Each finished number, with what it is a number of."""
    finished = cells[cells["accuracy"].notna() & (cells["rung"] > 0)]
    return set(finished[["model_id", "train", "attack", "eps", "n", "protocol", "accuracy"]].itertuples(False, None))


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, "utf-8")
    return root


def start(*arguments, report=True, **options):
    line = [sys.executable, *(["-m", "bench"] if report else ["-c", WITHOUT_REPORT]), *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def command(*arguments, status=0, report=False, **options):
    """Runs `bench` in a process of its own, and returns what it printed. A run writes its report only on request."""
    process = start(*arguments, report=report or arguments[0] not in ("run", "evaluate", "calibrate"), **options)
    printed = process.communicate(timeout=600)[0]
    assert process.returncode == status, printed
    return printed


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def unavailable(reason):
    (pytest.fail if os.environ.get("BENCH_TEST_EVERYTHING") else pytest.skip)(reason)


def finished(folder, kind="*"):
    """Each finished job's record, with the time at which it was written."""
    return {file.parent.name: file.stat().st_mtime_ns for file in folder.glob(f"{kind}/*/record.json")}


def assert_same_results(first, second):
    cells = [
        bench.load(each).cells.sort_values(["model", "attack", "rung"], ignore_index=True) for each in (first, second)
    ]
    assert cells[0]["accuracy"].notna().all()
    assert cells[0].equals(cells[1])
    for pattern in ("models/*/weights.safetensors", "evals/*/outcomes.parquet"):
        contents = [{file.parent.name: file.read_bytes() for file in each.glob(pattern)} for each in (first, second)]
        assert contents[0] == contents[1]


def image_folder(root, classes=("cat", "dog"), size=(32, 32), counts=(("train", 12), ("val", 4)), ending="png"):
    """Each class has a brightness of its own, so that a network can learn it."""
    random = np.random.default_rng(0)
    for split, count in counts:
        for label, name in enumerate(classes):
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(0, 40, (*size, 3)) + 200 * label // (len(classes) - 1)
                Image.fromarray(pixels.astype(np.uint8)).save(root / split / name / f"{number}.{ending}")
    return root


POISON = """
import torch
from bench.distortions.elastic import Elastic

def refuse(*arguments, **keywords):
    raise RuntimeError("CUDA error: device-side assert triggered")

class Poison(Elastic):
    def context(self, images, draws):
        if images.is_cuda:
            images.flatten()[torch.full((1,), 10**9, device=images.device)].item()
        elif len(images) > 6:
            torch.nn.functional.cross_entropy = torch.ones = refuse
            refuse()
        return {}
"""


def poisoned(folder):
    """A distortion after which its process can compute nothing more, on a GPU for real."""
    (folder / "distortion").mkdir(exist_ok=True)
    (folder / "distortion" / "poison.yaml").write_text("_target_: poison.Poison\nladder: [1, 2]\n")
    (folder / "poison.py").write_text(POISON)
    return ["run", *TINY, "rows=[poison,none]", "columns=linf", f"out={folder / 'out'}", "--config-dir", folder]
