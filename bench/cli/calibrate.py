"""`bench calibrate`."""

from argparse import Namespace

from bench.cli.config import Composer
from bench.cli.launch import launch
from bench.planning.calibration import add_calibration
from bench.planning.plan import Plans


def main(options: Namespace) -> int:
    composer = Composer(options.config_dir)
    plans: Plans = {}
    for run in composer.runs(options.overrides, options.multirun):
        add_calibration(plans, run.settings())
    return launch(list(plans.values()), composer.folders)
