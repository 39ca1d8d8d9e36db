"""What each kind of job asks of sbatch: the user's options, or else the site's variables, or else our defaults."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bench.errors import require
from bench.launch.slurm.commands import Partition, minutes_of
from bench.launch.slurm.options import Options, gpus_in, is_removal, not_replaced, spelt_out, variables_of
from bench.planning.launcher import AUTO, JOB_KINDS, REPORT, TRAIN, Launcher, Site, typed_gpus

MINUTES = {"train": 240, "eval": 120, "report": 30}
MEMORY_GB = {"train": 8, "eval": 8, "report": 4}
NEEDED = ("nodes", "output", "open-mode", "signal")
NEVER_INHERITED = (*NEEDED, "array", "clusters", "error", "job-name", "no-requeue", "requeue", "wait")


@dataclass
class Request:
    site: Site
    options: Options
    variables: dict[str, str]
    """The site's, which sbatch is to see. Each would beat an option of the script."""
    partitions: list[Partition]
    gpus: tuple[str, str | None, int]
    """As `gpus_in` gives them."""
    processes: int
    minutes: int | None


def chosen_cluster(launcher: Launcher, environment: Mapping[str, str]) -> str | None:
    own = {_typed(launcher, kind).get("clusters") for kind in JOB_KINDS} | {launcher.cluster}
    named = {str(each) for each in own if each}
    if not named and False not in own:
        named = set(filter(None, [environment.get("SBATCH_CLUSTERS") or environment.get("SLURM_CLUSTERS")]))
    require(
        len(named) < 2 and not any("," in each or each == "all" for each in named),
        f"a sweep's jobs wait for each other, so they need one cluster, not {' and '.join(sorted(named))}; name it "
        "with launcher.cluster, and nowhere else",
    )
    return next(iter(named), None)


def requests_of(
    launcher: Launcher, partitions: dict[str, Partition], environment: Mapping[str, str], tell: Callable[[str], None]
) -> dict[str, Request]:
    requests: dict[str, Request] = {}
    for kind in JOB_KINDS:
        draft = _Draft(launcher, kind, partitions, environment)
        draft.add_gpu(before=next(reversed(requests.values()), None))
        draft.add_the_rest()
        draft.lower_time(tell)
        requests[kind] = draft.request()
    return requests


def _typed(launcher: Launcher, kind: str) -> Options:
    return spelt_out(getattr(launcher, kind).sbatch, f"launcher.{kind}.sbatch")


def _asked(launcher: Launcher, kind: str) -> Options:
    site, typed = getattr(launcher, kind), _typed(launcher, kind)
    require(is_removal(typed.get("array")), f"launcher.{kind}.sbatch.array: a sweep makes its own arrays")
    for name in NEEDED:
        require(not is_removal(typed.get(name, True)), f"launcher.{kind}.sbatch.{name} can be changed, but not removed")
    for name in ("nodes", "ntasks", "ntasks-per-node"):
        is_count = is_removal(count := typed.get(name)) or re.fullmatch(r"[1-9]\d*", str(count))
        require(is_count, f"launcher.{kind}.sbatch.{name}={count} must be one number, of at least 1")
    keys = {name: getattr(site, name) for name in ("partition", "account", "qos", "constraint")}
    keys |= {"nodes": site.nodes, "cpus-per-task": site.cpus, "time": None if site.minutes == AUTO else site.minutes}
    keys["mem"] = None if site.mem_gb in (AUTO, None) else f"{site.mem_gb}G"
    if site.gpus is not None or site.gpu_type:
        own_type, count = typed_gpus(1 if site.gpus is None else site.gpus)
        keys["gpus-per-node"] = _spelt("gpus-per-node", own_type or site.gpu_type, count)
    return not_replaced({name: value for name, value in keys.items() if value not in (None, "")}, typed) | typed


