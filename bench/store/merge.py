"""Joins sweep directories. `plan_merge` only reads, and `write_merge` carries out its result."""

import heapq
import shutil
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

from bench.errors import require
from bench.store.catalogue import Catalogue
from bench.store.copy_ids import get_copy_suffix, strip_copy_suffix
from bench.store.files import write_json
from bench.store.folder import SET_ASIDE, SweepFolder
from bench.store.merge_files import FileSelection, MergeInput
from bench.store.merge_imports import separate_imports
from bench.store.plans import StoredPlan
from bench.store.recovery import recover_plans


@dataclass
class MergePlan:
    output_directory: Path
    selection: FileSelection
    plans: list[StoredPlan]
    data_roots: dict[str, str]
    renaming_notices: list[str]
    copied_rows: list[str]
    """Names of the rows that have different weights in different inputs."""
    recovered_cells: list[str]
    """Ids of the finished cells that no input's plans list, and for which a plan was reconstructed."""
    unlisted_cells: list[str]
    """Ids of the finished cells that are copied without a plan."""
    unlisted_models: list[str]


def plan_merge(sources: list[SweepFolder], output_directory: Path) -> MergePlan:
    """Each damaged file is recorded in the `damaged` attribute of its source."""
    is_unused = not output_directory.exists() or (output_directory.is_dir() and not any(output_directory.iterdir()))
    require(is_unused, f"{output_directory} is in use; give a new `out`")
    parent = next(path for path in output_directory.parents if path.exists())
    require(parent.is_dir(), f"out={output_directory} is below the file {parent}; give another `out`")
    for source in sources:
        is_inside = output_directory.resolve().is_relative_to(source.path.resolve())
        require(not is_inside, f"{output_directory} is inside {source.path}")

    catalogues = [Catalogue(source) for source in sources]
    latest_states = [catalogue.latest for catalogue in catalogues]
    selection = FileSelection([MergeInput(catalogue.folder, catalogue.all_plans) for catalogue in catalogues])
    histories = [[_translate_ids(plan, source, selection) for plan in source.plans] for source in selection.inputs]
    notices = separate_imports(histories, latest_states, [str(source.path) for source in sources], selection.models)
    # The order within each input is preserved even if its timestamps are not monotonic.
    plans = list(heapq.merge(*histories, key=lambda plan: plan.created))

    listed_ids = {cell_id for plan in plans for cell_id, _, _ in plan.cells}
    unlisted = {
        cell_id: record
        for name, record in selection.results.items()
        if (cell_id := name.partition(SET_ASIDE)[0]) not in listed_ids
    }
    recovered_plans = recover_plans(unlisted, selection.models, plans)
    recovered_ids = {cell_id for plan in recovered_plans for cell_id, _, _ in plan.cells}
    plans = [*recovered_plans, *plans]

    rows = [row for plan in plans for row in plan.rows]
    referenced_ids = {row.id for row in rows} | {row.definition.get("start") for row in rows}
    referenced_ids |= {record["definition"].get("start") for record in selection.models.values()}
    data_roots: dict[str, str] = {}
    for source in reversed(sources):
        data_roots |= source.read(source.data_roots) or {}
    return MergePlan(
        output_directory,
        selection,
        plans,
        data_roots,
        notices,
        copied_rows=list(dict.fromkeys(row.name for row in rows if get_copy_suffix(row.id))),
        recovered_cells=sorted(recovered_ids),
        unlisted_cells=sorted(unlisted.keys() - recovered_ids),
        unlisted_models=sorted(selection.models.keys() - referenced_ids),
    )


def _translate_ids(plan: StoredPlan, source: MergeInput, selection: FileSelection) -> StoredPlan:
    """Return `plan` with the ids of the merged directory. A row whose cells measured several weights is split."""
    rows = [replace(row, id=selection.get_row_id(source, row.id)) for row in plan.rows]
    row_indices = {(index, row.id): index for index, row in enumerate(rows)}
    cells = []
    for cell_id, row_index, column_index in plan.cells:
        row_id = selection.get_row_id(source, plan.rows[row_index].id, cell_id)
        if (row_index, row_id) not in row_indices:
            row_indices[row_index, row_id] = len(rows)
            rows.append(replace(rows[row_index], id=row_id))
        merged_id = strip_copy_suffix(cell_id) + get_copy_suffix(row_id)
        cells.append((merged_id, row_indices[row_index, row_id], column_index))
    return replace(plan, rows=rows, cells=cells)


def write_merge(merge_plan: MergePlan) -> None:
    """The output directory appears atomically."""
    path = merge_plan.output_directory
    draft = SweepFolder(path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft"))
    try:
        draft.create()
        for relative_path, file in merge_plan.selection.files.items():
            (draft.path / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, draft.path / relative_path)
        write_json(draft.data_roots, merge_plan.data_roots)
        for plan in merge_plan.plans:
            plan.save(draft)
        draft.path.replace(path)
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)
