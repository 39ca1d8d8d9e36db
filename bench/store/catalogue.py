"""Every cell that a folder's plans have asked for, and what became of it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from bench.store.cells import OUTSIDE, SWEEP, Cell, Column, Row, named_row, shared_by_seeds
from bench.store.copy_ids import COPY, strip_copy_suffix
from bench.store.folder import SweepFolder
from bench.store.known_faults import find_evaluation_fault
from bench.store.outdated import Latest
from bench.store.plan_edits import get_removed_indices
from bench.store.plans import StoredPlan, read_plans
from bench.store.records import Record
from bench.store.tables import Table, tabulated

MEASURED_AGAIN = "it was measured again"


class RowWithoutCells(NamedTuple):
    row: Row
    plan_index: int
    """Of the last plan that has the row."""
    columns: list[Column]
    """The columns of that plan for the row's data."""
    outdated: str
    """What has changed since the row was trained or imported."""


class Catalogue:
    """Of one study. By default that is the sweep, unless there is only a calibration."""

    def __init__(self, folder: SweepFolder, study: str | None = None) -> None:
        self.folder, self.all_plans = folder, read_plans(folder)
        self.studies = sorted({plan.study for plan in self.all_plans}, reverse=True)
        self.study = study or next(iter(self.studies), SWEEP)
        self.plans = [plan for plan in self.all_plans if plan.study == self.study]
        self._models: dict[str, Record | None] = {}

    def model(self, model_id: str) -> Record | None:
        if model_id not in self._models:
            self._models[model_id] = self.folder.model_record(model_id)
        return self._models[model_id]

    @property
    def pixel_range(self) -> int:
        """As the last command had it."""
        settings = self.plans[-1].settings if self.plans else []
        return settings[-1].get("pixel_range", 255) if settings else 255

    @cached_property
    def _last_listings(self) -> dict[tuple[str, str], tuple[int, int]]:
        """Maps a row's name and id to the index of the last plan that has it and its index there, oldest first."""
        listings: dict[tuple[str, str], tuple[int, int]] = {}
        for plan_index, plan in enumerate(self.plans):
            indices_with_cells, removed_indices = {cell[1] for cell in plan.cells}, get_removed_indices(plan)
            for index, row in enumerate(plan.rows):
                if index in indices_with_cells or (index not in removed_indices and self.folder.model(row.id).exists()):
                    listings.pop((row.name, row.id), None)
                    listings[row.name, row.id] = plan_index, index
        return listings

    @cached_property
    def planned_rows(self) -> list[Row]:
        """The rows that have cells or weights. Oldest first, by the last plan that has each."""
        return [self.plans[plan_index].rows[index] for plan_index, index in self._last_listings.values()]

    @cached_property
    def rows(self) -> dict[str, Row]:
        """Maps each row name to its newest trained row. Of a merge's copies, that is the one without an id suffix."""
        trained_ids = {row.id for row in self.planned_rows if self.model(row.id)}
        rows = [row for row in self.planned_rows if not (COPY in row.id and strip_copy_suffix(row.id) in trained_ids)]
        rows.sort(key=lambda row: row.id in trained_ids)
        newest = {row.slot: row for row in rows}
        return {row.name: row for row in rows if newest[row.slot] is row}

    @cached_property
    def rows_without_cells(self) -> list[RowWithoutCells]:
        """The rows that have weights or a checkpoint, but no element of `cells`."""
        keys_with_cells = {(cell.row.name, cell.row.id) for cell in self.cells}
        newest_ids = {row.name: row.id for row in self.planned_rows}
        entries = []
        for key, (plan_index, index) in self._last_listings.items():
            plan = self.plans[plan_index]
            if key in keys_with_cells or not self.folder.model((row := plan.rows[index]).id).exists():
                continue
            columns = [column for column in plan.columns if column.dataset == row.dataset] or plan.columns
            columns = [column for column in columns if column.variant == row.variant] or columns
            if row.recipe == OUTSIDE and not any(cell[1] == index for cell in plan.cells):
                # `Latest` knows the name of an imported row only from its cells.
                change = "" if newest_ids[row.name] == row.id else "another model has taken its name"
            else:
                change = self.latest.get_row_change(row, columns[-1])
            entries.append(RowWithoutCells(row, plan_index, columns, change))
        return entries

    def include_rows_without_cells(self, tables: list[Table]) -> list[Table]:
        """Return copies of `tables` with the current rows that have no cells, where these belong to them."""
        return [
            replace(table, rows=[*table.rows, *rows])
            if (rows := [entry.row for entry in self.rows_without_cells if table in self._find_tables(entry)])
            else table
            for table in tables
        ]

    def build_tables_without_cells(self) -> list[Table]:
        """Return a table of placeholder cells for each current row that has no cells and belongs to no table."""
        return [
            table
            for entry in self.rows_without_cells
            if not entry.outdated and not self._find_tables(entry)
            for table in tabulated([Cell("", entry.row, column, None, (entry.plan_index,)) for column in entry.columns])
        ]

    def _find_tables(self, entry: RowWithoutCells) -> list[Table]:
        """Return the tables with the row's training settings and last measurement, or else the newest such table."""
        tables = [
            table
            for table in ([] if entry.outdated else self.tables)
            if table.columns[0].dataset == entry.row.dataset
            and (entry.row.recipe == OUTSIDE or any(row.setting == entry.row.setting for row in table.rows))
        ]
        measurements = {column.measurement for column in entry.columns}
        matches = [table for table in tables if table.columns[0].measurement in measurements]
        return matches or sorted(tables, key=lambda table: table.last_plan)[-1:]

    @classmethod
    def preview_plan(cls, directory: SweepFolder, plan: StoredPlan) -> Catalogue:
        """Return the catalogue that `directory` would have after `plan` is saved."""
        catalogue = cls(directory, plan.study)
        catalogue.all_plans.append(plan)
        catalogue.plans.append(plan)
        return catalogue

    def row(self, name: str) -> Row:
        """As `named_row` finds it among `rows`. An earlier try is found by its id."""
        if any(name in row.names for row in self.rows.values()):
            return named_row(self.rows.values(), name)
        return named_row([*self.planned_rows, *(row for table in self.tables for row in table.rows)], name)

    @cached_property
    def latest(self) -> Latest:
        for plan in self.all_plans:
            plan.rows = list(map(self.get_defined_row, plan.rows))
        return Latest(self.all_plans, self.model)

    def get_defined_row(self, row: Row) -> Row:
        """Return `row` with its definition, which the plans of format 1 leave to the model's record."""
        record = None if row.definition else self.model(row.id)
        return replace(row, definition=shared_by_seeds(record["definition"])) if record else row

    @cached_property
    def cells(self) -> list[Cell]:
        """All that are finished, and the unfinished ones that are still current."""
        latest, set_aside = self.latest, self.folder.set_aside()
        asked: dict[tuple, list] = {}
        places: dict[tuple, tuple[int, ...]] = defaultdict(tuple)
        for place, plan in enumerate(self.plans):
            for name, row_place, column_place in plan.cells:
                row, column = plan.rows[row_place], plan.columns[column_place]
                key = name, row.name, column.attack, column.measurement
                asked[key] = [name, row, column]
                places[key] += (place,)
        cells = []
        for key, (name, row, column) in asked.items():
            record, model = self.folder.eval_record(name), self.model(row.id)
            change = latest.change(row, column)
            earlier = {each: self.folder.eval_record(each) for each in set_aside.get(name, ())}
            has_other_weights = record and model and record["weights_digest"] != model["weights_digest"]
            if record and (has_other_weights or find_evaluation_fault(record)):
                earlier[name], record = record, None
            if record or not change:
                cells.append(Cell(name, row, column, record, places[key], change))
            cells += [
                Cell(each, row, column, found, places[key], _why_set_aside(found, model))
                for each, found in earlier.items()
                if found
            ]
        return _measured_once(cells)

    @cached_property
    def tables(self) -> list[Table]:
        """Of the cells that are current."""
        return tabulated([cell for cell in self.cells if not cell.outdated])

    @cached_property
    def outdated_tables(self) -> list[Table]:
        return tabulated([cell for cell in self.cells if cell.outdated], outdated=True)

    def plan_of(self, table: Table) -> StoredPlan:
        """The last that asked for any of its cells."""
        return self.plans[table.last_plan]


def _why_set_aside(record: Record, model: Record | None) -> str:
    same_weights = model and model["weights_digest"] == record["weights_digest"]
    return find_evaluation_fault(record) or (MEASURED_AGAIN if same_weights else "its row has other weights now")


def _measured_once(cells: list[Cell]) -> list[Cell]:
    """An outside row may be attacked again as one trained against more steps. The last finished answer then stands."""
    answers: dict[tuple, list[int]] = defaultdict(list)
    for place, cell in enumerate(cells):
        if not cell.outdated:
            column = cell.column
            answers[cell.row.name, cell.row.id, column.attack, column.measurement, column.threat].append(place)
    for places in (each for each in answers.values() if len(each) > 1):
        for place in sorted(places, key=lambda each: (bool(cells[each].record), cells[each].plans[-1]))[:-1]:
            cells[place] = cells[place]._replace(outdated=MEASURED_AGAIN)
    return [cell for cell in cells if cell.record or not cell.outdated]
