"""`bench merge`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from bench.cli.report import report
from bench.cli.terminal import counted, printable
from bench.errors import require
from bench.store.catalogue import Catalogue
from bench.store.folder import SweepFolder
from bench.store.merge import MergePlan, plan_merge, write_merge

MAX_LISTED_IDS = 4


def main(options: Namespace) -> int:
    outs, dry_runs = (
        [argument.removeprefix(prefix) for argument in options.folders if argument.startswith(prefix)]
        for prefix in ("out=", "dry_run=")
    )
    require(len(dry_runs) < 2, "dry_run is given more than once; give it once")
    dry_run = next(iter(dry_runs), "false").lower()
    require(dry_run in ("true", "false"), f"dry_run={dry_run} must be true or false")
    sources = [SweepFolder.existing(path) for path in options.folders if not path.startswith(("out=", "dry_run="))]
    require(
        len(outs) == 1 and outs[0] and len(sources) > 1, "give two or more folders and a new one: bench merge A B out=C"
    )
    merge_plan = plan_merge(sources, path := Path(outs[0]).expanduser().absolute())
    if dry_run == "false":
        write_merge(merge_plan)
    for damage in dict.fromkeys(damage for source in sources for damage in source.damaged):
        print(printable(f"{damage}, and is left out (an intact copy is used if an input has one)"), file=sys.stderr)
    for notice in _list_notices(merge_plan):
        print(printable(notice))
    selection = merge_plan.selection
    summary = f"{counted(len(selection.models), 'model')} and {counted(len(selection.results), 'evaluation')}"
    if dry_run == "true":
        print(f"would merge {summary} into {path}")
        return 0
    print(f"merged {summary} into {path}\n")
    for study in Catalogue(SweepFolder(path)).studies:
        report(path, study)
    return 0


def _list_notices(merge_plan: MergePlan) -> Iterator[str]:
    for name in merge_plan.copied_rows:
        yield f"{name} has other weights in each folder, so each is a row of its own, with its own cells."
    yield from merge_plan.renaming_notices
    if conflict_count := merge_plan.selection.conflict_count:
        yield f"Two results for {counted(conflict_count, 'cell')}: the lower is current, and the other is outdated."
    unlisted = "copied, but in no table; the original command with the new `out` finds them finished and lists them"
    for ids, noun, outcome in (
        (merge_plan.recovered_cells, "evaluation", "recovered into the tables"),
        (merge_plan.unlisted_cells, "evaluation", unlisted),
        (merge_plan.unlisted_models, "model", unlisted),
    ):
        if ids:
            listing = ", ".join(ids[:MAX_LISTED_IDS]) + ", …" * (len(ids) > MAX_LISTED_IDS)
            yield f"The plan file is missing or damaged for {counted(len(ids), noun)} ({listing}): {outcome}."
