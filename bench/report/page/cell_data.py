"""What the page's script needs in order to open a cell of the grid."""

import json
import math
from typing import Any

import numpy as np

from bench.report import labels, scores
from bench.report.page import terms
from bench.report.page.answer import Verdict
from bench.report.page.names import meaning_of_size
from bench.report.page.section import Section
from bench.store.cells import NORMAL


def cell_data(section: Section) -> str:
    """JSON. Numbers that are printed are text already, so that they are rounded as in the tables."""
    names, records = section.names, section.measured.records
    cells = scores.attacked(labels.bare(section.results.cells))
    places = cells.groupby(["model", "attack"], sort=False).indices
    curves = {key: np.array(_texts(cells[key].tolist())) for key in ("accuracy", "ci_low", "ci_high")}
    intervals = section.tables["intervals"].set_index(["model", "attack"])[list(curves)]
    means = dict(zip(intervals.index, map(_texts, intervals.to_numpy().tolist()), strict=True))

    def run(model: str, seed: int | None, attack: str) -> dict[str, Any]:
        record = records[model, attack]
        return {
            "seed": seed or 0,
            **{key: values[places[model, attack]].tolist() for key, values in curves.items()},
            "mean": means[model, attack],
            "flags": record["flags"],
            "escalated": record["escalated_by"],
            "transfer": record.get("transfer_broken", []),
        }

    def over_seeds(key: str) -> dict[str, list[str]]:
        table = section.tables[key].astype(float)
        return dict(zip(table.columns, zip(*labels.entries(table), strict=True), strict=True))

    rungs = max(len(column.ladder) for column in names.columns.values())
    at_rungs, whole = [over_seeds(f"grid_rung{rung}") for rung in range(1, rungs + 1)], over_seeds("grid_with_clean")
    order = list(names.lines)
    lines = [
        {
            "title": title,
            "seeds": len(names.seeds[line]),
            "clean": whole["clean"][place],
            "cells": [
                {
                    "curve": [each[attack][place] for each in at_rungs if attack in each],
                    "mean": whole[attack][place],
                    "runs": [
                        run(row.name, row.seed, attack) for row in names.seeds[line] if (row.name, attack) in records
                    ],
                }
                for attack in names.attacks
            ],
        }
        for place, (line, title) in enumerate(names.lines.items())
    ]
    attacks = [
        {
            "title": names.attacks[attack],
            "ladder": column.ladder,
            "sizes": names.sizes(attack),
            "meaning": meaning_of_size(column),
            "best": order.index(best.line) if (best := Verdict.of(section, section.ranking([attack])).best) else None,
        }
        for attack, column in names.columns.items()
    ]
    raised = {name for record in records.values() for name in (*record["flags"], *record["escalated_by"])}
    found = {
        "lines": lines,
        "attacks": attacks,
        "normal": next((place for place, line in enumerate(order) if names.seeds[line][0].train == NORMAL), None),
        "images": section.measured.table.columns[0].images,
        "sample": names.sample,
        "checked": section.measured.table.columns[0].protocol["checks"],
        "flags": {name: terms.flag(name)._asdict() for name in sorted(raised)},
    }
    return json.dumps(found, separators=(",", ":"))


def _texts(values: list[float]) -> list[str]:
    return [labels.GAP if math.isnan(value) else f"{value:.1f}" for value in values]
