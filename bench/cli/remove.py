"""`bench remove`."""

import re
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bench.cli.overrides import choices
from bench.cli.report import report
from bench.cli.terminal import counted, printable
from bench.errors import UsageError, require, unknown
from bench.launch.slurm.queue import Queue
from bench.store.catalogue import Catalogue
from bench.store.cells import Cell, Row, rows_named
from bench.store.folder import SweepFolder
from bench.store.removal import Removal, apply_removal, plan_removal


@dataclass
class Selection:
    """A cell must fit all that is given."""

    out: str = ""
    rows: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    seed: list[int] = field(default_factory=list)
    table: str = ""
    outdated: bool | None = None
    dry_run: bool = False


def main(options: Namespace) -> int:
    selection = _parsed(options.overrides)
    require(selection.out, "name the folder, as in `bench remove rows=linf columns=fog out=DIR`")
    require(
        selection.rows or selection.columns or selection.seed or selection.table or selection.outdated,
        "say what to remove, with rows=, columns=, seed=, table= or outdated=true",
    )
    catalogue = Catalogue(folder := SweepFolder.existing(selection.out))
    require(not folder.damaged, f"{next(iter(folder.damaged), '')}; run its command again, or delete that file, first")
    cells, rows_without_cells = _select(catalogue, selection)
    require(cells or rows_without_cells, "no cell fits all of that, so nothing was removed")
    only_outdated = selection.outdated or selection.table in {table.name for table in catalogue.outdated_tables}

    def should_remove_row(is_training_outdated: bool) -> bool:
        return not selection.columns and (is_training_outdated or not only_outdated)

    removal = plan_removal(catalogue, cells, rows_without_cells, should_remove_row)
    queued = {key.partition("@")[0] for element in Queue(folder).refresh().live() for key in element.keys}
    require(not queued & removal.job_ids, "some of these jobs are queued; `bench cancel` them first")
    if selection.dry_run:
        _print_removal(removal, "would remove")
    else:
        apply_removal(folder, removal)
        _print_removal(removal, "removed")
        report(folder.path, catalogue.study)
    return 0


def _print_removal(removal: Removal, verb: str) -> None:
    attacks_by_row = _by_row(removal.cells)
    attacks_by_row |= {row.name: "no cells" for row in removal.rows if row.name not in attacks_by_row}
    for name, attacks in attacks_by_row.items():
        print(printable(f"{verb} {name}: {attacks}"))
    for model_id, description in removal.models.items():
        print(printable(f"{verb} models/{model_id}: {description}"))
    finished_count = len({cell.id for cell in removal.cells if cell.record})
    print(f"{verb} {counted(finished_count, 'finished evaluation')} and {counted(len(removal.models), 'model')}")


def _parsed(arguments: list[str]) -> Selection:
    given: dict[str, Any] = {}
    known = [each.name for each in fields(Selection)]
    for argument in arguments:
        key, _, text = argument.partition("=")
        if key not in known:
            raise unknown("key", key, known)
        is_list = key in ("rows", "columns", "seed")
        advice = f"write a list as {key}=[a,b]" if is_list else "give it once"
        require(key not in given, f"{key} is given more than once, the second time as '{argument}'; {advice}")
        # A row's full name may hold brackets and commas, and is then taken as it is typed.
        is_text = key == "rows" and not re.match(r"[\['\"]", text)
        value = text if is_text else choices(argument, multirun=False)[0].parsed()
        values = value if is_list and isinstance(value, list) else [value]
        require(values and "" not in values, f"{key} is empty; give it a value, or omit it")
        require(
            all(_is_literal(item) or (key == "out" and isinstance(item, str)) for item in values),
            f"'{argument}' must have literal values, without ???, null, ${{…}} or nesting; write them out",
        )
        given[key] = values if is_list else value
    try:
        return OmegaConf.to_object(OmegaConf.merge(Selection, given))  # type: ignore[return-value]
    except OmegaConfBaseException as error:
        raise UsageError(f"{error.full_key}: {str(error).splitlines()[0]}") from error


def _is_literal(value: Any) -> bool:
    """OmegaConf replaces the other values with a default or another value, and a default selects everything."""
    return isinstance(value, str | int | float) and value not in ("???", "null") and "${" not in str(value)


def _select(catalogue: Catalogue, selection: Selection) -> tuple[list[Cell], list[Row]]:
    """Return the matching elements of `catalogue.cells`, and the matching rows that have no cells."""
    tables = {table.name: table for table in (*catalogue.tables, *catalogue.outdated_tables)}
    if selection.table and selection.table not in tables:
        raise unknown("table", selection.table, tables)
    cells = [cell for name, table in tables.items() if selection.table in ("", name) for cell in table.cells.values()]
    if selection.table:  # What it shares with another table is that table's too.
        others = {cell.id for name, table in tables.items() if name != selection.table for cell in table.cells.values()}
        cells = [cell for cell in cells if cell.id not in others]
    else:
        cells += catalogue.cells
    attacks = {cell.column.attack for cell in cells}
    for name in sorted(set(selection.columns) - attacks):
        raise unknown("column", name, attacks)
    entries = [] if selection.table else catalogue.rows_without_cells
    rows = [*(cell.row for cell in cells), *(entry.row for entry in entries)]
    named = {(row.id, row.train) for row in (rows_named(rows, selection.rows) if selection.rows else rows)}

    def matches_row(row: Row, change: str) -> bool:
        return (
            (row.id, row.train) in named
            and (not selection.seed or (row.seed or 0) in selection.seed)
            and selection.outdated in (None, bool(change))
        )

    def get_key(cell: Cell) -> tuple[str, str, str, bool]:
        """Without the row's name, which a table may have changed."""
        return cell.id, cell.row.id, cell.row.train, bool(cell.outdated)

    columns = selection.columns or attacks
    keys = {get_key(cell) for cell in cells if matches_row(cell.row, cell.outdated) and cell.column.attack in columns}
    return (
        [cell for cell in catalogue.cells if get_key(cell) in keys],
        [entry.row for entry in entries if not selection.columns and matches_row(entry.row, entry.outdated)],
    )


def _by_row(cells: list[Cell]) -> dict[str, str]:
    counts: dict[str, Counter[str]] = {}
    for cell in cells:
        counts.setdefault(cell.row.name, Counter())[cell.column.attack] += 1
    return {
        name: ", ".join(attack + f" ({count} times)" * (count > 1) for attack, count in each.items())
        for name, each in counts.items()
    }
