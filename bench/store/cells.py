"""A cell is one row attacked with one column. Once finished it is a fact, named by all that defines it."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from bench.errors import UsageError, unknown
from bench.store.identity import digest, slug

NORMAL = "none"
PGD = "pgd"
OUTSIDE = "outside"
SWEEP, CALIBRATION = "sweep", "calibration"
YARDSTICK = "linf"
"""The distortion that the others are calibrated against."""
UNSHARED = ("seed", "monitor_images")
UNRECORDED_WHITES = dict.fromkeys(("linf", "l2", "l1", "fog", "gabor"), 255)
"""For plans that do not say."""


@dataclass(frozen=True)
class Row:
    name: str
    id: str
    dataset: str
    arch: str
    recipe: str
    train: str
    """`none`, a distortion, several joined by +, or an outside row's own name."""
    title: str
    """`train` as figures print it."""
    train_eps: list[float] = field(default_factory=list)
    train_rung: int = 0
    seed: int | None = None
    epochs: int | None = None
    training: dict[str, Any] = field(default_factory=dict)
    """The training's data, settings and version. Only rows that agree on it share a table."""
    variant: str = ""
    """The settings that a `-m` varied, beyond those that have a field here."""
    whites: list[int | None] | None = None
    """For each of its distortions, as in `Column`."""
    method: str = PGD
    """With its wrappers and changed settings, as in `trades(beta=3)+ema`."""
    method_title: str = "PGD"
    definition: dict[str, Any] = field(default_factory=dict)
    """The part of its model's definition that its other seeds share."""
    details: str = ""
    """Set by a table that has unlike rows of one method, distortion and size: what tells them apart."""

    @property
    def family(self) -> str:
        """Its method and distortions, as `rows` names them."""
        return self.train if self.method == PGD else f"{self.method}:{self.train}"

    @property
    def line(self) -> str:
        """The row's line in the grid, which its other seeds share."""
        size = f"-{'+'.join(f'{eps:g}' for eps in self.train_eps)}" if self.train_eps else ""
        return self.family + size + self.details

    @property
    def names(self) -> set[str]:
        """All that a user may call it."""
        short = self.family + self.details
        names = {self.name, self.id, self.line, self.family, short, f"{self.method}:{self.train}"}
        return names | {unicodedata.normalize("NFC", name) for name in names if not name.isascii()}

    @property
    def slot(self) -> tuple:
        """Rows with the same one are tries at the same thing, with other settings."""
        return self.dataset, self.arch, self.recipe, self.variant, self.seed or 0, self.family, self.train_rung

    @cached_property
    def setting(self) -> str:
        """Only trained rows that agree on it share a table. An outside row has none."""
        return "" if self.recipe == OUTSIDE else digest([self.arch, self.recipe, self.training])


def shared_by_seeds(definition: dict[str, Any]) -> dict[str, Any]:
    shared = {key: value for key, value in definition.items() if key != "weights"}
    if "training" in shared:
        shared["training"] = {key: value for key, value in shared["training"].items() if key not in UNSHARED}
    return shared


@dataclass(frozen=True)
class Column:
    attack: str
    title: str
    ladder: list[float]
    distortion: dict[str, Any]
    dataset: str
    data: dict[str, Any]
    protocol: dict[str, Any]
    images: int
    seed: int
    variant: str = ""
    version: int = 1
    """Of the protocols."""
    benchmark: str = ""
    """`cifar10` or `imagenet100`, if the test split is the very one of the published study."""
    white: int | None = None
    """If ε is an amount of brightness, the value of a white pixel."""
    place: str = ""
    """A digest of where a folder of images was read from, by which changed data is told from other data."""
    split: str = ""
    """The name of the evaluated split. It is empty for an image directory that formats 1 or 2 planned."""

    @property
    def preview(self) -> str:
        return f"gallery/{slug(self.attack)}-{digest([self.distortion, self.ladder, self.data])}.png"

    @cached_property
    def measurement(self) -> str:
        """Only columns that agree on it share a table."""
        protocol = [self.protocol["name"], self.protocol["checks"], _attacks(self.protocol)]
        return digest([self.dataset, self.data, protocol, self.images, self.seed, self.variant])

    @cached_property
    def threat(self) -> str:
        """A table has only one of these for each attack."""
        return digest([self.distortion, self.ladder])


def _attacks(protocol: dict[str, Any]) -> list[list]:
    """Without their versions, and alike for both forms in which a protocol is stored."""
    budget = "steps", "min_steps", "every_rung"
    if "attacks" in protocol:
        return [
            [each["name"], *map(each.get, budget), each["settings"], each["target"] if each["source"] else ""]
            for each in protocol["attacks"]
        ]
    queries: list[list] = [["gradient_free", protocol["queries"], 0, False, {}, ""]] if protocol["queries"] else []
    return [[protocol["method"], *map(protocol.get, budget), {}, ""], *queries]


def white_of(column: Column) -> int | None:
    return column.white or UNRECORDED_WHITES.get(column.attack)


def whites_of(row: Row) -> list[int | None]:
    return row.whites or [UNRECORDED_WHITES.get(name) for name in row.train.split("+") if row.train_eps]


class Cell(NamedTuple):
    id: str
    row: Row
    column: Column
    record: dict[str, Any] | None = None
    """If it is finished."""
    plans: tuple[int, ...] = ()
    """The places of the plans that asked for it."""
    outdated: str = ""
    """What has changed since it was measured."""


def named_row(rows: Collection[Row], name: str) -> Row:
    """By its unique name or, if only one row has it, by its line in the grid or its training distortion."""
    matches = [row for row in rows if name in (row.name, row.id)] or [row for row in rows if name in row.names]
    if len({row.id for row in matches}) > 1:
        raise UsageError(
            f"'{name}' fits several rows; choose one of: {', '.join(dict.fromkeys(row.name for row in matches))}"
        )
    if not matches:
        raise unknown("row", name, [row.name for row in rows])
    return matches[0]


def rows_named(rows: Collection[Row], names: Iterable[str]) -> list[Row]:
    """Return the rows that have any of `names`, or were trained by a method of that name.

    Normal training is stored with the method `pgd` and any wrappers, but runs no attack, so `pgd` does not select it.
    """

    def get_selectors(row: Row) -> set[str]:
        is_normal = row.train == NORMAL and row.method.partition("+")[0].partition("(")[0] == PGD
        return row.names if is_normal or row.recipe == OUTSIDE else row.names | {row.method}

    requested = set(map(str, names))
    for name in sorted(requested.difference(*map(get_selectors, rows))):
        raise unknown("row", name, {row.family for row in rows})
    return [row for row in rows if get_selectors(row) & requested]
