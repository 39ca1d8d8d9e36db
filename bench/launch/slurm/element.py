"""What runs inside a Slurm job. PyTorch is imported only once the signal handlers are in place."""

from __future__ import annotations

import os
import pickle
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import submitit

from bench.control import Control, Interrupted, NotTrained
from bench.errors import UsageError, require
from bench.extensions.loading import make_importable
from bench.launch.failures import record_failure
from bench.launch.slurm import findings
from bench.launch.slurm.commands import Slurm
from bench.launch.slurm.requeue import requeue
from bench.planning.launcher import REPORT, Launcher
from bench.store.claims import claim_file
from bench.store.folder import SweepFolder

if TYPE_CHECKING:
    import torch

    from bench.planning.jobs import Task

WARNING_SECONDS = 120
"""How long before its time limit a job is told to save."""
MOST_SECONDS_AFTER_SIGTERM = 10


@dataclass
class SlurmJob:
    folder: Path
    config_dirs: list[Path]
    launcher: Launcher
    kind: str
    site: str
    cluster: str | None
    minutes: int | None
    kill_wait: int
    has_gpus: bool
    work: Path = Path()

    def tasks_file(self, place: int) -> Path:
        """It holds an element's tasks, and whether the report follows them."""
        return self.work / f"{place}.pkl"

    @property
    def warning_seconds(self) -> int:
        return min(WARNING_SECONDS, 30 * (self.minutes or WARNING_SECONDS))

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        return submitit.helpers.DelayedSubmission(self)

    def __call__(self) -> None:
        self._signals: set[int] = set()
        self._started, self._advanced = time.monotonic(), False
        seconds = self.launcher.checkpoint_seconds
        self._control = Control(seconds, self.warning_seconds / 2, lambda: bool(self._signals), self._advance)
        for number in (signal.SIGUSR2, signal.SIGTERM):
            signal.signal(number, self._note)
        self._environment, self._folder = submitit.JobEnvironment(), SweepFolder(self.folder)
        make_importable(self.config_dirs)  # For what the user's code imports late, and the snapshot therefore lacks.
        tasks, reports = pickle.loads(self.tasks_file(int(self._environment.array_task_id or 0)).read_bytes())
        if self.launcher.smoke:
            findings.record(self._folder, self.kind, self._environment.global_rank, tasks)
        succeeded = self._run(tasks) if tasks else True
        if reports and self._environment.global_rank == 0:
            self._report()
        if not succeeded:
            sys.exit(1)

    def _note(self, received: int, _: object) -> None:
        self._signals.add(received)
        if received == signal.SIGTERM:  # SIGKILL follows, or the end of a grace time of which we know nothing.
            seconds = min(self.kill_wait / 3, MOST_SECONDS_AFTER_SIGTERM)
            self._control.grace_seconds = min(self._control.grace_seconds, seconds)

    def _advance(self, share: float) -> None:
        self._advanced = True

    def _fail(self, key: str, error: BaseException) -> None:
        record_failure(self._folder, key, error, self._environment.paths.stdout)

    def _report(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # There is nothing to save.
        if self._signals and (self.kind != REPORT or signal.SIGTERM in self._signals):
            self._stop(REPORT)
        from bench.report.write import write_report

        try:
            write_report(self._folder)
        except Exception as error:
            self._fail(REPORT, error)
            raise

    def _device(self, tasks: list[Task]) -> torch.device:
        from bench.devices.hardware import default_device, require_gpu
        from bench.training.distributed import join_process_group

        environment, site = self._environment, getattr(self.launcher, self.kind)
        # A site may add a GPU to the request.
        is_given = self.has_gpus or (site.gpus is None and os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0")
        try:
            if is_given and self.launcher.device != "cpu":
                require_gpu()
            device = default_device(self.launcher.device)
        except UsageError as error:
            for task in tasks:
                self._fail(task.key, error)
            sys.exit(str(error))
        if environment.num_tasks == 1:
            return device
        host = Slurm(self.cluster).node_address(environment.hostnames[0])
        address = f"{host}:{submitit.helpers.TorchDistributedEnvironment().master_port}"
        return join_process_group(
            address, environment.global_rank, environment.local_rank, environment.num_tasks, device
        )

    def _run(self, tasks: list[Task]) -> bool:
        import torch

        from bench.devices.hardware import is_usable
        from bench.launch.worker import Worker
        from bench.planning.jobs import TrainJob

        environment, folder = self._environment, self._folder
        cpus = int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_PER_GPU") or 1)
        torch.set_num_threads(self.launcher.threads or cpus)
        if int(os.environ.get("SLURM_RESTART_COUNT", "0")) and environment.num_tasks == 1:
            tasks = [task for task in tasks if not folder.failure(task.key).exists()] or tasks
        trainings = [task for task in tasks if isinstance(task.job, TrainJob)]
        # A claim that is left over marks an evaluation that killed its job, and it must not hold up the others again.
        evaluations = sorted(tasks[len(trainings) :], key=lambda task: claim_file(folder, task.key).exists())
        device, succeeded = self._device(tasks), True
        worker = Worker(folder, device, self._control, self.site, cpus, self.launcher.tuned)
        for part in (trainings, evaluations if environment.global_rank == 0 else []):
            for task in part:
                try:
                    print(task.job.title, flush=True)
                    worker.run(task)
                except Interrupted:
                    self._stop(task.key)
                except NotTrained as error:
                    print(error, flush=True)
                    succeeded = False
                except Exception as error:
                    sys.excepthook(type(error), error, error.__traceback__)
                    self._fail(task.key, error)
                    succeeded = False
                    if torch.distributed.is_initialized():
                        sys.exit(1)  # The others are waiting for this process, and only its exit releases them.
                    if task is not (trainings + evaluations)[-1] and not is_usable(device):
                        # After a CUDA error this process can run no kernel, so the other tasks need a new one.
                        self._requeue(task.key)
                        sys.exit(1)
            if torch.distributed.is_initialized():
                torch.distributed.barrier()
                torch.distributed.destroy_process_group()
        return succeeded

    def _stop(self, key: str) -> NoReturn:
        """The work is saved. After SIGTERM it is the batch script that tells preemption from `scancel`."""
        if self._environment.global_rank > 0:
            sys.exit(0)  # Anything else would make srun kill the first process before it has saved.
        if signal.SIGTERM not in self._signals:
            if self.minutes and not self._advanced and time.monotonic() - self._started > 30 * self.minutes:
                self._fail(
                    key, UsageError(f"{self.minutes} minutes are too few to get as far as the first save; raise them")
                )
            else:
                self._requeue(key)
        print("saved; stopping on a signal", flush=True)
        sys.exit(1)

    def _requeue(self, key: str) -> None:
        try:
            require(
                int(os.environ.get("SLURM_RESTART_COUNT", "0")) < self.launcher.max_requeues,
                "it has been requeued launcher.max_requeues times; raise its minutes, or run again",
            )
            print("saved; requeueing", flush=True)
            requeue(self._environment.job_id, self.cluster, lambda: signal.SIGTERM in self._signals)
        except UsageError as error:
            self._fail(key, error)
