"""The two kinds of job, and the tasks that a launcher runs them as."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bench.data.source import DataSettings
from bench.distortions.base import Distortion
from bench.evaluation import protocols
from bench.evaluation.ensemble import in_format_1
from bench.extensions.definitions import Definition
from bench.models.blueprint import Blueprint
from bench.store.cells import Column
from bench.store.copy_ids import get_copy_suffix, strip_copy_suffix
from bench.store.folder import SweepFolder
from bench.store.identity import digest, slug
from bench.store.outdated import holds_since_version_1
from bench.training import settings as training_settings
from bench.training.methods.registry import Parts
from bench.training.settings import Training

UPDATE_PASSES = 2
"""What learning from an image costs, with its weight gradients, in attack passes."""


def as_planned(name: str, identity: dict[str, Any], sweep_directory: SweepFolder) -> Distortion:
    return Definition.as_planned("distortion", name, identity, Distortion, sweep_directory)  # type: ignore[type-abstract]


@dataclass(frozen=True)
class TrainJob:
    row: str
    dataset: DataSettings
    data: dict[str, Any]
    blueprint: Blueprint
    training: Training
    distortions: list[tuple[str, dict[str, Any], float]]
    """Name, identity and ε of each."""
    implied: dict[str, Any] = field(default_factory=dict)
    """As in `Recipe`."""
    method: Parts = field(default_factory=list)
    """Empty for PGD training."""
    source: list[str] = field(default_factory=list)
    """Digests of a factory's code."""
    start: str | None = None
    """The id of the model that it fine-tunes."""
    contents: str = ""
    """The fingerprint that its data must have when it runs."""
    inputs: list[str] = field(default_factory=list)
    """Digests of the files that a factory reads."""
    optimiser_inputs: list[str] = field(default_factory=list)
    """Digests of the code of the user's optimiser."""
    revision: int = 0
    """1 if the sweep directory has this training with a known fault."""

    @cached_property
    def definition(self) -> dict[str, Any]:
        unusual = {"method": [identity for _, identity in self.method], "source": self.source, "start": self.start}
        unusual |= {key: getattr(self, key) for key in ("inputs", "optimiser_inputs", "revision")}
        return {
            "version": training_settings.VERSION,
            "data": self.data,
            "model": self.blueprint.definition,
            "training": self.training.definition(self.implied),
            "distortions": [{**identity, "eps": eps} for _, identity, eps in self.distortions],
            **{key: value for key, value in unusual.items() if value},
        }

    @cached_property
    def id(self) -> str:
        return f"{slug('+'.join(name for name, _, _ in self.distortions) or 'none')}-{digest(self.definition)}"

    @property
    def title(self) -> str:
        return f"train {self.row}"

    @property
    def passes(self) -> float:
        training = self.training
        attack = training.steps * (1 if training.joint == "random" else len(self.distortions))
        monitor = 2 * training.monitor_images * (training.steps * len(self.distortions) + 1)
        return training.total_steps * training.batch_size * (attack + UPDATE_PASSES) + training.epochs * monitor


@dataclass(frozen=True)
class EvalJob:
    row: str
    model_id: str
    blueprint: Blueprint
    dataset: DataSettings
    column: Column
    training_steps: int
    passes_per_image: float
    """An estimate."""
    batch_size: int | None
    contents: str = ""
    """The fingerprint that its data must have when it runs."""

    @cached_property
    def definition(self) -> dict[str, Any]:
        column = self.column
        version, protocol = column.version, column.protocol
        if (
            version == 2
            and holds_since_version_1(self.blueprint.source, column.distortion)
            and (flat := in_format_1(protocol))
        ):
            version, protocol = 1, flat
        return {
            "version": version,
            "model": strip_copy_suffix(self.model_id),
            "data": column.data,
            "distortion": column.distortion,
            "ladder": column.ladder,
            "protocol": protocol,
            "training_steps": self.training_steps,
            "images": column.images,
            "seed": column.seed,
        }

    @cached_property
    def id(self) -> str:
        # A merged copy of a row has cells of its own, under the same suffix.
        return f"{slug(self.column.attack)}-{digest(self.definition)}{get_copy_suffix(self.model_id)}"

    @property
    def title(self) -> str:
        return f"attack {self.row} with {self.column.attack}"

    @property
    def chunk_size(self) -> int:
        return protocols.chunk_size(self.column.data["shape"])

    @property
    def chunks(self) -> range:
        return range(-(-self.column.images // self.chunk_size))

    @property
    def passes(self) -> float:
        return self.passes_per_image * self.column.images


@dataclass(frozen=True)
class Task:
    """A training, or some chunks of an evaluation."""

    job: TrainJob | EvalJob
    chunks: range = range(0)
    after: str | None = None
    """The key of the task that must finish first."""

    @property
    def key(self) -> str:
        return f"{self.job.id}@{self.chunks.start}" if self.chunks.start else self.job.id

    @property
    def passes(self) -> float:
        return self.job.passes * (len(self.chunks) / len(self.job.chunks) if isinstance(self.job, EvalJob) else 1)


def shards(job: EvalJob, shard_images: int) -> list[Task]:
    """The first chunk goes ahead on its own, because what its checks decide holds for all."""
    per_shard = max(1, shard_images // job.chunk_size)
    if len(job.chunks) <= per_shard:
        return [Task(job, job.chunks, job.model_id)]
    rest = [Task(job, job.chunks[first : first + per_shard], job.id) for first in job.chunks[1::per_shard]]
    return [Task(job, range(1), job.model_id), *rest]
