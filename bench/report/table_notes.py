"""The sentences under a table that say what its numbers would otherwise hide."""

from collections.abc import Iterable

import pandas as pd

from bench.report import labels, scores
from bench.report.tidy import Measured
from bench.store.cells import NORMAL

MOST_NAMED = 6


def of_collapse(one: Measured, cells: pd.DataFrame) -> list[str]:
    cells = labels.bare(cells)
    rows = cells[scores.is_collapsed(cells)].drop_duplicates("model")
    titles, several = one.titles()["line"], cells["seed"].nunique() > 1
    names = [
        titles.get(row.line, row.line) + (f" (seed {row.seed})" if several and pd.notna(row.seed) else "")
        for row in rows.itertuples()
    ]
    return [f"Learnt nothing (collapsed), and in no ATA or correlation: {', '.join(names)}."] if names else []


def of_epochs(one: Measured) -> list[str]:
    rows = [row for row in one.table.rows if row.epochs and "start" not in row.definition]
    normal, others = ({row.epochs or 0 for row in rows if (row.train == NORMAL) == wanted} for wanted in (True, False))
    if not normal or not others or normal == others:
        return []
    normal_epochs, other_epochs = ("/".join(map(str, sorted(each))) for each in (normal, others))
    return [f"Normal training ran for {normal_epochs} epochs, and the other rows for {other_epochs}."]


def of_transfer(measured: Iterable[Measured]) -> list[str]:
    named = []
    for one in measured:
        titles, lines = one.titles(), one.lines()
        several = len(set(lines.values())) < len(lines)
        for (name, attack), record in one.records.items():
            if count := max(record.get("transfer_broken", [0])):
                seed = f" (seed {one.table.cells[name, attack].row.seed or 0})" * several
                named.append((count, f"{titles['line'][lines[name]]}{seed} under {titles['attack'][attack]}"))
    named.sort(key=lambda each: -each[0])
    listed = "; ".join(f"{count} for {where}" for count, where in named[:MOST_NAMED])
    others = f"; and no more in {len(named) - MOST_NAMED} other cells" * (len(named) > MOST_NAMED)
    opening = "Images that survived the attack but not `bench transfer` count as broken. At one size, up to"
    return [f"{opening} {listed}{others}."] if named else []
