"""Progress bars on a terminal, and a line per finished task anywhere else."""

import time
from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn
from rich.table import Column

from bench.planning.jobs import Task


class SweepProgress:
    def __init__(self, tasks: list[Task]) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        name = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=60))
        columns = name, BarColumn(20), TaskProgressColumn()
        self.bars = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.failures: list[tuple[Task, str]] = []
        self._notices: set[str] = set()
        self._count, self._finished = len(tasks), 0
        self._total, self._done = sum(task.passes for task in tasks), 0.0
        self._overall = self.bars.add_task("", total=1)
        self._running: dict[str, tuple[TaskID, float]] = {}
        self._started = time.monotonic()

    def __enter__(self) -> "SweepProgress":
        self.bars.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.console.is_terminal:
            self.bars.stop()

    def start(self, task: Task) -> None:
        self._running[task.key] = self.bars.add_task(f"  {task.job.title}", total=1), 0.0

    def advance(self, task: Task, share: float) -> None:
        bar, before = self._running[task.key]
        self._running[task.key] = bar, share
        self._done += (share - before) * task.passes
        self.bars.update(bar, completed=share)
        self.bars.update(self._overall, completed=self._done / self._total, description=self._summary())

    def finish(self, task: Task, cause: str | None) -> None:
        self._finished += 1
        self.advance(task, 1.0)
        self.bars.remove_task(self._running.pop(task.key)[0])
        if cause is not None:
            self.failures.append((task, cause))
            self.console.print(f"failed: {task.job.title}: {cause}")
        elif not self.console.is_terminal:
            self.console.print(f"{self._summary()}: {task.job.title}")

    def warn(self, task: Task, notice: str) -> None:
        """Once, however many jobs have the same to say. Each job's record has its own."""
        if notice not in self._notices:
            self._notices.add(notice)
            self.console.print(f"{task.job.title}: {notice}")

    def drop(self, tasks: list[Task]) -> None:
        """Tasks that will not run, because what they wait for has failed."""
        self._count -= len(tasks)
        self._total -= sum(task.passes for task in tasks)

    def _summary(self) -> str:
        left = (time.monotonic() - self._started) * max(self._total / max(self._done, 1) - 1, 0)
        estimate = f", about {timedelta(seconds=round(left))} left" if self._done > 0.002 * self._total else ""
        return f"{self._finished}/{self._count} jobs{estimate}"
