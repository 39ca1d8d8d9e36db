"""The jobs that one command asks of one folder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from bench.devices.hardware import default_device
from bench.errors import require
from bench.planning.extension_registry import ExtensionRegistry
from bench.planning.jobs import EvalJob, TrainJob
from bench.planning.launcher import Launcher
from bench.store.catalogue import Catalogue
from bench.store.cells import SWEEP, Cell, Row
from bench.store.folder import SweepFolder
from bench.store.plans import StoredPlan

MOST_JOBS = 200_000


@dataclass
class Plan:
    """Finished jobs are in it too."""

    folder: SweepFolder
    launcher: Launcher
    study: str = SWEEP
    cells: list[Cell] = field(default_factory=list)
    trainings: dict[str, TrainJob] = field(default_factory=dict)
    evaluations: dict[str, EvalJob] = field(default_factory=dict)
    preparations: list[Callable[[], None]] = field(default_factory=list)
    """Small writes to the folder that come before the jobs."""
    settings: list[dict[str, Any]] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)
    retrain: bool = False
    dry_run: bool = False
    rows: dict[str, Row] = field(default_factory=dict)
    imported: set[str] = field(default_factory=set)
    """The ids of the models whose weights it brings with it."""
    _listed: set[tuple] = field(default_factory=set)

    def tell(self, note: str) -> None:
        self.notes[note] = None

    @cached_property
    def catalogue(self) -> Catalogue:
        """The folder as it was before this plan."""
        return Catalogue(self.folder)

    @cached_property
    def extensions(self) -> ExtensionRegistry:
        return ExtensionRegistry(self.folder, lambda: self.catalogue)

    def get_stored_plan(self) -> StoredPlan:
        settings = [*self.settings[:-1], self.settings[-1] | self.extensions.get_plan_entries()]
        return StoredPlan.of(self.study, self.cells, settings)

    def claim_name(self, row: Row) -> None:
        require(
            self.rows.setdefault(row.name, row).id == row.id,
            f"two different rows would both be named '{row.name}'; tell them apart with name= or dataset.name=, or "
            "run them one after the other",
        )

    def add(self, row: Row, job: EvalJob) -> None:
        require(len(self.cells) < MOST_JOBS, f"the sweep has over {MOST_JOBS:,} evaluations; split it among folders")
        self.evaluations[job.id] = job
        if (key := (job.id, row.name, job.column.attack, job.column.measurement)) not in self._listed:
            self._listed.add(key)
            self.cells.append(Cell(job.id, row, job.column))


def get_planning_device(launcher: Launcher) -> torch.device:
    return default_device("cpu" if launcher.kind == "slurm" else launcher.device)


Plans = dict[Path, Plan]
