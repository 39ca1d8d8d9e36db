"""A local worker process, from both ends of its pipe."""

import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

import torch

from bench.control import Control, Interrupted
from bench.devices.hardware import checked_device
from bench.errors import UsageError
from bench.interrupts import interrupts_held
from bench.launch.failures import record_failure
from bench.launch.worker import Worker
from bench.planning.jobs import Task
from bench.planning.launcher import KEEP_MEMORY, Launcher
from bench.store.folder import SweepFolder

REPORT_SECONDS = 0.25
STOP = signal.SIGINT


class Ready(NamedTuple):
    """A worker's first message."""

    fault: str | None
    memory: int = 0
    """Free on its GPU."""


class Notice(NamedTuple):
    text: str


class Finished(NamedTuple):
    cause: str | None
    """Of the failure, if it failed."""


@dataclass
class Slot:
    device: torch.device
    folder: SweepFolder
    launcher: Launcher
    process: BaseProcess | None = None
    pipe: Connection | None = None
    task: Task | None = None

    def spawn(self) -> None:
        os.environ.update(KEEP_MEMORY | os.environ)
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, self.folder.path, self.device, self.launcher))
        resource_tracker.ensure_running()  # It would unblock the signal as it starts.
        with interrupts_held():
            self.process.start()
        far_end.close()

    def start(self, task: Task, threads: int) -> None:
        if self.pipe is None:
            self.spawn()
        assert self.pipe
        with suppress(ConnectionError):  # If it has died, `receive` says so.
            self.pipe.send((task, threads))
        self.task = task

    def receive(self) -> Ready | Notice | Finished | float:
        """A float is the share of the task that is done."""
        assert self.pipe and self.process
        try:
            message = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.close()
            message = Ready(f"the worker died with status {self.process.exitcode}; -9 often means no memory")
        if isinstance(message, Ready) and message.fault and self.task:
            message = Finished(record_failure(self.folder, self.task.key, ChildProcessError(message.fault)))
        if isinstance(message, Finished):
            self.task = None
            if message.cause is not None:
                self.close()  # After a CUDA error a process can run no kernel, so the next task gets a new one.
        return message

    def interrupt(self) -> None:
        """Its task is saved as far as it got."""
        if self.task and self.process and self.process.pid and self.process.is_alive():
            os.kill(self.process.pid, STOP)
        if self.pipe:
            self.pipe.close()

    def close(self) -> None:
        if self.pipe and self.process and self.process.pid:
            self.pipe.close()
            self.process.join()
        self.pipe = None


def _serve(pipe: Connection, path: Path, device: torch.device, launcher: Launcher) -> None:
    stop = threading.Event()
    signal.signal(STOP, lambda *_: stop.set())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [STOP])
    threading.Thread(target=_die_with_parent, daemon=True).start()
    reported = 0.0

    def report(share: float) -> None:
        nonlocal reported
        if time.monotonic() - reported > REPORT_SECONDS and not stop.is_set():
            reported = time.monotonic()
            pipe.send(share)

    control = Control(launcher.checkpoint_seconds, 0, stop.is_set, report, lambda text: pipe.send(Notice(text)))
    folder = SweepFolder(path)
    with suppress(EOFError, ConnectionError, Interrupted):
        pipe.send(ready := _open_device(device))
        while not (ready.fault or stop.is_set()):
            task, threads = pipe.recv()
            torch.set_num_threads(threads)
            cause = None
            try:
                Worker(folder, device, control, "local", threads, launcher.tuned).run(task)
            except Interrupted:
                raise
            except Exception as error:
                cause = record_failure(folder, task.key, error)
            pipe.send(Finished(cause))


def _open_device(device: torch.device) -> Ready:
    if device.type != "cuda":
        return Ready(None)
    try:
        torch.cuda.set_device(checked_device(device))
    except UsageError as error:
        return Ready(str(error))
    return Ready(None, torch.cuda.mem_get_info(device)[0])


def _die_with_parent() -> None:
    """After a `kill -9` of the launcher, its workers must not compute on beside the next run."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
