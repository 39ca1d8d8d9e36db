"""Writes DIR/report/."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from bench.interrupts import stop_if_interrupted
from bench.report import export
from bench.report.results import Results, load, opened
from bench.store.catalogue import Catalogue
from bench.store.cells import CALIBRATION, SWEEP
from bench.store.claims import claim
from bench.store.files import write_json, write_whole
from bench.store.folder import SweepFolder
from bench.store.identity import digest
from bench.store.outdated import outdated_notes
from bench.store.tables import foremost

FORMATS = {"csv": export.to_csv, "md": export.to_markdown, "tex": export.to_latex}
MANIFEST = ".written.json"
MARKS = {"index.html": b"Written by crossthreat", "cells.csv": b"model,dataset,arch,recipe,train,train_eps,"}


def write_report(folder: SweepFolder) -> None:
    """Everything that follows from the folder's results: the report of its sweep, and its calibrated ladders."""
    catalogue = Catalogue(SweepFolder.existing(folder.path))
    results = opened(catalogue, catalogue.pixel_range)
    if SWEEP in results.catalogue.studies:
        write_sweep_report(results)
    if CALIBRATION in results.catalogue.studies:
        from bench.report.calibration import calibrate

        calibrate(load(folder.path, CALIBRATION))


def write_sweep_report(results: Results, only_if_changed: bool = False) -> None:
    folder = results.folder
    drawn = {name: folder.examples(row.id) for name, row in results.catalogue.rows.items()}
    examples = {name: file.read_bytes() for name, file in drawn.items() if file.exists()}
    finished = [
        [list(each.models.values()), list(each.records.values())] for each in (*results.measured, *results.outdated)
    ]
    inputs = digest(
        [
            version("crossthreat"),
            [plan.file and plan.file.name for plan in results.catalogue.all_plans],
            finished,
            [each.pixel_range for each in results.measured],
            [*map(len, examples.values())],
            len(folder.damaged),
        ]
    )
    with claim(folder, "report-files"):
        before = _manifest(folder)
        if (
            only_if_changed
            and before["inputs"] == inputs
            and all((folder.report / name).exists() for name in before["files"])
        ):
            return
        files = _files(results, examples)
        for name in [name for name in files if name not in before["files"] and (folder.report / name).exists()]:
            if not before.get("lost"):
                print(
                    f"{folder.report / name} is not ours, so it stays; move it to get that part of the report",
                    file=sys.stderr,
                )
                del files[name]
        # Before the files, so that they are known as ours even if this is cut short.
        write_json(folder.report / MANIFEST, {"inputs": None, "files": sorted({*files, *before["files"]})})
        for name, content in files.items():
            write_whole(folder.report / name, content)
        # Only what an earlier report wrote, since users keep files of their own here too.
        for name in set(before["files"]) - files.keys():
            if (stale := (folder.report / name).resolve()).is_relative_to(folder.report.resolve()):
                stale.unlink(missing_ok=True)
        write_json(folder.report / MANIFEST, {"inputs": inputs, "files": sorted(files)})


def _manifest(folder: SweepFolder) -> dict[str, Any]:
    """What the last report wrote. If that list is `lost`, the page or the cells tell whether the report is ours."""
    found = folder.read(folder.report / MANIFEST)
    if isinstance(found, dict) and {"inputs", "files"} <= found.keys():
        return found
    marked = (mark in file.read_bytes() for name, mark in MARKS.items() if (file := folder.report / name).exists())
    return {"inputs": None, "files": [], "lost": any(marked)}


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """A report makes millions of objects and few cycles, so the usual search for garbage finds little."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_seldom_collecting()
def _files(results: Results, examples: dict[str, bytes]) -> dict[str, bytes]:
    # Matplotlib takes a second to import, which a run with nothing new to report can save.
    from bench.report import contents
    from bench.report.fonts import quick_fonts
    from bench.report.page.render import page
    from bench.report.page.section import Section

    files = {"cells.csv": export.to_csv(results.cells).encode()}
    sections, several = {}, len(results.measured) > 1
    first = foremost([each.table for each in results.measured])
    for each in sorted(results.measured, key=lambda each: each.table is not first):
        name = each.table.name
        one, home = results.select(table=name), Path("" if each.table is first else name)
        section = sections[name] = Section(one, contents.tables(one), contents.plotted(one))
        for key, table in section.tables.items():
            section.files |= {f"{key}.{ending}": convert(table).encode() for ending, convert in FORMATS.items()}
        with quick_fonts():
            for key, figure in contents.figures(one, section.tables, section.plotted):
                stop_if_interrupted()
                section.add_figure(key, figure)
        files |= {str(home / file): content for file, content in section.files.items()}
    for key in ("grid", "uar") if several and first is None else ():
        tables = {name: export.with_doubts(each.tables[key]) for name, each in sections.items() if key in each.tables}
        if tables:
            files[f"{key}.csv"] = export.to_csv(pd.concat(tables, names=["table"])).encode()
    damaged = [line.replace(f"{results.folder.path}/", "") for line in results.folder.damaged]
    warnings = [*damaged, *outdated_notes(results.catalogue.cells)]
    return files | {"index.html": page(list(sections.values()), files["cells.csv"], examples, warnings).encode()}
