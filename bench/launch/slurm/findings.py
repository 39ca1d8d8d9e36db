"""What a job of a smoke test finds on its node. Each answer is saved at once, in case the next question kills it."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from bench.launch.failures import one_line
from bench.planning.launcher import JOB_KINDS
from bench.store.files import write_json
from bench.store.folder import SweepFolder

if TYPE_CHECKING:
    from bench.planning.jobs import Task


def record(folder: SweepFolder, kind: str, rank: int, tasks: list[Task]) -> None:
    questions: dict[str, Callable[[], str]] = {"node": _node, "folder": lambda: _folder(folder), "Python": _python}
    if tasks:
        questions |= {"PyTorch": _pytorch, "GPU": _gpus, "data": lambda: _data(tasks[0])}
    found = {}
    for topic, question in questions.items():
        try:
            found[topic] = question()
        except Exception as error:
            found[topic] = f"FAILED: {one_line(error)}"
        write_json(folder.scratch / "findings" / f"{kind}-{rank:04d}.json", found)


def lines(folder: SweepFolder) -> list[str]:
    listed = []
    for kind in JOB_KINDS:
        files = sorted((folder.scratch / "findings").glob(f"{kind}-*.json"))
        for rank, file in enumerate(files):
            listed.append(f"The {kind} job{f', process {rank},' * (len(files) > 1)} found")
            listed += [f"  {topic:<8} {answer}" for topic, answer in (folder.read(file) or {}).items()]
    return listed


def _node() -> str:
    said = {key: os.environ.get(key, "?") for key in ("SLURMD_NODENAME", "SLURM_JOB_PARTITION", "SLURM_CPUS_ON_NODE")}
    return "{}, in the partition {}; CPUs: {}".format(*said.values())


def _folder(folder: SweepFolder) -> str:
    return f"shared and writable, with {shutil.disk_usage(folder.path).free / 1e9:,.0f} GB free"


def _python() -> str:
    return f"{platform.python_version()} at {sys.executable}"


def _pytorch() -> str:
    import torch

    return f"{torch.__version__}, built {f'for CUDA {torch.version.cuda}' if torch.version.cuda else 'without CUDA'}"


def _gpus() -> str:
    import torch

    from bench.devices.hardware import checked_device, usable_gpus

    gpus = [torch.cuda.get_device_properties(checked_device(each)) for each in usable_gpus("auto")]
    seen = ", ".join(f"{each.name} ({each.total_memory / 2**30:.0f} GiB)" for each in gpus)
    return f"{seen or 'none that PyTorch sees'}; Slurm gave {os.environ.get('SLURM_GPUS_ON_NODE', 'none')}"


def _data(task: Task) -> str:
    import numpy as np

    from bench.data.loading import load_data

    data = load_data(task.job.dataset)
    data.test.read(np.arange(1))
    counts = f"{len(data.train.labels) if data.train else 0:,} training and {len(data.test.labels):,} test images"
    return f"{data.name}, {counts}, read from {task.job.dataset.root or 'the package'}"
