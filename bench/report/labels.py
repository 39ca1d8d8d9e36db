"""What tables and figures print for a name, and the notes that go under them."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import pandas as pd

from bench.shipped import option_files, read_yaml

GAP, DOUBT, FEWER = "–", "†", "*"
EXACT = ("eps", "train_eps", "p", "seeds_p")
"""Columns that are not rounded."""


@cache
def _shipped() -> dict[str, str]:
    labels = {name: read_yaml(file).get("label", name) for name, file in option_files("distortion").items()}
    return labels | {"none": "Normal", "clean": "Clean"}


def bare(table: pd.DataFrame) -> pd.DataFrame:
    """Without `attrs`, which pandas copies deeply at every step of a computation."""
    return pd.DataFrame(table)


def titles(table: pd.DataFrame, kind: str, names: Iterable) -> list[str]:
    """`kind` is `line`, `train` or `attack`."""
    known = _shipped() | table.attrs.get("titles", {}).get(kind, {})
    return ["".join(letter if letter.isprintable() else " " for letter in known.get(name, str(name))) for name in names]


def row_titles(table: pd.DataFrame) -> list[str]:
    return titles(table, table.attrs.get("rows", "line"), table.index)


def marked(table: pd.DataFrame, kind: str) -> set[tuple]:
    """Of the entries that are `doubtful` or have `fewer_seeds`, those that the table still has and that are no gaps."""
    pairs, table = table.attrs.get(kind, set()), bare(table)
    return {
        (row, column)
        for row, column in pairs
        if row in table.index and column in table and pd.notna(table.at[row, column])
    }


def entries(table: pd.DataFrame, digits: int = 1) -> list[list[str]]:
    """The table as text, with the spread of its seeds, and its gaps and doubts marked."""
    digits = table.attrs.get("digits", digits)
    after = defaultdict(str, {key: f" ±{value:.{digits}f}" for key, value in table.attrs.get("spread", {}).items()})
    for kind, mark in (("fewer_seeds", FEWER), ("doubtful", DOUBT)):
        for key in marked(table, kind):
            after[key] += mark

    # By columns, and on plain lists: pandas takes microseconds for each single value.
    rows = table.index.tolist()

    def texts(column: object, values: pd.Series) -> list[str]:
        rounding = "g" if column in EXACT else f"z.{digits}f"
        found = [
            GAP if is_gap else format(value, rounding) if isinstance(value, float) else _plain(value)
            for value, is_gap in zip(values.tolist(), values.isna().tolist(), strict=True)
        ]
        return [text + after.get((row, column), "") for row, text in zip(rows, found, strict=True)] if after else found

    columns = [texts(*each) for each in bare(table).items()]
    return [[column[place] for column in columns] for place in range(len(rows))]


def _plain(value: object) -> str:
    return DOUBT * value if isinstance(value, bool) else str(value)


def notes(table: pd.DataFrame) -> list[str]:
    lines = list(table.attrs.get("notes", []))
    if bare(table).isna().to_numpy().any():
        lines.append(f"{GAP} is a gap: a cell that it needs is missing, or it is undefined.")
    if table.attrs.get("spread"):
        seeds = " or ".join(map(str, table.attrs["seeds"]))
        lines.append(f"± is the standard deviation over a row's {seeds} seeds, and stands beside their mean.")
    if marked(table, "fewer_seeds"):
        lines.append(f"{FEWER} rests on fewer seeds than its line has, since the others lack that cell.")
    if marked(table, "doubtful") or ("in_doubt" in table and table["in_doubt"].eq(True).any()):
        lines.append(f"{DOUBT} rests on a cell that failed a check; see its flags.")
    return lines
