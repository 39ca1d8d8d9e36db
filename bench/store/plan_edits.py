"""Modified copies of stored plans, for `bench merge` and `bench remove`."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from bench.store.cells import Cell, Row
from bench.store.plans import StoredPlan

REMOVED_ROWS = "removed_rows"
"""Key in a plan's last settings: indices of removed rows, which remain only as a record of code and data versions."""
DESCRIPTIVE_SETTINGS = ("format", "dataset", "model", "train", "protocol", "eval", "seed", "pixel_range")
"""Keys of a plan's settings whose meaning does not depend on the order of the plans."""


def get_removed_indices(plan: StoredPlan) -> set[int]:
    return set(plan.settings[-1].get(REMOVED_ROWS, [])) if plan.settings else set()


def set_removed_indices(plan: StoredPlan, indices: Iterable[int]) -> StoredPlan:
    if set(indices := sorted(indices)) == get_removed_indices(plan) or not plan.settings:
        return plan
    return replace(plan, settings=[*plan.settings[:-1], plan.settings[-1] | {REMOVED_ROWS: indices}])


def map_rows(plan: StoredPlan, transform: Callable[[Row], Row]) -> StoredPlan:
    return replace(plan, rows=[transform(row) for row in plan.rows])


def drop_rows(plan: StoredPlan, should_drop: Callable[[Row], bool]) -> StoredPlan:
    """Return `plan` without the matching rows and their cells."""
    kept_indices = [index for index, row in enumerate(plan.rows) if not should_drop(row)]
    new_indices = {old: new for new, old in enumerate(kept_indices)}
    cells = [(cell_id, new_indices[row], column) for cell_id, row, column in plan.cells if row in new_indices]
    removed_indices = [new_indices[index] for index in get_removed_indices(plan) if index in new_indices]
    plan = replace(plan, rows=[plan.rows[index] for index in kept_indices], cells=cells)
    return set_removed_indices(plan, removed_indices)


def list_cells(plan: StoredPlan) -> list[Cell]:
    return [Cell(cell_id, plan.rows[row], plan.columns[column]) for cell_id, row, column in plan.cells]


def derive_plan(template: StoredPlan, cells: list[Cell]) -> StoredPlan:
    """Return a plan for `cells` that can precede all others without changing which code and data are the latest."""
    settings = [{key: entry[key] for key in DESCRIPTIVE_SETTINGS if key in entry} for entry in template.settings]
    return replace(StoredPlan.of(template.study, cells, settings), created="")
