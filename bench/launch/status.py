"""The state of every job of a folder, from its files and from squeue. It imports no PyTorch and no pandas."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from bench.errors import UsageError
from bench.launch.slurm.queue import Queue, Submitted
from bench.launch.slurm.reasons import in_words
from bench.store.catalogue import Catalogue
from bench.store.cells import Cell, Row
from bench.store.claims import held_jobs

DONE, RUNNING, QUEUED, FAILED, CANCELLED, BLOCKED, MISSING = STATES = (
    "done", "running", "queued", "failed", "cancelled", "blocked", "missing",
)  # fmt: skip
LOG_TAIL = 2000
MOST_NAMED = 4


@dataclass(frozen=True)
class JobState:
    state: str
    cause: str = ""
    log: str = ""


class Status:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self.folder = catalogue, (folder := catalogue.folder)
        self.warning = ""
        queue = Queue(folder)
        try:
            queue.refresh()
        except UsageError as error:
            self.warning = f"{error}. Queued jobs are shown as missing."
        latest = {key: element for element in queue.elements for key in element.keys}
        latest |= {key: element for element in queue.live() for key in element.keys if not latest[key].is_live}
        self._submitted: dict[str, list[Submitted]] = defaultdict(list)
        for key, element in latest.items():
            self._submitted[_job(key)].append(element)
        self._live = queue.live()
        self._claimed = held_jobs(folder)
        self._failures = {_job(file.stem): file for file in (folder.scratch / "failures").glob("*.json")}

    def waiting(self) -> list[str]:
        """A line for each of Slurm's reasons, with its jobs."""
        ids: dict[str, list[str]] = defaultdict(list)
        for element in self._live:
            if element.listed and element.state not in ("RUNNING", "COMPLETING"):
                reason = element.listed.reason if element.state == "PENDING" else element.listed.state
                ids[reason].append(element.id)
        return [
            f"waiting: {len(each)} Slurm job{'s' * (len(each) > 1)} ({', '.join(each[:MOST_NAMED])}"
            f"{', …' * (len(each) > MOST_NAMED)}): {in_words(reason)}"
            for reason, each in ids.items()
        ]

    def training(self, row: Row) -> JobState:
        return JobState(DONE) if self._catalogue.model(row.id) else self.unfinished(row.id)

    def evaluation(self, cell: Cell) -> JobState:
        if cell.record:
            return JobState(DONE)
        found, training = self.unfinished(cell.id), self.training(cell.row).state
        return JobState(BLOCKED) if training == FAILED and found.state != RUNNING else found

    def unfinished(self, job_id: str) -> JobState:
        if job_id in self._failures and (failure := self.folder.read(self._failures[job_id])):
            return JobState(FAILED, failure["cause"], failure["log"])
        elements = self._submitted.get(job_id, [])
        live = [element for element in elements if element.is_live]
        # A job that runs several tasks in turn is at work only on the one that it has claimed.
        started = any(element.state == "RUNNING" and len(element.keys) == 1 for element in live)
        if started or (job_id in self._claimed and (live or not elements or self._runs_locally(job_id))):
            return JobState(RUNNING)
        if live:
            return JobState(QUEUED)
        ended = [element for element in elements if element.state != "COMPLETED"] or elements
        if not ended:
            return JobState(MISSING)
        last = ended[-1]
        if last.cancelled or last.state == "CANCELLED" or (last.state is None and not last.log.exists()):
            return JobState(CANCELLED)
        said = f"Slurm says {last.state}" if last.state else "the job ended without a result"
        return JobState(FAILED, f"{said}; its log ends: {_last_line(last.log)}", str(last.log))

    def _runs_locally(self, job_id: str) -> bool:
        """Whether the claim is a local run's, and not one that a killed Slurm job left on another host."""
        holder = self.folder.read(self.folder.scratch / "claims" / job_id)
        return bool(holder) and holder["slurm_job"] is None


def _job(key: str) -> str:
    return key.partition("@")[0]


def _last_line(log: Path) -> str:
    if not log.exists():
        return "(there is none; can the node write to this folder?)"
    with log.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - LOG_TAIL))
        return stream.read().decode(errors="replace").strip().rpartition("\n")[2]
