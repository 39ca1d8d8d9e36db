"""`bench run`."""

from argparse import Namespace

from bench.cli.config import Composer
from bench.cli.launch import launch
from bench.cli.smoke import smoke_test
from bench.errors import require
from bench.planning.plan import Plans
from bench.planning.trained_rows import TrainingPlanner, names_other_method


def main(options: Namespace) -> int:
    composer = Composer(options.config_dir)
    plans: Plans = {}
    runs = [(run, run.settings()) for run in composer.runs(options.overrides, options.multirun)]
    # The rows of one command are compared with each other, so they share this default.
    random_eps = not any(names_other_method(settings) for _, settings in runs)
    for run, settings in runs:
        require(settings.row is None, "`bench run` has no key 'row'; did you mean 'rows'?")
        require(settings.distortion is None, "`bench run` has no key 'distortion'; did you mean 'rows' or 'columns'?")
        require(settings.name is None, "`bench run` has no key 'name'; did you mean 'out'?")
        require(settings.table is None, "`bench run` has no key 'table'; did you mean `bench attack`?")
        if settings.launcher.smoke:
            return smoke_test(settings, composer.folders)
        planner = TrainingPlanner(settings, random_eps)
        planner.add_sweep(planner.plan_in(plans), rungs_were_chosen="train_rungs" in run.keys)
    return launch(list(plans.values()), composer.folders)
