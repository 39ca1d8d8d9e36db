"""The rows and the columns that a user asks for by name, found in a table."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from bench.errors import UsageError, require, unknown
from bench.report.tidy import CLEAN, Measured
from bench.store.cells import Column, Row, white_of
from bench.units import GREY_LEVELS

UNION = "union"
Names = str | Iterable[Any] | Mapping[Any, str]
"""One, several in their order, or a mapping from each to the name that it is shown under."""


class Sized(NamedTuple):
    attack: str
    rung: int | None
    """From 0. None is the mean over the ladder."""


Measure = tuple[Sized, ...]
"""What an image must survive: nothing for the clean accuracy, and several attacks for a union."""


def with_names(wanted: Names) -> list[tuple[Any, str]]:
    if isinstance(wanted, Mapping):
        return [(each, str(name or "")) for each, name in wanted.items()]
    return [(each, "") for each in ([wanted] if isinstance(wanted, str) else wanted)]


def require_distinct(names: Iterable[str], kind: str) -> None:
    twice = [name for name, count in Counter(names).items() if count > 1]
    require(not twice, f"two {kind} would be called '{next(iter(twice), '')}'; leave one out, or give it another name")


def seeds_of(measured: Measured, name: str) -> list[Row]:
    """The models of the one line that goes by this name. A model's full name gives it alone."""
    rows, lines = measured.table.rows, measured.lines()
    found = (
        [row for row in rows if lines[row.name] == name]
        or [row for row in rows if name in row.names]
        or [row for row in rows if row.setting and row.train_eps and row.method == name]
    )
    if not found:
        raise unknown("row", name, set(lines.values()))
    fitting = dict.fromkeys(lines[row.name] for row in found)
    require(len(fitting) == 1, f"'{name}' fits several rows; choose one of: {', '.join(fitting)}")
    return found


def column_of(measured: Measured, attack: str) -> Column:
    columns = {column.attack: column for column in measured.table.columns}
    if attack not in columns:
        raise unknown("attack", attack, columns)
    return columns[attack]


def measure_of(measured: Measured, wanted: Any) -> Measure:
    """From `clean`, `linf`, `linf@8/255`, `("linf", 8)`, `linf@8+l2@160`, or a mapping from attacks to sizes."""
    if wanted == CLEAN:
        return ()
    if isinstance(wanted, Mapping):
        parts = list(wanted.items())
    elif isinstance(wanted, str):
        parts = [part.strip().partition("@")[::2] for part in re.split(r"(?<!\de)\+|\+(?!\d)", wanted)]
    else:
        is_pair = isinstance(wanted, tuple | list) and len(wanted) == 2
        require(is_pair, f"{wanted!r} is no column; write an attack and a size, as in 'linf@8/255' or ('linf', 8)")
        parts = [tuple(wanted)]
    found = [Sized(attack, _rung(measured, column_of(measured, attack), str(size))) for attack, size in parts]
    return (found[0],) if len(found) == 1 else union_of(measured, found)


def union_of(measured: Measured, parts: Iterable[Sized]) -> Measure:
    found = tuple(dict.fromkeys(parts))
    require(found, "a union needs at least one attack")
    for attack in (each.attack for each in found if each.rung is None):
        sizes = size_texts(measured, column_of(measured, attack))
        raise UsageError(f"a union needs a size for {attack}, as in {attack}@{sizes[0]}; it has {', '.join(sizes)}")
    return found


def _rung(measured: Measured, column: Column, size: str) -> int | None:
    if not size:
        return 0 if len(column.ladder) == 1 else None
    in_grey_levels = white_of(column) == GREY_LEVELS
    over_255 = in_grey_levels and size.endswith(f"/{GREY_LEVELS}")
    try:
        number = float(size.removesuffix(f"/{GREY_LEVELS}") if over_255 else size)
    except ValueError:
        number = math.nan

    def place(ladder: Iterable[float]) -> int | None:
        # To the six digits that sizes are printed with.
        return next((rung for rung, eps in enumerate(ladder) if f"{eps:g}" == f"{number:g}"), None)

    if (rung := place(column.ladder if over_255 else measured.ladder(column))) is not None:
        return rung
    other_scale = place(column.ladder if measured.pixel_range == 1 else (eps / GREY_LEVELS for eps in column.ladder))
    hint = ""
    if in_grey_levels and not over_255 and other_scale is not None:
        meant = f"{column.attack}@{column.ladder[other_scale]:g}/{GREY_LEVELS}"
        hint = (
            f". Pixels run from 0 to {measured.pixel_range} here, so you probably mean {meant}, or another pixel range"
        )
    raise UsageError(
        f"{column.attack} was not measured at {size}; its sizes are {', '.join(size_texts(measured, column))}{hint}"
    )


def size_texts(measured: Measured, column: Column) -> list[str]:
    """With their units, as a paper writes them: 8/255, and 0.5 where pixels run from 0 to 1."""
    if white_of(column) != GREY_LEVELS:
        return [f"{eps:g}" for eps in column.ladder]
    return [
        f"{shown:g}" if measured.pixel_range == 1 and f"{shown:g}" == f"{shown:.3g}" else f"{eps:g}/{GREY_LEVELS}"
        for eps, shown in zip(column.ladder, measured.ladder(column), strict=True)
    ]


def described(measured: Measured, measure: Measure) -> str:
    def part(attack: str, rung: int | None) -> str:
        column = column_of(measured, attack)
        return f"{column.title} {'mean' if rung is None else size_texts(measured, column)[rung]}"

    return " + ".join(part(*each) for each in measure) or "Clean"


def named_measures(measured: Measured, columns: Names | None) -> dict[str, Measure]:
    """By their headings. The clean accuracy comes first unless it is placed, and `union` is that of the others."""
    attacks = [column.attack for column in measured.table.columns]
    wanted = with_names(attacks if columns is None else columns)
    if CLEAN not in [each for each, _ in wanted]:
        wanted.insert(0, (CLEAN, ""))
    found = [None if each == UNION and UNION not in attacks else measure_of(measured, each) for each, _ in wanted]
    others = [part for measure in found for part in measure or ()]
    named = [
        (name or "Union", union_of(measured, others)) if each is None else (name or described(measured, each), each)
        for each, (_, name) in zip(found, wanted, strict=True)
    ]
    require_distinct((name for name, _ in named), "columns")
    return dict(named)