def _spelt(option: str, gpu_type: str | None, count: int) -> str:
    return ":".join(filter(None, ["gpu" * (option == "gres"), gpu_type, str(count)]))


class _Draft:
    """One kind's options, as they are settled."""

    def __init__(
        self, launcher: Launcher, kind: str, known: dict[str, Partition], environment: Mapping[str, str]
    ) -> None:
        self.launcher, self.kind, self.site = launcher, kind, getattr(launcher, kind)
        self.own, self.variables = _asked(launcher, kind), variables_of(environment)
        inherited = {name: environment[key] for name, key in self.variables.items() if name not in NEVER_INHERITED}
        self.inherited = not_replaced(inherited, self.own)
        self.partitions = [known[name] for name in str(self.all.get("partition") or "").split(",") if name in known]

    @property
    def all(self) -> Options:
        return self.inherited | self.own

    def _add_defaults(self, options: Options) -> None:
        self.own |= not_replaced(options, self.all)

    def add_gpu(self, before: Request | None) -> None:
        """In the partition of the kind before it, a job asks for its GPU in the same way."""
        option, gpu_type, had = before.gpus if before and before.partitions == self.partitions else ("", None, None)
        option = "gres" if option == "gres" and "gres" not in self.all else "gpus-per-node"
        with_gpus = [each for partition in self.partitions for each in partition.gpus]
        wants_one = self.launcher.device != "cpu" and any(with_gpus)
        if self.kind == REPORT:  # It needs none, but a GPU partition may refuse a job without one, or hold it for ever.
            wants_one = wants_one and all(with_gpus) if had is None else bool(had)
        if gpu_type and self.site.gpus == 1 and self.own.get("gpus-per-node") == "1":  # It named no type.
            del self.own["gpus-per-node"]
            wants_one = True
        if wants_one:
            self._add_defaults({option: _spelt(option, gpu_type, 1)})
        if str(self.own.get("gpus-per-node")).rpartition(":")[2] == "0":
            self.own["gpus-per-node"] = None

    def add_the_rest(self) -> None:
        option, _, gpus = gpus_in(self.all)
        shared_out = {"gpus": gpus // int(self.own["nodes"]), "gpus-per-task": typed_gpus(self.site.gpus or 1)[1]}
        defaults = {
            "time": MINUTES[self.kind],
            "ntasks-per-node": max(1, shared_out.get(option, gpus)) if self.kind == TRAIN else 1,
            "cpus-per-task": 1 if self.kind == REPORT else max(4 if gpus else 1, self.launcher.threads or 1),
            "requeue": True,
            "kill-on-invalid-dep": True,
        }
        self._add_defaults(defaults | ({"mem": f"{MEMORY_GB[self.kind]}G"} if self.site.mem_gb else {}))
        if self.own.get("kill-on-invalid-dep") is True:  # YAML reads `yes` so.
            self.own["kill-on-invalid-dep"] = "yes"

    def lower_time(self, tell: Callable[[str], None]) -> None:
        """Slurm would accept a longer one, and never start the job."""
        for partition in sorted(self.partitions, key=lambda each: each.minutes or 0):
            minutes = minutes_of(self.all["time"]) or 0
            if partition.minutes and minutes > partition.minutes:
                tell(
                    f"The partition {partition.name} allows {partition.minutes} minutes, so the {self.kind} jobs ask "
                    f"for that and not for {minutes}. One that needs longer saves, and requeues itself."
                )
                self.own["time"] = partition.minutes

    def request(self) -> Request:
        options = {name: value for name, value in self.own.items() if not is_removal(value) and name != "clusters"}
        kept = {self.variables[name]: value for name, value in self.inherited.items() if name not in self.own}
        processes = int(options.get("ntasks") or int(options["nodes"]) * int(options.get("ntasks-per-node", 1)))
        return Request(
            self.site, options, kept, self.partitions, gpus_in(self.all), processes, minutes_of(self.all["time"])
        )
