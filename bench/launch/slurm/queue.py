"""What a folder has submitted, and what Slurm says of it now."""

import os
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.launch.slurm.commands import ENDED, Listed, Slurm
from bench.planning.launcher import REPORT
from bench.store.files import write_json
from bench.store.folder import SweepFolder

SETTLING_PAUSES = (1, 2, 4, 8, 15, 15)
IDS_PER_COMMAND = 500
UNKNOWN = "?"
"""Stands for a job's id until sbatch has given it."""


@dataclass
class Submitted:
    """One Slurm job or array element."""

    id: str
    name: str
    cluster: str | None
    keys: list[str]
    lane: int | None
    log: Path
    listed: Listed | None
    """None once Slurm has forgotten it."""
    cancelled: bool

    @property
    def is_live(self) -> bool:
        return self.listed is not None and self.listed.state not in ENDED

    @property
    def state(self) -> str | None:
        return self.listed and self.listed.state


class Queue:
    def __init__(self, folder: SweepFolder) -> None:
        self.folder = folder
        self.home = folder.scratch / "slurm"
        self.elements: list[Submitted] = []
        """Oldest first."""
        files = sorted((self.home / "submitted").glob("*.json"))
        self._last = int(files[-1].stem) if files else 0
        records = {file: record for file in files if (record := folder.read(file))}
        # A copy of a folder must not take the original's jobs for its own.
        self._records = {file: each for file, each in records.items() if each["folder"] == str(folder.path.resolve())}
        self._listings: dict[tuple[str | None, int], dict[str, Listed]] = {}

    def _listing(self, cluster: str | None, user: int) -> dict[str, Listed]:
        if (cluster, user) not in self._listings:
            self._listings[cluster, user] = Slurm(cluster).jobs(user)
        return self._listings[cluster, user]

    def refresh(self) -> "Queue":
        self._listings = {}
        elements: list[Submitted] = []
        cancelled = set(self.folder.read(self.home / "cancelled.json") or [])
        for record in self._records.values():
            name, cluster = record["name"], record.get("cluster")
            listing = self._listing(cluster, record.get("user", os.getuid()))
            if _is_unconfirmed(record):
                named = (slurm_id.partition("_")[0] for slurm_id, job in listing.items() if job.name == name)
                if not (found_id := next(named, None)):
                    continue
                record["elements"] = _with_id(record["elements"], found_id)
            for place, (slurm_id, keys) in enumerate(record["elements"].items()):
                # Slurm reuses ids in the end, but not our names.
                listed = found if (found := listing.get(slurm_id)) and found.name == name else None
                lane = record["lanes"][place] if "lanes" in record else len(elements)
                log = self.home / f"{slurm_id}_0_log.out"
                elements.append(Submitted(slurm_id, name, cluster, keys, lane, log, listed, slurm_id in cancelled))
        self.elements = elements
        return self

    def settled(self) -> "Queue":
        """A job that is completing may be cancelled or about to be requeued, so wait to see which."""
        undecided = self.refresh()._completing()
        for pause in SETTLING_PAUSES:
            if undecided:
                time.sleep(pause)
                undecided &= self.refresh()._completing()
        return self

    def _completing(self) -> set[str]:
        return {element.id for element in self.elements if element.state == "COMPLETING"}

    def live(self) -> list[Submitted]:
        return [element for element in self.elements if element.is_live]

    def jobs_of_user(self, cluster: str | None) -> int:
        """The live ones, of this sweep or not, as of the last refresh."""
        return sum(job.state not in ENDED for job in self._listing(cluster, os.getuid()).values())

    def announce(self, name: str, cluster: str | None, keys: list[list[str]], lanes: list[int | None]) -> Path:
        """Before sbatch is called, so that the job is found by its name if sbatch never tells its id."""
        ids = [f"{UNKNOWN}_{place}" for place in range(len(keys))] if len(keys) > 1 else [UNKNOWN]
        record = {"folder": str(self.folder.path.resolve()), "name": name, "cluster": cluster, "user": os.getuid()}
        self._last += 1
        file = self.home / "submitted" / f"{self._last:08d}.json"
        self._records[file] = record | {"elements": dict(zip(ids, keys, strict=True)), "lanes": lanes}
        write_json(file, self._records[file])
        return file

    def confirm(self, file: Path, slurm_id: str) -> list[str]:
        """Returns the ids of its elements."""
        record = self._records[file]
        record["elements"] = _with_id(record["elements"], slurm_id)
        write_json(file, record)
        return list(record["elements"])

    def withdraw(self, file: Path) -> None:
        del self._records[file]
        file.unlink()

    def cancel(self, elements: list[Submitted]) -> None:
        # The latest first, since cancelling a job releases those that wait for it.
        by_cluster = defaultdict(list)
        for element in sorted(elements, key=lambda element: REPORT in element.keys)[::-1]:
            by_cluster[element.cluster].append(element.id)
        for cluster, ids in by_cluster.items():
            for first in range(0, len(ids), IDS_PER_COMMAND):
                Slurm(cluster).run("scancel", "--quiet", *ids[first : first + IDS_PER_COMMAND])
        for element in elements:
            element.cancelled = True
        write_json(self.home / "cancelled.json", [element.id for element in self.elements if element.cancelled])


def _is_unconfirmed(record: dict[str, Any]) -> bool:
    return next(iter(record["elements"])).startswith(UNKNOWN)


def _with_id(elements: dict[str, list[str]], slurm_id: str) -> dict[str, list[str]]:
    return {name.replace(UNKNOWN, slurm_id): keys for name, keys in elements.items()}
