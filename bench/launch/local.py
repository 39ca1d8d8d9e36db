"""Runs tasks on this machine: on each GPU one process or a few, or else as many as fill the cores."""

import sys
from collections import deque
from collections.abc import Iterable
from multiprocessing.connection import wait

import torch

from bench.devices.hardware import usable_cores, usable_gpus
from bench.errors import require
from bench.interrupts import stop_if_interrupted
from bench.launch.failures import forget_failure
from bench.launch.progress import SweepProgress
from bench.launch.slots import Finished, Notice, Ready, Slot
from bench.planning.jobs import EvalJob, Task, TrainJob, shards
from bench.planning.plan import Plan
from bench.resolution import is_small

MOST_WORKERS_PER_GPU = 3
"""Small jobs spend much of their time on the host, so several can fill each other's gaps on one GPU."""
MEMORY_PER_WORKER = 6 * 2**30
MOST_SHARED_WEIGHTS = 5_000_000


def has_small_jobs(plan: Plan) -> bool:
    blueprints = {str(job.blueprint): job.blueprint for job in plan.evaluations.values()}.values()
    if not all(is_small(each.shape) and each.source == "builtin" for each in blueprints):
        return False
    with torch.device("meta"):
        weights = max(sum(map(torch.numel, each.build().parameters())) for each in blueprints)
    batches = [job.training.batch_size for job in plan.trainings.values()]
    return weights <= MOST_SHARED_WEIGHTS and max(batches, default=0) <= 512


class ReadyTasks:
    """Evaluations go first, so that a long sweep shows its results and its faults early.

    The last trainings overtake them, so that short jobs are left to keep every worker busy until the end.
    """

    def __init__(self, workers: int) -> None:
        self._last_trainings = 2 * workers
        self._trainings: deque[Task] = deque()
        self._evaluations: deque[Task] = deque()

    def add(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            (self._trainings if isinstance(task.job, TrainJob) else self._evaluations).append(task)

    @property
    def next_up(self) -> deque[Task]:
        """The queue whose turn it is. It is empty only if both are."""
        train = 0 < len(self._trainings) <= self._last_trainings or not self._evaluations
        return self._trainings if train else self._evaluations


class LocalLauncher:
    """Use it in a `with` block, which tries every GPU as it begins and stops the workers as it ends."""

    def __init__(self, plan: Plan, tasks: int) -> None:
        self.plan, self.cores = plan, usable_cores()
        devices = [torch.device("cpu")] * self.cores
        if gpus := usable_gpus(plan.launcher.device):
            per_gpu = max(1, min(MOST_WORKERS_PER_GPU, self.cores // len(gpus))) if has_small_jobs(plan) else 1
            devices = (gpus * per_gpu)[: max(tasks, len(gpus))]
        self.slots = [Slot(device, plan.folder, plan.launcher) for device in devices[: plan.launcher.workers]]

    def __enter__(self) -> "LocalLauncher":
        if self.slots[0].device.type == "cuda":
            try:
                self._try_gpus()
            except BaseException:
                self.__exit__()
                raise
        plan, launcher = self.plan, self.plan.launcher
        evaluations = sum(len(shards(job, launcher.shard_images)) for job in plan.evaluations.values())
        # From the whole plan and not from what is left of it, so that a resumed run computes the same numbers.
        self.threads = {
            kind: launcher.chosen_threads or max(1, self.cores // max(1, min(count, len(self.slots))))
            for kind, count in ((TrainJob, len(plan.trainings)), (EvalJob, evaluations))
        }
        return self

    def __exit__(self, *_: object) -> None:
        for slot in self.slots:
            slot.interrupt()
        for slot in self.slots:
            slot.close()

    def _try_gpus(self) -> None:
        """Keeps the workers that can run a kernel. A GPU in exclusive mode, or with little memory, keeps just one."""
        for slot in self.slots:
            slot.spawn()
        kept: list[Slot] = []
        faults = {}
        for slot in self.slots:
            ready, already_there = slot.receive(), sum(each.device == slot.device for each in kept)
            assert isinstance(ready, Ready)
            if ready.fault:
                faults[slot.device] = ready.fault
            if ready.fault or (already_there and ready.memory < (already_there + 1) * MEMORY_PER_WORKER):
                slot.close()
            else:
                kept.append(slot)
        require(kept, next(iter(faults.values()), ""))
        for device in faults.keys() - {slot.device for slot in kept}:
            print(f"{device} is left out: {faults[device]}", file=sys.stderr)
        self.slots = kept

    def run(self, tasks: list[Task], progress: SweepProgress) -> None:
        keys = {task.key for task in tasks}
        ready = ReadyTasks(len(self.slots))
        ready.add(task for task in tasks if task.after not in keys)
        waiting: dict[str | None, list[Task]] = {}
        for task in tasks:
            if task.after in keys:
                waiting.setdefault(task.after, []).append(task)
        while ready.next_up or self._busy():
            stop_if_interrupted()
            while (queue := ready.next_up) and (slot := self._free_slot(queue[0])):
                task = queue.popleft()
                forget_failure(self.plan.folder, task.key)
                slot.start(task, self.threads[type(task.job)])
                progress.start(task)
            for slot in self._heard_from():
                assert slot.task
                task = slot.task
                match slot.receive():
                    case float(share):
                        progress.advance(task, share)
                    case Notice(text):
                        progress.warn(task, text)
                    case Finished(cause):
                        progress.finish(task, cause)
                        followers = waiting.pop(task.key, [])
                        if cause is None:
                            ready.add(followers)
                            continue
                        for each in followers:  # The list grows, until it has all that wait in turn.
                            followers += waiting.pop(each.key, [])
                        progress.drop(followers)

    def _busy(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.task]

    def _free_slot(self, task: Task) -> Slot | None:
        used = sum(self.threads[type(slot.task.job)] for slot in self.slots if slot.task)
        if used and used + self.threads[type(task.job)] > self.cores and self.slots[0].device.type == "cpu":
            return None
        return next((slot for slot in self.slots if slot.task is None), None)

    def _heard_from(self) -> list[Slot]:
        pipes = wait([slot.pipe for slot in self._busy() if slot.pipe])
        return [slot for slot in self._busy() if slot.pipe in pipes]
