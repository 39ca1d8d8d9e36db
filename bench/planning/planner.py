"""The columns and evaluation jobs of one run, which every kind of row shares."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from bench.attacks.base import Attack
from bench.data.folders import FolderSplit
from bench.data.loading import load_data
from bench.data.sampling import evaluation_sample, is_balanced
from bench.errors import require, unknown
from bench.evaluation import protocols
from bench.evaluation.ensemble import Ensemble
from bench.extensions.definitions import Definition
from bench.extensions.inputs import strip_absolute_paths
from bench.models.blueprint import Blueprint
from bench.planning.extension_registry import observe_steady_reads
from bench.planning.fingerprints import identity_in, place_of
from bench.planning.jobs import EvalJob
from bench.planning.plan import Plan, Plans, get_planning_device
from bench.planning.settings import Settings, as_list
from bench.planning.threats import Laddered, laddered
from bench.preferences import with_preferences
from bench.store.cells import SWEEP, Column, Row
from bench.store.file_digests import copy_cache
from bench.store.folder import FORMAT, SweepFolder
from bench.store.identity import make_directory_name
from bench.units import checked_range

DEFAULT_IMAGES = 1000
RUNS = Path("results") / "runs"


class Planner:
    """Turns one run's settings into rows and columns."""

    def __init__(self, settings: Settings) -> None:
        settings.launcher.validate()
        checked_range(settings.pixel_range)
        self.ensemble = Ensemble.of(settings.protocol, settings.attacks)
        for key, seed in (("seed", settings.seed), ("eval.seed", settings.eval.seed)):
            require(0 <= seed < 2**32, f"{key}={seed} must be from 0 to {2**32 - 1}")
        for key, count in (("images", settings.eval.images), ("batch_size", settings.eval.batch_size)):
            whole = count in (None, "all") or (type(count) is int and count > 0)
            require(whole, f"eval.{key}={count} must be a whole number, at least 1")
        self.settings = settings
        self.data = load_data(settings.dataset)
        known = {name for each in settings.distortions.values() for name in each.get("ladders", {})}
        if settings.dataset.ladders not in (None, *known):
            raise unknown("dataset.ladders", settings.dataset.ladders or "", known)
        self.out = Path(settings.out or RUNS / make_directory_name(settings.title or self.data.name)).absolute()
        self.threat = self._threats(settings.protocol.preferences)
        """By name, as a column."""
        self._distortion_entries: dict[int, dict[str, Any]] = {}
        self._column = cache(self._new_column)

    def _threats(self, preferred: Any) -> Callable[[str], Laddered]:
        entries = with_preferences(self.settings.distortions, preferred, self.settings.chosen)
        return cache(lambda name: laddered(replace(self.settings, distortions=entries), name, self.data))

    def plan_in(self, plans: Plans, study: str = SWEEP) -> Plan:
        """The plan for this run's folder, which the runs of a `-m` may share."""
        settings = self.settings
        if self.out not in plans:
            folder = SweepFolder(self.out)
            plans[self.out] = Plan(folder, settings.launcher, study, retrain=settings.retrain, dry_run=settings.dry_run)
        plan = plans[self.out]
        require(
            (plan.launcher, plan.retrain, plan.dry_run) == (settings.launcher, settings.retrain, settings.dry_run),
            "the runs of a -m that share a folder must agree on launcher, retrain and dry_run",
        )
        self._extensions = plan.extensions
        self.ensemble = Ensemble.of(settings.protocol, settings.attacks, self._identify_attack)
        plan.settings.append(self._shareable())
        self.test_identity = identity_in(plan, self.data, settings.dataset, "test", is_balanced(self.data.test.labels))
        if settings.launcher.kind == "slurm":
            plan.preparations.append(self._share_digest_cache)
        if settings.dataset.source == "folder" and self.data.ladders:
            size = "×".join(map(str, self.data.shape[1:]))
            why = "dataset.ladders says so" if settings.dataset.ladders else "they were made for that resolution"
            plan.tell(f"{self.data.name} is read at {size} px and uses the {self.data.ladders} ladders: {why}.")
        return plan

    def _share_digest_cache(self) -> None:
        for split in (self.data.test, self.data.train):
            if isinstance(split, FolderSplit):
                copy_cache(split.statuses, SweepFolder(self.out).digest_cache)

    def _identify_attack(self, definition: Definition, attack: Attack) -> dict[str, Any]:
        _, reads = observe_steady_reads(definition.target, lambda: definition.build(Attack))  # type: ignore[type-abstract]
        return self._extensions.register_plug_in(definition, attack, reads)[0]

    def identify_distortion(self, threat: Laddered) -> dict[str, Any]:
        """Return the entry that stands for `threat` in ids. `plan_in` must have been called."""
        if id(threat) not in self._distortion_entries:
            entry, _ = self._extensions.register_plug_in(threat.definition, threat.distortion, threat.reads)
            self._distortion_entries[id(threat)] = entry
        return self._distortion_entries[id(threat)]

    def _shareable(self) -> dict[str, Any]:
        """The settings without what belongs to this machine."""
        settings = self.settings
        return {
            "format": FORMAT,
            "dataset": asdict(replace(settings.dataset, root=None, name=self.data.name, split=self.data.split_name)),
            "model": strip_absolute_paths(asdict(replace(settings.model, weights=None))),
            "train": asdict(settings.train),
            "protocol": self.ensemble.definition,
            "eval": asdict(settings.eval),
            "seed": settings.seed,
            "pixel_range": settings.pixel_range,
        }

    @property
    def planning_device(self) -> torch.device:
        return get_planning_device(self.settings.launcher)

    def column_names(self) -> list[str]:
        names = list(dict.fromkeys(map(str, as_list(self.settings.columns))))
        require(names, "columns is empty; name at least one distortion")
        return names

    def attack(self, plan: Plan, row: Row, blueprint: Blueprint, training_steps: int, names: list[str]) -> None:
        settings = self.settings
        steps = training_steps if self.ensemble.seeks_worst_case else 0
        ensemble = self.ensemble.against_training(steps)
        contents = self.data.test_identity["fingerprint"]
        for name in names:
            column = self._column(name)
            passes = ensemble.expected_passes(self.threat(name).distortion, len(column.ladder))
            job = EvalJob(
                row.name, row.id, blueprint, settings.dataset, column, steps, passes, settings.eval.batch_size, contents
            )
            plan.add(row, job)

    def _new_column(self, name: str) -> Column:
        settings, data, threat = self.settings, self.data, self.threat(name)
        self.ensemble.check_distortion(threat.distortion)
        available = len(data.test.labels)
        images = available if settings.eval.images == "all" else settings.eval.images or min(DEFAULT_IMAGES, available)
        evaluation_sample(data.test.labels, images, settings.eval.seed)
        return Column(
            attack=name,
            title=threat.title,
            ladder=threat.ladder,
            distortion=self.identify_distortion(threat),
            dataset=data.name,
            data=self.test_identity,
            protocol=self.ensemble.definition,
            version=protocols.VERSION,
            images=images,
            seed=settings.eval.seed,
            variant=settings.variant,
            benchmark=data.benchmark,
            white=threat.distortion.white,
            place=place_of(settings.dataset),
            split=data.split_name,
        )

    def row_name(self, *parts: str) -> str:
        return "_".join(part for part in (*parts, self.settings.variant) if part)
