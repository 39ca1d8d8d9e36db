"""`bench report` with an option that asks for one table. It is printed, and no file is touched."""

import sys
from argparse import Namespace

import pandas as pd

from bench.cli.terminal import print_table, printable
from bench.errors import UsageError, require
from bench.report import export, labels, selection
from bench.report.chosen import require_distinct
from bench.report.results import Results, opened
from bench.store.catalogue import Catalogue
from bench.store.folder import SweepFolder

OPTIONS = ("columns", "union", "per_class", "breaking_size", "transfer", "rows", "classes", "table", "format", "width")


def is_asked_for(options: Namespace) -> bool:
    return any(getattr(options, name) is not None for name in OPTIONS)


def print_chosen(folder: SweepFolder, options: Namespace) -> None:
    require(options.classes is None or options.per_class, "--classes is for --per-class")
    require(options.width is None or options.format == "tex", "--width is for --format tex")
    catalogue = Catalogue(folder)
    results = opened(catalogue, options.pixel_range or catalogue.pixel_range)
    _require_table_option(results, options.table)
    one = results.with_rows(_renamed(options.rows, "rows"), **({"table": options.table} if options.table else {}))
    table = _chosen(one, options)
    if options.format == "tex":
        print(export.to_latex(table, options.width), end="")
    elif options.format in ("csv", "md"):
        print((export.to_csv if options.format == "csv" else export.to_markdown)(table), end="")
    else:
        print_titled(table)
    # A CSV has no place for the notes.
    for line in [*(labels.notes(table) if options.format == "csv" else []), *folder.damaged]:
        print(printable(line), file=sys.stderr)


def _require_table_option(results: Results, table_name: str | None) -> None:
    if table_name:
        if not results.measured or selection.filter_tables(results.measured, {"table": table_name}):
            return
        problem, choices = f"--table {table_name} matches no table", results.measured
    else:
        problem, choices = (
            "the folder has several tables",
            selection.filter_nonempty(results.measured) or results.measured,
        )
        if len(choices) < 2:
            return
    raise UsageError(f"{problem}; choose one with --table: {selection.describe_choices(choices, '{}')}")


def print_titled(table: pd.DataFrame) -> None:
    print(printable(f"{table.attrs['title']}: {table.attrs['about']}"))
    print_table(*export.printed(table))
    for note in labels.notes(table):
        print(printable(note))


def _renamed(arguments: list[str] | None, kind: str) -> dict[str, str] | None:
    if arguments is None:
        return None
    pairs = [each.partition(" as ")[::2] for each in arguments]
    require_distinct((key for key, _ in pairs), kind)
    return dict(pairs)


def _chosen(results: Results, options: Namespace) -> pd.DataFrame:
    if options.union is not None:
        return results.union(options.union)
    if options.per_class is not None:
        return results.per_class(options.per_class, classes=options.classes)
    if options.breaking_size is not None:
        return results.breaking_size(_renamed(options.breaking_size, "columns"))
    if options.transfer is not None:
        return results.transfer_matrix(options.transfer)
    return results.paper_table(_renamed(options.columns, "columns"))
