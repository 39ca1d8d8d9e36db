"""`bench report`, which `bench run` ends with too."""

import sys
from argparse import Namespace
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

import pandas as pd

from bench.cli import paper
from bench.cli.terminal import print_table, printable
from bench.errors import UsageError, require
from bench.report import chosen, labels, scores
from bench.report.results import Results, opened
from bench.report.tidy import CLEAN
from bench.report.write import write_sweep_report
from bench.store.catalogue import Catalogue
from bench.store.cells import CALIBRATION
from bench.store.folder import SweepFolder
from bench.store.outdated import outdated_notes
from bench.units import GREY_LEVELS


def main(options: Namespace) -> int:
    folder = SweepFolder.existing(options.folder)
    studies = Catalogue(folder).studies
    require(studies, next(iter(folder.damaged), f"{options.folder} holds no plan yet"))
    if paper.is_asked_for(options):
        paper.print_chosen(folder, options)
        return 0
    for study in studies:
        report(folder.path, study, pixel_range=options.pixel_range)
    return 0


def report(
    path: Path,
    study: str,
    only_if_changed: bool = False,
    calibrated: Container[str] | None = None,
    pixel_range: int | None = None,
) -> None:
    # A calibration is in the distortion's own units, like the file that it writes.
    catalogue = Catalogue(SweepFolder(path), study)
    results = opened(catalogue, GREY_LEVELS if study == CALIBRATION else pixel_range or catalogue.pixel_range)
    if study == CALIBRATION:
        _print_ladders(results, calibrated)
    else:
        for each in results.measured:
            _print_grid(results.select(table=each.table.name))
        for line in outdated_notes(catalogue.cells):
            print(printable(line))
        write_report_of(results, only_if_changed)
    for line in results.folder.damaged:
        print(line, file=sys.stderr)


def write_report_of(results: Results, only_if_changed: bool = False) -> None:
    write_sweep_report(results, only_if_changed)
    print(f"report: {results.folder.report / 'index.html'}")


def _print(table: pd.DataFrame) -> None:
    print(printable(f"{table.attrs['title']}: {table.attrs['about']}"))
    lines = [[name, *line] for name, line in zip(table.index, labels.entries(table), strict=True)]
    print_table(["trained against", *table.columns], lines)
    print(*labels.notes(table), "", sep="\n")


def _at_their_one_size(results: Results) -> pd.DataFrame:
    """Under the names that `bench report --columns` and `--rows` take."""
    (measured,) = results.measured
    columns = {each.attack: f"{each.attack}@{chosen.size_texts(measured, each)[0]}" for each in measured.table.columns}
    union = {"+".join(columns): chosen.UNION} if len(columns) > 1 else {}
    return results.paper_table({CLEAN: CLEAN} | columns | union, {line: line for line in measured.lines().values()})


def _print_grid(results: Results) -> None:
    _print(_at_their_one_size(results) if results.has_one_rung else results.grid(clean=True))
    with suppress(UsageError):
        _print(results.ua2())
    cells = scores.attacked(results.cells)
    flagged = cells[scores.in_doubt(cells)].groupby(["model", "flags"], sort=False)["attack"].unique()
    for (model, flags), attacks in flagged.items():
        print(printable(f"{labels.DOUBT} {model} under {', '.join(attacks)}: {flags}"))


def _print_ladders(results: Results, names: Container[str] | None) -> None:
    from bench.report.calibration import calibrate

    for found in calibrate(results):
        if names is not None and found.name not in names:
            continue
        print(f"Calibration of {found.name}")
        print_table(
            list(found.table.columns),
            [[cell.replace(labels.GAP, "") for cell in line] for line in labels.entries(found.table)],
            left=0,
        )
        if not found.ladder:
            print("Cells are missing, so there is no ladder yet.\n")
            continue
        print(found.verdict)
        print(
            f"Use 'distortions.{found.name}.ladder=[{','.join(map(str, found.ladder))}]', "
            f"or {found.file} in place of its YAML.\n"
        )
