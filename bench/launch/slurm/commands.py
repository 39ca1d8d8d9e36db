"""Slurm's own commands. None needs accounting."""

import os
import re
import shutil
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from bench.errors import UsageError, require

ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"),
    *("REVOKED", "SPECIAL_EXIT", "TIMEOUT"),
}
PAUSES = (1, 2, 4)
"""Seconds between the tries of a command, since a busy controller drops requests."""


class Listed(NamedTuple):
    state: str
    reason: str
    name: str


class Limits(NamedTuple):
    array_size: int
    kill_wait: int
    """Seconds from SIGTERM to SIGKILL."""


@dataclass
class Partition:
    name: str = ""
    minutes: int | None = None
    gpus: list[bool] = field(default_factory=list)
    """For each kind of node, whether it has any."""


def require_slurm() -> None:
    missing = [name for name in ("sbatch", "srun", "squeue", "scontrol") if not shutil.which(name)]
    require(
        not missing,
        f"launcher=slurm needs Slurm, but {', '.join(missing)} cannot be found; on this machine use launcher=local",
    )


def minutes_of(limit: object) -> int | None:
    """Of a time limit in any of Slurm's six forms. None if it is no limit."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(limit))):
        return None
    parts = [int(each) for each in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = 86400 * int(match[1] or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return -(-seconds // 60) or None


@dataclass(frozen=True)
class Slurm:
    cluster: str | None = None
    pauses: tuple[float, ...] = PAUSES
    patience_seconds: float = 60

    def run(self, program: str, *arguments: str) -> str:
        command = [program, *([f"--clusters={self.cluster}"] if self.cluster else []), *arguments]
        for pause in self.pauses:
            with suppress(UsageError):
                return self._once(command)
            time.sleep(pause)
        return self._once(command)

    def _once(self, command: list[str]) -> str:
        # Users set these to filter or reformat what the commands print, or to make scancel ask.
        environment = {
            key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SINFO_", "SCANCEL_"))
        }
        try:
            result = subprocess.run(
                command,
                capture_output=True,
                text=True,
                errors="replace",
                env=environment,
                timeout=self.patience_seconds,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UsageError(f"Slurm does not answer: {error}") from error
        require(result.returncode == 0, f"Slurm does not answer: {command[0]} said: {' '.join(result.stderr.split())}")
        return result.stdout

    def jobs(self, user: int) -> dict[str, Listed]:
        """Every job and array element of the user's that Slurm still remembers, by id."""
        options = "--all", "--array", "--noheader", "--states=all", f"--user={user}", "--format=%i|%T|%r|%j"
        lines = (line.split("|", 3) for line in self.run("squeue", *options).splitlines())
        return {parts[0]: Listed(*parts[1:]) for parts in lines if len(parts) == 4}

    def job_state(self, job: str) -> tuple[str, bool]:
        """The job's state, and whether it has been chosen for preemption."""
        options = "--all", "--noheader", "--states=all", f"--jobs={job}", "--Format=State,PreemptTime"
        found = re.search(r"^([A-Z_]+) +(\S+)", self.run("squeue", *options), re.MULTILINE)
        return (found[1], any(map(str.isdigit, found[2]))) if found else ("", False)

    def limits(self) -> Limits:
        config = self.run("scontrol", "show", "config")
        sizes = re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)(\d+)", config)
        waits = re.findall(r"KillWait\s*= (\d+)", config)
        return Limits(max(1, min(map(int, sizes), default=1)), min(map(int, waits), default=30))

    def partitions(self) -> dict[str, Partition]:
        """By name. The default one is under the empty name too."""
        found: dict[str, Partition] = defaultdict(Partition)
        for line in self.run("sinfo", "--all", "--noheader", "--format=%P|%l|%G").splitlines():
            if len(parts := line.split("|")) == 3:
                partition = found[name := parts[0].removesuffix("*")]
                partition.name, partition.minutes = name, minutes_of(parts[1])
                partition.gpus.append("gpu" in parts[2])
                found |= {"": partition} if parts[0].endswith("*") else {}
        return dict(found)

    def node_address(self, node: str) -> str:
        """A node's name in Slurm need not be one that the network knows."""
        found = re.search(r"NodeAddr=(\S+)", self.run("scontrol", "show", "node", node))
        return found[1] if found else node
