"""What the jobs of a table recorded: their flags, their machines and their settings."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import yaml

from bench.report.page import terms
from bench.report.page.attachments import Attachments
from bench.report.page.section import Section

Cells = list[tuple[tuple[int, str], list[tuple[int, str]]]]
"""For each model, the place of its line in the grid and its title; then those of its attacks."""


def _by_model(section: Section, keys: Iterable[tuple[str, str]]) -> Cells:
    names = section.names
    lines, attacks = ({name: place for place, name in enumerate(each)} for each in (names.lines, names.attacks))
    found = defaultdict(list)
    for model, attack in keys:
        found[lines[names.line_of[model]], names.models[model]].append((attacks[attack], names.attacks[attack]))
    return sorted(found.items())


def raised(section: Section, key: str) -> list[dict[str, Any]]:
    """For each flag in the records' `flags`, or in the `escalated_by` of those without any: its words and its cells."""
    found = defaultdict(list)
    for cell, record in section.measured.records.items():
        for name in record[key] if key == "flags" or not record["flags"] else ():
            found[name].append(cell)
    return [
        {"name": name, "flag": terms.flag(name), "cells": _by_model(section, cells), "count": len(cells)}
        for name, cells in found.items()
    ]


def transfer_broken(section: Section) -> Cells:
    records = section.measured.records
    return _by_model(section, (cell for cell, record in records.items() if any(record.get("transfer_broken", []))))


def jobs(section: Section, attachments: Attachments) -> dict[str, Any]:
    measured = section.measured
    records = (*measured.models.values(), *measured.records.values())
    runs = [record["run"] for record in records if record and "run" in record]
    trained = [model["definition"] for model in measured.models.values() if model and "training" in model["definition"]]
    example: dict[str, Any] = max(trained, key=lambda definition: len(definition["distortions"]), default={})
    first = measured.table.columns[0]
    settings = {
        "data": {"name": first.dataset, **first.data},
        **{key: example[key] for key in ("model", "training") if example},
        "evaluation": {"images": first.images, "seed": first.seed, "protocol": first.protocol},
        "ladders": {column.attack: measured.ladder(column) for column in measured.table.columns},
    }
    text = yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True)
    machines = Counter((run["device"], run["threads"], run["torch"], run["python"], run["crossthreat"]) for run in runs)
    return {
        "hours": sum(run["seconds"] for run in runs) / 3600,
        "machines": machines.items(),
        "dropped": Counter(each for run in runs for each in run.get("dropped", {}).items()).items(),
        "settings": text,
        "downloads": [attachments.download("settings.yaml", text)],
    }
