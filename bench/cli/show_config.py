"""`--cfg job`."""

from argparse import Namespace

from omegaconf import OmegaConf

from bench.cli.config import Composer


def main(options: Namespace) -> int:
    runs = Composer(options.config_dir).runs(options.overrides, options.multirun)
    print("---\n".join(OmegaConf.to_yaml(run.config, resolve=options.resolve) for run in runs), end="")
    return 0
