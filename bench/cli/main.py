"""The `bench` command. It imports a command's module only when that command runs, so that help comes at once."""

import argparse
import os
import sys
from importlib import import_module
from typing import NoReturn

from bench.errors import UsageError, unknown
from bench.interrupts import interruptible

HYDRA_COMMANDS = {
    "run": "train every row, attack it with every column, and write the report",
    "attack": "attack a folder's rows with more columns, and train nothing",
    "evaluate": "add a model that was trained elsewhere to a sweep folder, as a row",
    "gallery": "draw images under each distortion at each rung, or one row's adversarial examples",
    "examples": "save one row's adversarial images, and draw them beside the clean ones",
    "transfer": "try each row's adversarial examples on the other rows, and count what they break",
    "calibrate": "find a distortion's ladder",
}
FOLDER_COMMANDS = {
    "report": "write a sweep folder's tables, figures and page again",
    "status": "show which jobs are done, running, queued or failed",
    "cancel": "cancel a sweep's Slurm jobs",
}
EDITING_COMMANDS = {
    "merge": "join sweep folders into a new one, and lose nothing",
    "remove": "take cells out of a sweep folder",
}
CHECK = "test a distortion or a training method against its contract, and explain what fails"
EXAMPLES = {
    "run": """  bench run
  bench run 'rows=[none,linf,linf+elastic]' 'columns=[l2,fog]' 'train_rungs=[2,4,6]' out=DIR
  bench run dataset=folder dataset.root=DIR train.epochs=1 eval.images=64 dry_run=true
  bench run -m seed=0,1,2 experiment=cifar10 launcher=slurm
  bench run -m method=pgd,trades,mine seed=0,1,2 rows=linf --config-dir mine
  bench run model=factory model.factory=my.nets.build +model.args.width=4""",
    "attack": """  bench attack columns=wood out=DIR
  bench attack rows=linf protocol=thorough out=DIR launcher=slurm""",
    "report": """  bench report DIR
  bench report DIR --columns linf@8/255 'l2@160 as L2' union --rows 'none as Standard' linf --format tex > table.tex
  bench report DIR --per-class linf@8

A column is clean, an attack at a size (linf@8), its mean over the ladder (linf), a union (linf@8+l2@160), or `union`
for that of the other columns. ` as NAME` renames a column or a row.""",
    "merge": "  bench merge A B out=C\n  bench merge A B out=C dry_run=true",
    "remove": """  bench remove rows=linf columns=fog out=DIR
  bench remove outdated=true out=DIR dry_run=true

A cell must fit all that you give of rows, columns, seed, table and outdated.
Without columns, a row that has no cell left loses its weights too;
with outdated=true, only if its training is outdated.""",
    "evaluate": """  bench evaluate name=mine model=factory model.factory=my.nets.build model.weights=FILE out=DIR
  bench evaluate model=timm/resnet18.a1_in1k model.classes=imagenet100 dataset=imagenet100 dataset.root=DIR""",
    "gallery": "  bench gallery\n  bench gallery out=DIR row=linf",
    "examples": """  bench examples row=linf columns=fog out=DIR
  bench examples row=linf columns=linf 'distortions.linf.ladder=[8]' eval.images=256 out=DIR""",
    "transfer": """  bench transfer columns=linf out=DIR
  bench transfer 'columns=[linf,l2]' 'rows=[none,linf,mine]' protocol.steps=100 out=DIR""",
    "calibrate": "  bench calibrate distortion=fog calibrate.cap=1024",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def _parser(command: str, summary: str) -> Parser:
    keys = "\n\n--cfg job lists every key." * (command in HYDRA_COMMANDS)
    examples = f"examples:\n{EXAMPLES[command]}{keys}" if command in EXAMPLES else None
    style = argparse.RawDescriptionHelpFormatter
    parser = Parser(f"bench {command}", description=summary, epilog=examples, formatter_class=style)
    if command in FOLDER_COMMANDS:
        parser.add_argument("folder", metavar="DIR", help="the `out` of a sweep")
        if command == "report":
            parser.add_argument("--pixel-range", type=int, choices=[1, 255], help="show L∞ 8/255 as 0.0314, or as 8")
            _add_paper_options(parser)
        return parser
    if command == "merge":
        parser.add_argument(
            "folders", nargs="+", metavar="DIR", help="the sweeps, out=DIR, and optionally dry_run=true"
        )
        return parser
    if command == "remove":
        parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help="which cells, and out=DIR")
        return parser
    if command == "check":
        parser.add_argument("name", metavar="NAME", help="the distortion or method")
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help="Hydra overrides")
    parser.add_argument(
        "--config-dir", "-cd", action="append", default=[], metavar="DIR", help="your own configs and code"
    )
    if command in HYDRA_COMMANDS:
        parser.add_argument("--multirun", "-m", action="store_true", help="sweep over values, as in seed=0,1,2")
        parser.add_argument("--cfg", "-c", choices=["job"], help="print the config instead of running")
        parser.add_argument("--resolve", action="store_true", help="with --cfg, resolve interpolations")
    return parser


def _add_paper_options(parser: Parser) -> None:
    group = parser.add_argument_group("print one table for a paper instead, and write nothing")
    one = group.add_mutually_exclusive_group()
    one.add_argument("--columns", nargs="+", metavar="COLUMN", help="accuracy under these, as means over the seeds")
    one.add_argument("--union", nargs="+", metavar="COLUMN", help="each model's union over these, with its interval")
    one.add_argument("--per-class", metavar="COLUMN", help="accuracy per class")
    one.add_argument("--breaking-size", nargs="*", metavar="ATTACK", help="the median size at which an image breaks")
    one.add_argument("--transfer", metavar="COLUMN", help="the source × target matrix of `bench transfer`")
    group.add_argument("--rows", nargs="+", metavar="ROW", help="these rows, in this order")
    group.add_argument("--classes", nargs="+", metavar="NAME", help="the classes' names, for --per-class")
    group.add_argument("--table", metavar="NAME", help="one of the folder's tables, if it has several")
    group.add_argument("--format", choices=["text", "csv", "md", "tex"], help="text by default")
    group.add_argument(
        "--width", type=float, metavar="INCHES", help="the room for a LaTeX table; an article's by default"
    )


def dispatch(arguments: list[str]) -> int:
    commands = {**HYDRA_COMMANDS, **FOLDER_COMMANDS, **EDITING_COMMANDS, "check": CHECK}
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        listing = "\n".join(f"  {name:<10} {summary}" for name, summary in commands.items())
        print(
            "usage: bench COMMAND [--help] ...\n\nHow does robustness to one "
            f"distortion transfer to others?\n\n{listing}"
        )
        return 0
    command, *rest = arguments
    if command == "--version":
        print("crossthreat", import_module("importlib.metadata").version("crossthreat"))
        return 0
    if command not in commands:
        raise unknown("command", command, commands)
    options = _parser(command, commands[command]).parse_intermixed_args(rest)
    if getattr(options, "cfg", None):
        return import_module("bench.cli.show_config").main(options)
    return import_module(f"bench.cli.{command}").main(options)


def main() -> NoReturn:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # Not every terminal has an ε.
    try:
        with interruptible():
            status = dispatch(sys.argv[1:])
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except (UsageError, OSError) as error:
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        status = 2
    sys.exit(status)
