"""`bench transfer`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from bench.cli.config import Composer, Run
from bench.cli.inherit import chosen_tables, data_for, require_images_of, shown_range
from bench.cli.paper import print_titled
from bench.cli.report import write_report_of
from bench.cli.terminal import printable
from bench.data.loading import load_data
from bench.devices.fast_path import FastPath
from bench.devices.hardware import default_device
from bench.errors import require, unknown
from bench.evaluation.ensemble import MOST_STEPS, Ensemble, stored_protocol
from bench.evaluation.transfer import USUAL_STEPS
from bench.launch.transfer import TransferRun
from bench.planning.settings import as_list
from bench.report.results import opened
from bench.store.catalogue import Catalogue
from bench.store.cells import SWEEP, Cell, rows_named
from bench.store.claims import claim
from bench.store.folder import SweepFolder
from bench.store.tables import Table
from bench.store.transfers import TransferReader

KEYS = (
    *("out", "rows", "columns", "table", "protocol.steps", "dry_run", "pixel_range"),
    *("dataset.root", "eval.batch_size", "launcher.device", "launcher.tuned"),
)


def main(options: Namespace) -> int:
    for key in (each.partition("=")[0] for each in options.overrides):
        require(key in KEYS, f"`bench transfer` works on a table as it is, so its only keys are {', '.join(KEYS)}")
    for run in Composer(options.config_dir).runs(options.overrides, options.multirun):
        _transfer(run)
    return 0


def _tell(line: str) -> None:
    print(printable(line), file=sys.stderr)


def _describe_task(source: Cell, targets: list[Cell]) -> str:
    return f"{source.column.attack} examples of {source.row.name} on {len(targets)} rows"


def _transfer(run: Run) -> None:
    settings = run.settings()
    require(settings.out, "name the folder, as in `bench transfer columns=linf out=DIR`")
    folder = SweepFolder.existing(settings.out or "")
    steps = USUAL_STEPS if settings.protocol.steps is None else settings.protocol.steps
    require(1 <= steps <= MOST_STEPS, f"protocol.steps={steps} must be from 1 to {MOST_STEPS:,}")
    catalogue, device = Catalogue(folder, SWEEP), default_device(settings.launcher.device)
    work = []
    for table, cells in _columns(run, catalogue):
        require_images_of(run, catalogue, table)
        data, fast = load_data(data_for(run, catalogue, table)), FastPath.on(device, settings.launcher.tuned, _tell)
        work.append((table, TransferRun(folder, cells, data, steps, device, fast, settings.eval.batch_size)))
    require(work, "there is nothing to transfer: it takes two rows with weights that one attack has finished on")
    reader = TransferReader(catalogue)
    scheduled_files: set[Path] = set()
    backlog = ((transfer, *task) for _, transfer in work for task in transfer.backlog(reader, scheduled_files))
    if settings.dry_run:
        for _, source, targets in backlog:
            print(printable(f"would try {_describe_task(source, targets)}"))
        return
    folder.create()
    lucky: dict[str, None] = {}
    for transfer, source, targets in backlog:
        _tell(f"trying {_describe_task(source, targets)}")
        # As the source's evaluation would, so that `bench remove` sees it at work.
        with claim(folder, f"{source.id}@transfer"):
            lucky |= {f"{name} under {source.column.attack}": None for name in transfer.run(source, targets)}
    if lucky:
        _tell(f"In the matrix but in no other table, since the model or the render is random: {', '.join(lucky)}")
    results = opened(Catalogue(SweepFolder(folder.path), SWEEP), shown_range(run, catalogue))
    for table, transfer in work:
        attack, rows = transfer.cells[0].column.attack, [cell.row.name for cell in transfer.cells]
        one = results.with_rows(rows, table=table.name)
        print_titled(one.transfer_matrix(attack))
        if not one.cells.loc[one.cells["attack"] == attack, "transfer_broken"].any():
            print(printable(f"No image counts as broken by transfer that survived {attack}."))
        print()
    write_report_of(results)


def _columns(run: Run, catalogue: Catalogue) -> Iterator[tuple[Table, list[Cell]]]:
    """The finished cells of each wanted column, wherever there are two or more."""
    settings, tables = run.settings(), _worst_case_tables(catalogue, run.settings().table)
    rows = [row for table in tables for row in table.rows]
    wanted = {row.id for row in (rows_named(rows, as_list(settings.rows)) if "rows" in run.keys else rows)}
    known = list(dict.fromkeys(column.attack for table in tables for column in table.columns))
    attacks = list(dict.fromkeys(map(str, as_list(settings.columns)))) if "columns" in run.keys else known
    for name in set(attacks) - set(known):
        raise unknown("column", name, known)
    for table in tables:
        present = [row for row in table.rows if row.id in wanted]
        usable = [row for row in present if catalogue.folder.weights(row.id).exists()]
        if gone := [row.name for row in present if row not in usable]:
            _tell(f"Left out, since their weights are not in the folder: {', '.join(gone)}")
        for attack in attacks:
            cells = [cell for row in usable if (cell := table.cells.get((row.name, attack)))]
            if waiting := [cell.row.name for cell in cells if not cell.record]:
                _tell(f"Left out, since {attack} has not finished on them: {', '.join(waiting)}")
            if len(finished := [cell for cell in cells if cell.record]) > 1:
                yield table, finished


def _worst_case_tables(catalogue: Catalogue, name: str | None) -> list[Table]:
    """A published protocol or random noise, with transfer added, would no longer be what it is called."""
    tables = chosen_tables(catalogue, name)
    protocols = {table: stored_protocol(table.columns[0].protocol, catalogue.folder) for table in tables}
    others = [table for table in tables if not Ensemble.of(*protocols[table]).takes_transfer]
    require(
        len(others) < len(tables) or not tables,
        f"with transfer added, protocol={others and others[0].facets['protocol']} would no longer be that protocol; "
        "run `bench attack protocol=standard out=DIR` first",
    )
    for table in others:
        _tell(f"{table.name} has a fixed protocol, and is left as it is.")
    return [table for table in tables if table not in others]
