"""How long a pass takes on the device that will run it."""

import time
from collections import defaultdict
from functools import cached_property

import torch

from bench.devices.fast_path import FastPath
from bench.devices.hardware import default_device, device_name
from bench.evaluation.evaluator import default_batch_size
from bench.launch.slurm.submit import site_name
from bench.models.blueprint import Blueprint
from bench.models.surrogate import Surrogate
from bench.models.unregistered import move_model
from bench.planning.jobs import Task, TrainJob
from bench.planning.plan import Plan
from bench.store.identity import digest
from bench.store.records import Record

OVERHEAD = 1.6
"""Rendering, projecting and checking, beside a small network's bare passes. It is less for a large one."""
TIMED_SECONDS = 0.3


class Stopwatch:
    """Prefers the folder's finished jobs of the same kind. Failing those, a local device is timed now."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._timed: dict[str, float] = {}

    def seconds(self, task: Task) -> float | None:
        trains, launcher = isinstance(task.job, TrainJob), self.plan.launcher
        network = digest(task.job.blueprint.definition)
        where = site_name(launcher.train if trains else launcher.eval) if launcher.kind == "slurm" else self._here
        if runs := self._finished.get((trains, network, where)):
            return task.passes * runs[0] / runs[1]
        if launcher.kind == "slurm":
            return None
        if network not in self._timed:
            self._timed[network] = OVERHEAD * self._time_pass(task.job.blueprint)
        return task.passes * self._timed[network]

    @cached_property
    def _here(self) -> str:
        return device_name(default_device(self.plan.launcher.device))

    @cached_property
    def _finished(self) -> dict[tuple[bool, str, str], list[float]]:
        """Seconds and planned passes, summed."""
        folder = self.plan.folder
        totals: dict[tuple[bool, str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])

        def count(trains: bool, model: Record, record: Record) -> None:
            if run := record.get("run"):
                where = run["device"] if run["launcher"] == "local" else run["launcher"]
                total = totals[trains, digest(model["definition"]["model"]), where]
                total[:] = total[0] + run["seconds"], total[1] + run["planned_passes"]

        models = {file.parent.name: folder.read(file) for file in folder.path.glob("models/*/record.json")}
        for model in filter(None, models.values()):
            count(True, model, model)
        for record in filter(None, map(folder.read, folder.path.glob("evals/*/record.json"))):
            if model := models.get(record["definition"]["model"]):
                count(False, model, record)
        return totals

    def _time_pass(self, blueprint: Blueprint) -> float:
        device = default_device(self.plan.launcher.device)
        torch.set_num_threads(self.plan.launcher.chosen_threads or 1)
        images = torch.rand(2, *blueprint.shape, device=device)
        fast = FastPath.on(device, self.plan.launcher.tuned)
        size = default_batch_size(images, fast)
        network = Surrogate(move_model(blueprint.build(), device).eval(), images, fast, size)
        images = images[:1].repeat(size, 1, 1, 1).requires_grad_()
        times: list[float] = []
        while len(times) < 2 or sum(times) < TIMED_SECONDS:
            started = time.perf_counter()
            torch.autograd.grad(network(images).sum(), images)[0].sum().item()
            times.append(time.perf_counter() - started)
        return min(times) / len(images)
