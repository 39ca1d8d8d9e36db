"""Each command leaves a plan, which names the cells that it asked for."""

from __future__ import annotations

import re
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from bench.store.cells import Cell, Column, Row
from bench.store.files import DamagedFile, write_json
from bench.store.folder import SweepFolder
from bench.store.identity import digest

DIRECTORY_SOURCES = ("folder", "imagenet100")
CELL_ID = re.compile(r"[\w+-][\w.+~-]*")
"""Ids become paths, and a folder may come from anyone."""


@dataclass
class StoredPlan:
    study: str
    settings: list[dict[str, Any]]
    rows: list[Row]
    columns: list[Column]
    cells: list[tuple[str, int, int]]
    """The id of each, and the places of its row and its column."""
    created: str = field(default_factory=lambda: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()))
    file: Path | None = None

    @classmethod
    def of(cls, study: str, cells: list[Cell], settings: list[dict[str, Any]]) -> StoredPlan:
        rows = {(cell.row.name, cell.row.id): cell.row for cell in cells}
        columns = {id(cell.column): cell.column for cell in cells}
        places: dict[Any, int] = {key: place for each in (rows, columns) for place, key in enumerate(each)}
        listed = [(cell.id, places[cell.row.name, cell.row.id], places[id(cell.column)]) for cell in cells]
        return cls(study, settings, list(rows.values()), list(columns.values()), listed)

    @classmethod
    def parsed(cls, content: Any, file: Path) -> StoredPlan:
        try:
            rows, columns = [Row(**each) for each in content["rows"]], [Column(**each) for each in content["columns"]]
            columns = [_add_split_name(column, content["settings"]) for column in columns]
            # Format 1 gives a cell's row by name.
            row_at = {key: place for place, row in enumerate(rows) for key in (place, row.name)}
            column_at = range(len(columns))
            cells = [(name, row_at[row], column_at[column]) for name, row, column in content["cells"]]
            if not all(map(CELL_ID.fullmatch, [*(cell[0] for cell in cells), *(row.id for row in rows)])):
                raise DamagedFile(file)
            return cls(content["study"], content["settings"], rows, columns, cells, content["created"], file)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise DamagedFile(file) from error

    def content(self) -> dict[str, Any]:
        """Without the time."""
        rows, columns = [asdict(row) for row in self.rows], [asdict(column) for column in self.columns]
        return {"study": self.study, "settings": self.settings, "rows": rows, "columns": columns, "cells": self.cells}

    def save(self, folder: SweepFolder, number: int | None = None) -> Path:
        """By default after the folder's other plans, unless the last of them is the same."""
        content, earlier = self.content(), folder.plan_files()
        mark = digest(content)
        if number is None:
            if earlier and earlier[-1].stem.endswith(mark) and read_plan(folder, earlier[-1]):
                return earlier[-1]
            # A number orders plans, because clocks differ between machines and copying changes file times.
            number = number_of(earlier[-1]) + 1 if earlier else 1
        write_json(file := folder.plans / f"{number:06d}-{mark}.json", {"created": self.created, **content})
        return file


def _add_split_name(column: Column, plan_settings: list[dict[str, Any]]) -> Column:
    """Formats 1 and 2 stored no split name. Only an image directory can have another than `test`."""
    datasets = [settings["dataset"] for settings in plan_settings if "dataset" in settings]
    is_directory = any(data["name"] == column.dataset and data["source"] in DIRECTORY_SOURCES for data in datasets)
    return column if column.split or is_directory else replace(column, split="test")


def number_of(file: Path) -> int:
    return int(file.stem.partition("-")[0])


def read_plan(folder: SweepFolder, file: Path) -> StoredPlan | None:
    try:
        return (content := folder.read(file)) and StoredPlan.parsed(content, file)
    except DamagedFile as error:
        folder.damaged[str(error)] = None
        return None


def read_plans(folder: SweepFolder) -> list[StoredPlan]:
    return [plan for file in folder.plan_files() if (plan := read_plan(folder, file))]
