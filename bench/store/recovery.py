"""Reconstructs plans for finished cells that no plan lists, from their records and from the remaining plans."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from bench.store.cells import OUTSIDE, SWEEP, Cell, Column, Row, shared_by_seeds
from bench.store.copy_ids import get_copy_suffix, strip_copy_suffix
from bench.store.identity import slug
from bench.store.plan_edits import derive_plan
from bench.store.plans import StoredPlan
from bench.store.records import Record


def recover_plans(results: dict[str, Record], models: dict[str, Record], plans: list[StoredPlan]) -> list[StoredPlan]:
    """Return plans, to be stored before `plans`, for those `results` whose row and column can be reconstructed."""
    rows = {strip_copy_suffix(row.id): row for plan in plans for row in plan.rows}
    columns = [(index, column) for index, plan in enumerate(plans) if plan.study == SWEEP for column in plan.columns]
    known_columns = [column for _, column in columns]
    cells: dict[int, list[Cell]] = defaultdict(list)
    recovered_columns: dict[str, Column] = {}
    for cell_id, record in results.items():
        definition = record["definition"]
        row_id = definition["model"] + get_copy_suffix(cell_id)
        row = rows.get(definition["model"])
        if row is None and row_id in models:
            row = _recover_row(row_id, models[row_id]["definition"], list(rows.values()), known_columns)
        templates = [
            (index, column)
            for index, column in columns
            if row and (column.data, column.dataset) == (definition["data"], row.dataset)
        ]
        if row and templates:
            index, template = templates[-1]
            column = _recover_column(cell_id, definition, replace(template, variant=row.variant), known_columns)
            column = recovered_columns.setdefault(repr(column), column)
            cells[index].append(Cell(cell_id, replace(row, id=row_id), column))
    families = [row.family for row in rows.values()]
    attacks = [column.attack for column in known_columns]

    def get_order(cell: Cell) -> tuple[int, int]:
        """The first plan determines the order of a table's rows and columns."""
        family, attack = cell.row.family, cell.column.attack
        return [*families, family].index(family), [*attacks, attack].index(attack)

    return [derive_plan(plans[index], sorted(plan_cells, key=get_order)) for index, plan_cells in cells.items()]


def _get_id_prefix(job_id: str) -> str:
    return strip_copy_suffix(job_id).rpartition("-")[0]


def _find_column(name: str, columns: list[Column]) -> Column | None:
    return next((column for column in reversed(columns) if slug(column.attack) == name), None)


def _recover_column(cell_id: str, definition: dict[str, Any], template: Column, columns: list[Column]) -> Column:
    """`template` has the cell's data. Only the labels are not in `definition`."""
    name = _get_id_prefix(cell_id)
    labelled = _find_column(name, columns) or replace(template, attack=name, title=name, white=None)
    recorded = {key: definition[key] for key in ("distortion", "ladder", "protocol", "images", "seed", "version")}
    return replace(template, attack=labelled.attack, title=labelled.title, white=labelled.white, **recorded)


def _recover_row(row_id: str, definition: dict[str, Any], rows: list[Row], columns: list[Column]) -> Row | None:
    """Derive a trained row from one that differs only in its seed, or also in its distortions and their sizes."""
    if "training" not in definition:
        return None
    shared, seed = shared_by_seeds(definition), definition["training"]["seed"]
    siblings = [
        row
        for row in rows
        if row.recipe != OUTSIDE
        and not row.variant
        and row.definition | {"distortions": None} == shared | {"distortions": None}
        and len(row.train_eps) == len(shared["distortions"])
    ]
    if not siblings:
        return None
    names = _get_id_prefix(row_id)
    sibling = max(siblings, key=lambda row: row.definition == shared and slug(row.train) == names)
    row = replace(sibling, id=row_id, seed=seed, definition=shared)
    if sibling.definition != shared or slug(sibling.train) != names:
        # The rung and the labels are those of the column with the same name.
        sizes = [distortion["eps"] for distortion in shared["distortions"]]
        matches = [column for name in names.split("+") if (column := _find_column(name, columns))]
        if not matches or len(matches) != len(sizes) or sizes[0] not in matches[0].ladder:
            return None
        row = replace(
            row,
            train="+".join(column.attack for column in matches),
            title=" + ".join(column.title for column in matches),
            train_eps=sizes,
            train_rung=matches[0].ladder.index(sizes[0]) + 1,
            whites=[column.white for column in matches],
        )
    infix = sibling.name.removeprefix(sibling.line).removesuffix(f"s{sibling.seed}")
    return replace(row, name=f"{row.line}{infix}s{seed}")
