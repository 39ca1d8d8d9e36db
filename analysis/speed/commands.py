"""The commands themselves: their overhead, and how time and memory grow."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from analysis.subjects import Subjects

MEMORY_PROBE = """
import resource, sys
from pathlib import Path
import torch
from bench.cli.config import Composer
from bench.control import Control
from bench.planning.backlog import backlog
from bench.planning.trained_rows import TrainingPlanner
from bench.launch.worker import Worker
torch.set_num_threads(1)
planner = TrainingPlanner(Composer([]).runs(sys.argv[1:], False)[0].settings())
plan = planner.plan_in({})
planner.add_sweep(plan, True)
for task in backlog(plan):
    Worker(plan.folder, torch.device("cpu"), Control(), "local").run(task)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""


def seconds_of(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "bench", *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def _job_seconds(folder: Path, pattern: str) -> float:
    return sum(json.loads(file.read_bytes())["run"]["seconds"] for file in folder.glob(f"{pattern}/*/record.json"))


def default_sweep(subjects: Subjects) -> Iterator[dict]:
    """The default sweep, and the commands on its folder"""
    with tempfile.TemporaryDirectory() as out:
        wall = seconds_of("run", f"out={out}", "launcher.device=cpu")
        ideal = _job_seconds(Path(out), "*") / len(os.sched_getaffinity(0))
        yield {"command": "its jobs ÷ the workers", "s": round(ideal, 1), "verdict": ""}
        yield {"command": "bench run", "s": round(wall, 1), "verdict": "ok" if wall <= 1.15 * ideal else "FAIL"}
        for title, limit, arguments in (
            ("bench run, again", 10, ["run", f"out={out}"]),
            ("bench report", 30, ["report", out]),
            ("bench status", 1, ["status", out]),
            ("bench --help", 1, ["--help"]),
        ):
            seconds = seconds_of(*arguments)
            yield {"command": title, "s": round(seconds, 2), "verdict": "ok" if seconds <= limit else "FAIL"}


def growth(subjects: Subjects) -> Iterator[dict]:
    """One worker's time and peak memory for an L2 ladder, at the usual number of images and at ten times as many"""
    for images in (1000, 10_000):
        with tempfile.TemporaryDirectory() as out:
            arguments = [
                "dataset=folder",
                f"dataset.root={subjects.root}",
                "rows=none",
                "columns=l2",
                "train.images=4000",
            ]
            arguments += ["train.epochs=3", f"eval.images={images}", f"out={out}"]
            memory = subprocess.run([sys.executable, "-c", MEMORY_PROBE, *arguments], check=True, capture_output=True)
            yield {
                "images": images,
                "s": round(_job_seconds(Path(out), "evals"), 1),
                "MB": int(memory.stdout),
                "verdict": "",
            }
