"""`bench evaluate`."""

from argparse import Namespace

from bench.cli.config import Composer
from bench.cli.inherit import inherited_settings
from bench.cli.launch import launch
from bench.errors import require
from bench.planning.outside_row import add_outside_row
from bench.planning.plan import Plans


def main(options: Namespace) -> int:
    composer = Composer(options.config_dir)
    plans: Plans = {}
    for run in composer.runs(options.overrides, options.multirun):
        settings = inherited_settings(run)
        require(
            not any(each.startswith("method=") for each in options.overrides),
            "`bench evaluate` trains nothing, so it takes no method; did you mean name=?",
        )
        add_outside_row(plans, settings, settings.seed if "seed" in run.keys else None)
    return launch(list(plans.values()), composer.folders)
