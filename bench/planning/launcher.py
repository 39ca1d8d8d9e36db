"""Where and how jobs run. None of it changes a job's id."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from bench.errors import require, unknown

KINDS = ("local", "slurm")
TRAIN, EVAL, REPORT = JOB_KINDS = "train", "eval", "report"
AUTO = "auto"
"""As the site's SBATCH_ variables say, or else our default."""
DEVICES = ("auto", "cpu", "cuda")
GPU_TYPE = r"[\w.+-]+"
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
"""Without these glibc hands each step's tensors back to the kernel, which slows a small network by a third."""


@dataclass
class Site:
    """What one kind of job asks of Slurm."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    nodes: int = 1
    gpus: int | str | None = None
    """Per node, as `2` or `a100:2`. If unset, one where the partition has any."""
    gpu_type: str | None = None
    cpus: int | None = None
    """Per process. If unset, four beside a GPU and otherwise one."""
    mem_gb: int | str | None = AUTO
    minutes: int | str = AUTO
    parallelism: int = 256
    """The most jobs of this kind that run at once."""
    setup: list[str] = field(default_factory=list)
    """Shell lines that run first, such as `module load cuda`."""
    sbatch: dict[str, Any] = field(default_factory=dict)
    """Any other sbatch options. Each replaces ours, and false or null takes one away."""

    def __post_init__(self) -> None:
        for key in ("gpus", "mem_gb", "minutes"):  # A quoted number, or one from ${oc.env:NAME}, is text.
            if str(getattr(self, key)).isdecimal():
                setattr(self, key, int(getattr(self, key)))


@dataclass
class Launcher:
    kind: str = "local"
    device: str = "auto"
    tuned: bool | None = None
    """The fast path: bfloat16 and CUDA graphs. If unset, all of it on a GPU, and on a CPU what pays there."""
    threads: int | None = None
    """Per job. On a CPU, results repeat exactly for the same count."""
    workers: int | None = None
    """The most local jobs at once."""
    checkpoint_seconds: float = 60.0
    shard_images: int = 2048
    """A larger evaluation is split among jobs."""
    cluster: str | None = None
    """For a site that has several."""
    parallelism: int | None = None
    """The most Slurm jobs of the sweep that run at once. If unset, the larger of train's and eval's."""
    pack: bool = True
    """Whether a row's evaluations share a Slurm job."""
    max_jobs: int | None = None
    """The most Slurm jobs that the user may have. To stay under it, each runs several of ours in turn."""
    smoke: bool = False
    """Send one tiny sweep instead, and say what its jobs found."""
    max_requeues: int = 100
    train: Site = field(default_factory=Site)
    eval: Site = field(default_factory=Site)
    report: Site = field(default_factory=Site)

    def validate(self) -> None:
        require(
            self.device != "mps",
            "launcher.device=mps: sweeps need float64 and FFTs on their device, so use launcher.device=cpu; "
            "bench.evaluate takes a model that is on MPS",
        )
        for key, choices in (("kind", KINDS), ("device", DEVICES)):
            if getattr(self, key) not in choices:
                raise unknown(f"launcher.{key}", getattr(self, key), choices)
        _at_least(
            self, "launcher", threads=1, workers=1, checkpoint_seconds=0, shard_images=1, max_jobs=1, max_requeues=0
        )
        _at_least(self, "launcher", parallelism=1)
        for key in ("cluster", "parallelism", "smoke"):
            require(self.kind == "slurm" or not getattr(self, key), f"launcher.{key} is for Slurm; add launcher=slurm")
        require(
            re.fullmatch(r"[\w.,-]*", self.cluster or ""), f"launcher.cluster={self.cluster!r} is no cluster's name"
        )
        for name in JOB_KINDS:
            site = getattr(self, name)
            _at_least(site, f"launcher.{name}", nodes=1, cpus=1, mem_gb=1, minutes=1, parallelism=1)
            gpu_type, gpus = typed_gpus(site.gpus or 0)
            require(
                re.fullmatch(rf"({GPU_TYPE}:)?\d+", str(site.gpus or 0)) and gpu_type != "gpu",
                f"launcher.{name}.gpus={site.gpus} must be a number, or a type and a number, as in a100:1",
            )
            require(
                re.fullmatch(GPU_TYPE, site.gpu_type or "any") and site.gpu_type in (None, gpu_type or site.gpu_type),
                f"launcher.{name}.gpu_type={site.gpu_type} must be one type, such as a100, and agree with its gpus",
            )
            require(
                self.kind == "slurm" or site == Site(),
                f"launcher.{name} is for Slurm, but this run is local; add "
                "launcher=slurm, or to a profile `defaults: [slurm]`",
            )
            options = [site.partition, site.account, site.qos, site.constraint, *site.sbatch, *site.sbatch.values()]
            require(
                all(str(value).isprintable() for value in options), f"launcher.{name} has a line break in an option"
            )
            require(
                name == "train" or (site.nodes == 1 and gpus <= 1),
                f"launcher.{name} can use one node and one GPU; lower "
                "launcher.shard_images to spread evaluations wider",
            )

    @property
    def chosen_threads(self) -> int | None:
        inherited = os.environ.get("OMP_NUM_THREADS", "")
        return self.threads or (int(inherited) if inherited.isdigit() else None) or None


def _at_least(settings: Any, prefix: str, **least: int) -> None:
    for key, lowest in least.items():
        value = getattr(settings, key)
        is_valid = value in (None, AUTO) or (not isinstance(value, str) and value >= lowest)
        require(
            is_valid, f"{prefix}.{key}={value} must be at least {lowest}" + ", as a bare number" * (type(value) is str)
        )


def typed_gpus(gpus: int | str) -> tuple[str | None, int]:
    """The type and the number in `2`, `a100:2` or `a100`."""
    gpu_type, _, count = str(gpus).rpartition(":")
    return (gpu_type or None, int(count)) if count.isdigit() else (str(gpus) or None, 1)
