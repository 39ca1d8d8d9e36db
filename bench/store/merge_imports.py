"""Keeps imported models of different merge inputs from replacing each other or being averaged as seeds."""

import re
from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from functools import partial

from bench.store.cells import OUTSIDE, Row
from bench.store.extension_history import ExtensionHistory
from bench.store.identity import digest
from bench.store.outdated import Latest
from bench.store.plan_edits import derive_plan, drop_rows, get_removed_indices, list_cells, map_rows
from bench.store.plans import StoredPlan
from bench.store.tables import describe_networks

History = list[StoredPlan]
"""The plans of one input, oldest first."""
GENERATED_SUFFIX = re.compile(r"-[0-9a-f]{6}$")


def separate_imports(
    histories: list[History], latest_states: list[Latest], names: list[str], model_ids: Container[str]
) -> list[str]:
    """Edit `histories` in place, and return a notice for each renaming.

    `latest_states` and `names` have one entry per history. `model_ids` are the models of the merged directory.
    """
    _propagate_replacements(histories, latest_states)
    return [*_rename_factories(histories, names), *_rename_rows(histories, names, model_ids)]


def _strip_suffix(name: str) -> str:
    return GENERATED_SUFFIX.sub("", name)


def _get_slot(row: Row) -> tuple[str, str, int]:
    """Among imported rows with one name, a later row replaces an earlier one in the same slot."""
    return row.dataset, row.variant, row.seed or 0


def _get_key(row: Row) -> tuple:
    return _strip_suffix(row.train), _get_slot(row), row.id


def _propagate_replacements(histories: list[History], latest_states: list[Latest]) -> None:
    """Move the cells of a model that another input has replaced to the start of that input's history."""
    current: list[set[tuple]] = []
    replaced: list[dict[tuple, Row]] = []
    for history, latest in zip(histories, latest_states, strict=True):
        cells = [cell for plan in history for cell in list_cells(plan) if cell.row.recipe == OUTSIDE]
        current.append({_get_key(cell.row) for cell in cells if not latest.get_row_change(cell.row, cell.column)})
        replaced.append({_get_key(cell.row): cell.row for cell in cells if _get_key(cell.row) not in current[-1]})
    for index, history in enumerate(histories):
        for other_index, other_history in enumerate(histories):
            rows = {key: row for key, row in replaced[other_index].items() if key in current[index]}
            # If each input has replaced the other's model, both remain current.
            if not rows or current[other_index] & replaced[index].keys():
                continue
            for plan in history:
                cells = [cell for cell in list_cells(plan) if _get_key(cell.row) in rows]
                if cells := [cell._replace(row=rows[_get_key(cell.row)]) for cell in cells]:
                    other_history.insert(0, derive_plan(plan, cells))
            history[:] = [drop_rows(plan, partial(_has_key_in, rows)) for plan in history]


def _has_key_in(keys: Container[tuple], row: Row) -> bool:
    return _get_key(row) in keys


def _rename_factories(histories: list[History], names: list[str]) -> list[str]:
    """Code is tracked by `Row.arch`, so factories with one name and different code need different values of it."""
    all_rows = [[row for plan in history for row in plan.rows if row.definition.get("source")] for history in histories]
    normalize = ExtensionHistory(plan for history in histories for plan in history).normalize_source
    latest_sources = [{row.arch: digest(normalize(row.definition["source"])) for row in rows} for rows in all_rows]
    sources_by_arch: dict[str, set[str]] = defaultdict(set)
    for rows, sources in zip(all_rows, latest_sources, strict=True):
        for row in rows:
            if row.recipe != OUTSIDE:
                sources_by_arch[row.arch].add(sources[row.arch])
    notices = []
    for history, name, rows, sources in zip(histories, names, all_rows, latest_sources, strict=True):
        new_archs = {}
        for arch in dict.fromkeys(row.arch for row in rows if row.recipe == OUTSIDE):
            base_arch, source = _strip_suffix(arch), sources[arch]
            if sources_by_arch[base_arch] == {source}:
                new_archs[arch] = base_arch
            elif sources_by_arch[arch] - {source}:
                new_archs[arch] = f"{base_arch}-{source[:6]}"
                notices.append(
                    f"{arch} has different code in another input, so the models that {name} imported with it are "
                    f"listed with arch={new_archs[arch]}."
                )
            sources_by_arch[new_archs.get(arch, arch)].add(source)
        history[:] = [map_rows(plan, partial(_replace_arch, new_archs)) for plan in history]
    return notices


def _replace_arch(new_archs: dict[str, str], row: Row) -> Row:
    return replace(row, arch=new_archs[row.arch]) if row.recipe == OUTSIDE and row.arch in new_archs else row


def _rename_rows(histories: list[History], names: list[str], model_ids: Container[str]) -> list[str]:
    merged_rows: dict[str, list[Row]] = defaultdict(list)
    notices = []
    for history, name in zip(histories, names, strict=True):
        new_titles: dict[str, str] = {}
        groups = _group_latest_imports(history, model_ids)
        for title, rows in groups.items():
            base_title, keys = _strip_suffix(title), set(map(_get_key, rows))
            # An earlier merge may have given these models another name already.
            known_titles = [other for other, others in merged_rows.items() if keys & set(map(_get_key, others))]
            candidates = [*known_titles, title, f"{base_title}-{rows[0].id[-6:]}"]
            new_title = next(
                (
                    candidate
                    for candidate in candidates
                    if candidate not in new_titles.values() and _can_share_name(rows, merged_rows[candidate])
                ),
                f"{base_title}-{digest([list(merged_rows), [row.id for row in rows]])[:6]}",
            )
            merged_rows[new_title] += rows
            new_titles[title] = new_title
            if new_title != title:
                reason = "this model under that name" if new_title in known_titles else "another model under its name"
                notices.append(f"The row '{title}' of {name} is renamed '{new_title}': an earlier input has {reason}.")
        history[:] = [map_rows(plan, partial(_replace_title, new_titles)) for plan in history]
    return notices


def _group_latest_imports(history: History, model_ids: Container[str]) -> dict[str, list[Row]]:
    """Map each name to the last imported row in each of its slots that has cells or weights."""
    rows: dict[str, dict[tuple, Row]] = defaultdict(dict)
    for plan in history:
        indices_with_cells, removed_indices = {row for _, row, _ in plan.cells}, get_removed_indices(plan)
        for index, row in enumerate(plan.rows):
            is_listed = index in indices_with_cells or (row.id in model_ids and index not in removed_indices)
            if row.recipe == OUTSIDE and is_listed:
                rows[row.train][_get_slot(row)] = row
    return {title: list(slots.values()) for title, slots in rows.items()}


def _can_share_name(rows: list[Row], others: list[Row]) -> bool:
    """Whether each comparable pair is either one model in one slot, or two seeds of one network."""
    for row in rows:
        for other in others:
            if (row.dataset, row.variant) == (other.dataset, other.variant):
                network, other_network = describe_networks([row, other])
                if (_get_slot(row) == _get_slot(other)) != (row.id == other.id):
                    return False
                if row.id != other.id and network != other_network:
                    return False
    return True


def _replace_title(new_titles: dict[str, str], row: Row) -> Row:
    if row.recipe != OUTSIDE or (title := new_titles.get(row.train, row.train)) == row.train:
        return row
    return replace(row, name=title + row.name.removeprefix(row.train), train=title, title=title)
