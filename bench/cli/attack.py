"""`bench attack`."""

from argparse import Namespace
from dataclasses import replace

from bench.cli.config import Composer, Run
from bench.cli.inherit import is_of, list_tables_with_all_rows, names_data, require_images_of, settings_of, shown_range
from bench.cli.launch import launch
from bench.errors import require
from bench.planning.plan import Plans
from bench.planning.settings import as_list
from bench.planning.stored_rows import add_stored_rows
from bench.store.catalogue import Catalogue
from bench.store.cells import SWEEP, rows_named
from bench.store.folder import SweepFolder

FOR_TRAINING = ("model", "method", "methods", "train", "train_rungs", "seed", "retrain", "name", "row", "distortion")


def main(options: Namespace) -> int:
    composer = Composer(options.config_dir)
    for key in (each.lstrip("+~").partition("=")[0] for each in options.overrides):
        require(
            key == "train.steps" or key.partition(".")[0] not in FOR_TRAINING,
            f"`bench attack` takes the rows as they are, so it has no key '{key}'; choose among them with rows=",
        )
    plans: Plans = {}
    for run in composer.runs(options.overrides, options.multirun):
        _add(plans, run, chose_rows=any(each.lstrip("+").startswith("rows=") for each in options.overrides))
    for plan in plans.values():
        require(plan.cells, f"{plan.folder.path} has no trained row to attack yet; see `bench status`")
    return launch(list(plans.values()), composer.folders)


def _add(plans: Plans, run: Run, chose_rows: bool) -> None:
    given = run.settings()
    require(given.out, "name the folder whose rows to attack, as in `bench attack columns=wood out=DIR`")
    catalogue = Catalogue(SweepFolder.existing(given.out or ""), SWEEP)
    tables = list_tables_with_all_rows(catalogue, given.table)
    rows = [row for table in tables for row in table.rows]
    wanted = {row.id for row in (rows_named(rows, as_list(given.rows)) if chose_rows else rows)}
    tables = [table for table in tables if any(row.id in wanted and catalogue.model(row.id) for row in table.rows)]
    require(tables, f"{catalogue.folder.path} has no such row that is trained and current; see `bench status`")
    fitting = [table for table in tables if is_of(run, catalogue, table)]
    for table in [] if fitting and names_data(run) else [each for each in tables if each not in fitting]:
        if not fitting or any(cell.id for cell in table.cells.values()):
            require_images_of(run, catalogue, table)
    for table in fitting:
        settings = settings_of(run, catalogue, table)
        variant = ",".join(filter(None, [table.columns[0].variant, given.variant]))
        dataset = replace(settings.dataset, name=table.columns[0].dataset)
        plan = add_stored_rows(plans, replace(settings, variant=variant, dataset=dataset), table, wanted)
        plan.settings[-1]["pixel_range"] = shown_range(run, catalogue)
        for other in (each for each in tables if each not in fitting):
            plan.tell(f"{other.name} is of other data, and is left as it is.")
