"""Deletes cells and models. `plan_removal` only reads, and `apply_removal` carries out its result."""

import shutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from bench.errors import require
from bench.store.catalogue import Catalogue
from bench.store.cells import OUTSIDE, Cell, Row
from bench.store.claims import held_jobs
from bench.store.folder import SET_ASIDE, SweepFolder
from bench.store.plan_edits import get_removed_indices, list_cells, set_removed_indices
from bench.store.plans import StoredPlan, number_of
from bench.store.transfers import transfers_home

RowKey = tuple[str, str]


@dataclass
class Removal:
    cells: list[Cell]
    rows: list[Row]
    """Rows that leave the study. Their weights remain if another row has the same model."""
    models: dict[str, str]
    """Maps the id of each model to delete to a description."""
    plans: list[StoredPlan]
    """Replacements for the files that they were read from."""
    paths: list[Path]
    """Files and directories to delete."""

    @property
    def job_ids(self) -> set[str]:
        return {cell.id for cell in self.cells} | {row.id for row in self.rows} | self.models.keys()


def plan_removal(
    catalogue: Catalogue, cells: list[Cell], rows_without_cells: list[Row], should_remove_row: Callable[[bool], bool]
) -> Removal:
    """Plan to remove `cells`, which are elements of `catalogue.cells`, and `rows_without_cells`.

    For a row that loses its last cell, `should_remove_row` is called with whether its training is outdated.
    """
    directory, selected = catalogue.folder, set(map(id, cells))
    kept = [cell for cell in catalogue.cells if id(cell) not in selected]
    kept_row_keys = {_get_row_key(cell.row) for cell in kept}
    emptied: dict[RowKey, list[Cell]] = defaultdict(list)
    for cell in cells:
        if _get_row_key(cell.row) not in kept_row_keys:
            emptied[_get_row_key(cell.row)].append(cell)
    rows = list(rows_without_cells)
    for row_cells in emptied.values():
        is_outdated = all(catalogue.latest.get_row_change(cell.row, cell.column) for cell in row_cells)
        if should_remove_row(is_outdated) or not directory.model(row_cells[0].row.id).exists():
            rows.append(row_cells[0].row)

    row_keys = set(map(_get_row_key, rows))
    cell_keys = set(map(_get_cell_key, cells)) - set(map(_get_cell_key, kept))
    plans = [_edit_plan(plan, cell_keys, row_keys) for plan in catalogue.plans]
    models = _find_unused_models(catalogue, rows)
    paths = _find_cell_paths(catalogue, cells, kept, plans)
    paths += [path for model_id in models for path in (directory.model(model_id), directory.examples(model_id))]
    changed_plans = [plan for plan, original in zip(plans, catalogue.plans, strict=True) if plan != original]
    removal = Removal(cells, rows, models, changed_plans, paths)
    running = held_jobs(directory) & (removal.job_ids | {cell.row.id for cell in cells})
    require(not running, f"{min(running, default='')} is running; stop it first, or wait for it")
    return removal


def apply_removal(directory: SweepFolder, removal: Removal) -> None:
    directory.create()
    # Plans are written first, so that an interrupted removal leaves no listed cell that looks damaged.
    for plan in removal.plans:
        assert plan.file
        if plan.save(directory, number_of(plan.file)) != plan.file:
            plan.file.unlink()
    for path in removal.paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _get_row_key(row: Row) -> RowKey:
    return row.id, row.name


def _get_cell_key(cell: Cell) -> tuple[str, RowKey]:
    return cell.id.partition(SET_ASIDE)[0], _get_row_key(cell.row)


def _edit_plan(plan: StoredPlan, cell_keys: set[tuple[str, RowKey]], row_keys: set[RowKey]) -> StoredPlan:
    """Rows and columns stay in the plan, because they record the latest code and data."""
    removed_indices = {index for index, row in enumerate(plan.rows) if _get_row_key(row) in row_keys}
    entries = [
        entry
        for entry, cell in zip(plan.cells, list_cells(plan), strict=True)
        if _get_cell_key(cell) not in cell_keys and entry[1] not in removed_indices
    ]
    return set_removed_indices(replace(plan, cells=entries), removed_indices | get_removed_indices(plan))


def _find_cell_paths(catalogue: Catalogue, cells: list[Cell], kept: list[Cell], plans: list[StoredPlan]) -> list[Path]:
    """`plans` are the study's plans after the removal."""
    directory = catalogue.folder
    other_studies = {entry[0] for plan in catalogue.all_plans if plan.study != catalogue.study for entry in plan.cells}
    listed_ids = {entry[0] for plan in plans for entry in plan.cells}
    protected_ids = other_studies | {cell.id for cell in kept if cell.record}
    kept_transfers = {transfers_home(directory, cell.id, cell.record) for cell in kept if cell.record}
    paths = []
    for cell in cells:
        if cell.id not in protected_ids and (cell.record or cell.id not in listed_ids):
            paths += [directory.evaluation(cell.id), directory.failure(cell.id)]
            # A transfer belongs to its target, and may also apply to another result for the same weights.
            if cell.record and (transfers := transfers_home(directory, cell.id, cell.record)) not in kept_transfers:
                paths.append(transfers)
    return paths


def _find_unused_models(catalogue: Catalogue, removed_rows: list[Row]) -> dict[str, str]:
    """Return the models of `removed_rows`, and their imported starting checkpoints, that nothing else refers to."""
    directory, removed_keys = catalogue.folder, set(map(_get_row_key, removed_rows))
    remaining_rows = [row for row in catalogue.planned_rows if _get_row_key(row) not in removed_keys]
    for study in set(catalogue.studies) - {catalogue.study}:
        remaining_rows += Catalogue(directory, study).planned_rows
    used_ids = {row.id for row in remaining_rows}
    models = {row.id: f"the weights of {row.name}" for row in removed_rows if row.id not in used_ids}

    def get_start(model_id: str) -> str | None:
        return (catalogue.model(model_id) or {}).get("definition", {}).get("start")

    starts = {
        start: f"the starting checkpoint of {row.name}"
        for row in removed_rows
        if (start := get_start(row.id) or row.definition.get("start", "")).startswith(f"{OUTSIDE}-")
    }
    if starts:
        used_ids |= {row.definition.get("start", "") for row in remaining_rows}
        remaining_models = (path.name for path in directory.path.glob("models/*") if path.name not in models)
        used_ids.update(filter(None, map(get_start, remaining_models)))
        models |= {start: text for start, text in starts.items() if start not in used_ids and start not in models}
    return {model_id: text for model_id, text in models.items() if directory.model(model_id).exists()}
