"""Everything that a command can be told. Hydra checks the config against these classes."""

from dataclasses import dataclass, field
from typing import Any

from bench.data.source import DataSettings
from bench.evaluation.protocols import Protocol
from bench.models.settings import ModelSettings
from bench.planning.launcher import Launcher
from bench.store.cells import PGD
from bench.training.settings import TrainSettings


@dataclass
class EvalSettings:
    images: Any = None
    """A number, or `all`. If unset, 1,000 or all of a smaller test split."""
    seed: int = 0
    batch_size: int | None = None


@dataclass
class CalibrateSettings:
    first: Any = None
    """The smallest size to train at. Half the present ladder's first rung if unset."""
    doublings: int = 8
    cap: Any = None
    """The largest size at which people still recognise the images."""


@dataclass
class GallerySettings:
    images: int = 2


@dataclass
class Settings:
    dataset: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    protocol: Protocol = field(default_factory=Protocol)
    launcher: Launcher = field(default_factory=Launcher)
    calibrate: CalibrateSettings = field(default_factory=CalibrateSettings)
    gallery: GallerySettings = field(default_factory=GallerySettings)
    distortions: dict[str, Any] = field(default_factory=dict)
    attacks: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, Any] = field(default_factory=dict)
    recipes: dict[str, Any] = field(default_factory=dict)
    method: Any = PGD
    """One or a list, for the rows that name none. A wrapper is added with a plus, as in `trades+awp`."""
    rows: Any = None
    columns: Any = None
    train_rungs: Any = None
    seed: int = 0
    pixel_range: int = 255
    """The value of a white pixel, in the sizes that you give and in the report: 255, or 1."""
    out: str | None = None
    title: str | None = None
    """An experiment's name, which is the last part of the default `out`."""
    dry_run: bool = False
    retrain: bool = False
    name: str | None = None
    """For `evaluate`: the new row's name."""
    row: str | None = None
    """For `gallery`: the row whose adversarial examples are drawn."""
    table: str | None = None
    """For `attack`, `evaluate` and `gallery`: one of the folder's tables, by name."""
    distortion: str | None = None
    """For `calibrate`."""
    variant: str = ""
    """Set by `-m`: the swept settings that a table would otherwise not show."""
    method_files: dict[str, Any] = field(default_factory=dict)
    """Set by the command line: `methods` before any override."""
    chosen: list[str] = field(default_factory=list)
    """Set by the command line: the keys under `distortions` that the user chose, and no protocol or recipe changes."""


def as_list(value: Any) -> list:
    """`rows=linf` means `[linf]`."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
