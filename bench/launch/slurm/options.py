"""The options of sbatch: their spellings, their variables, and which of them exclude each other."""

import re
from collections.abc import Mapping
from typing import Any

from bench.errors import require
from bench.planning.launcher import typed_gpus

Options = dict[str, Any]
"""By long name. False or None takes an option away."""

LETTERS = {
    "A": "account", "a": "array", "b": "begin", "C": "constraint", "c": "cpus-per-task", "D": "chdir",
    "d": "dependency", "e": "error", "G": "gpus", "H": "hold", "J": "job-name", "L": "licenses", "M": "clusters",
    "N": "nodes", "n": "ntasks", "o": "output", "p": "partition", "q": "qos", "t": "time", "w": "nodelist",
    "x": "exclude",
}  # fmt: skip
GPUS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
MUTUALLY_EXCLUSIVE = (
    GPUS,
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("ntasks-per-node", "ntasks", "ntasks-per-gpu"),
    ("requeue", "no-requeue"),
)
KNOWN = {
    *LETTERS.values(),
    *(name for names in MUTUALLY_EXCLUSIVE for name in names),
    *("gres", "signal", "open-mode", "kill-on-invalid-dep", "reservation", "wckey"),
}
SYNONYMS = {"tasks-per-node": "ntasks-per-node"}
VARIABLES = {"timelimit": "time", "mem-per-node": "mem", "array-inx": "array"}
"""Those that are not named after their option."""
GPU_RESOURCE = re.compile(r"(?:^|,)(?:gres[/:])?gpu(?:[:=]([^,]*))?(?=,|$)")


def spelt_out(options: Mapping[str, Any], key: str) -> Options:
    """sbatch takes a letter, and any start of a name that fits only one."""
    found: Options = {}
    for typed, value in options.items():
        name = str(typed).strip().lstrip("-").replace("_", "-")
        name = LETTERS.get(name, SYNONYMS.get(name.lower(), name.lower()))
        longer = [each for each in KNOWN if each.startswith(name)]
        name = longer[0] if len(longer) == 1 and len(name) > 1 else name
        require(
            re.fullmatch(r"[a-z][a-z0-9-]+", name), f"{key} has '{typed}'; write an option's long name, then its value"
        )
        require(name not in found, f"{key} gives {name} twice")
        require(not isinstance(value, dict), f"{key}.{typed} must be one value, or a list")
        found[name] = ",".join(map(str, value)) if isinstance(value, list) else value
    return found


def variables_of(environment: Mapping[str, str]) -> dict[str, str]:
    """For each option that a variable sets, the variable."""
    names = {key.removeprefix("SBATCH_").lower().replace("_", "-"): key for key in environment if key[:7] == "SBATCH_"}
    return {VARIABLES.get(name, name): key for name, key in names.items() if environment[key]}


def is_removal(value: Any) -> bool:
    return value is None or value is False


def family(name: str, value: Any) -> str:
    """A job takes only one option of each."""
    is_for_gpus = name in ("gres", "tres-per-task") and GPU_RESOURCE.search(str(value))
    return GPUS[0] if is_for_gpus else next((names[0] for names in MUTUALLY_EXCLUSIVE if name in names), name)


def not_replaced(lower: Options, higher: Options) -> Options:
    taken = {family(name, value) for name, value in higher.items() if not is_removal(value)}
    return {name: value for name, value in lower.items() if name not in higher and family(name, value) not in taken}


def gpus_in(options: Options) -> tuple[str, str | None, int]:
    """The option that asks for GPUs, their type and their number."""
    for name, value in options.items():
        if family(name, value) == GPUS[0] and not is_removal(value):
            parts = str(value).split(",") if name in GPUS else GPU_RESOURCE.findall(str(value))
            kinds = [typed_gpus(part.replace("=", ":")) for part in parts]
            return name, kinds[0][0], sum(count for _, count in kinds)
    return "gpus-per-node", None, 0
