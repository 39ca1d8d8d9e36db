"""Two rows, lines or methods on the same images."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bench.errors import UsageError, require, unknown
from bench.report.intervals import bounded_mean, sign_test, welch
from bench.report.per_image import Outcomes, Survival
from bench.report.tidy import Measured
from bench.store.cells import OUTSIDE, Row

OF_IMAGES = ["difference", "ci_low", "ci_high", "first_better", "second_better", "p"]
OF_SEEDS = ["first_seeds", "second_seeds", "seeds_low", "seeds_high", "seeds_p"]
Seeds = Sequence[Mapping[str, Survival | None]]


def compared(measured: Measured, outcomes: Outcomes, first: str, second: str) -> pd.DataFrame:
    """Two methods are compared on each distortion and size that both were trained against."""
    sides = [_lines(measured, name) for name in (first, second)]
    pairs = [(one, other) for one in sides[0] for other in sides[1]]
    if len(pairs) > 1:
        alike = [pair for pair in pairs if _trained_against(sides[0][pair[0]]) == _trained_against(sides[1][pair[1]])]
        require(alike or min(map(len, sides)) == 1, f"{first} and {second} were trained against nothing in common")
        pairs = alike or pairs
    tables = {
        pair: _paired(*([outcomes[row.name] for row in side[line]] for side, line in zip(sides, pair, strict=True)))
        for pair in pairs
    }
    return tables[pairs[0]] if len(pairs) == 1 else pd.concat(tables, names=["first", "second"])


def _trained_against(rows: list[Row]) -> tuple:
    return rows[0].train, rows[0].train_eps


def _lines(measured: Measured, name: str) -> dict[str, list[Row]]:
    """The seeds of each line that a name stands for."""
    rows, lines = measured.table.rows, measured.lines()
    of_method = [row for row in rows if row.method == name and row.recipe != OUTSIDE]
    named = [row for row in rows if lines[row.name] == name] or [row for row in rows if name in row.names]
    if not named and not of_method:
        raise unknown("row, line or method", name, {*lines.values(), *(row.method for row in rows)})
    if len(fitting := dict.fromkeys(lines[row.name] for row in named)) > 1:
        raise UsageError(f"'{name}' fits several rows; choose one of: {', '.join(fitting)}")
    found: dict[str, list[Row]] = {}
    for row in named or [row for row in of_method if row.train_eps] or of_method:
        found.setdefault(lines[row.name], []).append(row)
    return found


def _paired(first: Seeds, second: Seeds) -> pd.DataFrame:
    """Per attack, how far the first's ladder mean is above the second's."""
    lines = {}
    for attack in first[0]:
        sides = [[found for seed in side if (found := seed[attack])] for side in (first, second)]
        if all(sides):
            one, other = (np.array([each.survived.mean(1) for each in side]) for side in sides)
            difference = (one.mean(0) - other.mean(0)).round(12)
            wins, losses = int((difference > 0).sum()), int((difference < 0).sum())
            lines[attack] = (
                *(100 * difference.mean(), *bounded_mean(difference, -1), wins, losses, sign_test(wins, losses)),
                *(len(one), len(other), *welch(100 * one.mean(1), 100 * other.mean(1))),
                any(each.doubtful for side in sides for each in side),
            )
    table = pd.DataFrame.from_dict(lines, orient="index", columns=[*OF_IMAGES, *OF_SEEDS, "in_doubt"])
    table = table.reindex(list(first[0])).rename_axis("attack")
    return table.drop(columns=OF_SEEDS) if len(first) == len(second) == 1 else table
