"""A job puts itself back in the queue, but never once the user has cancelled it."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress

from bench.errors import UsageError
from bench.launch.slurm.commands import Slurm

PAUSES = (1, 2, 4, 8, 16)
PATIENCE_SECONDS = 15
"""A job has little time left, so a command that hangs is soon tried again."""


def requeue(job: str, cluster: str | None, is_terminated: Callable[[], bool]) -> None:
    """`scancel` always sends SIGTERM, so without one the job can be requeued even if squeue does not answer."""
    slurm = Slurm(cluster, (), PATIENCE_SECONDS)
    for pause in (*PAUSES, None):
        with suppress(UsageError):
            if slurm.job_state(job)[0] != "RUNNING":
                return
        if is_terminated():
            return
        try:
            slurm.run("scontrol", "requeue", job)
            return
        except UsageError:
            if pause is None:
                raise
            time.sleep(pause)


def requeue_if_preempted(job: str, cluster: str | None) -> None:
    """With a grace time Slurm signals only the tasks, and takes their exit for the job's failure."""
    if Slurm(cluster, PAUSES, PATIENCE_SECONDS).job_state(job) == ("RUNNING", True):
        print("preempted; requeueing", flush=True)
        requeue(job, cluster, lambda: False)  # A SIGTERM now ends this process.


if __name__ == "__main__":
    try:
        requeue_if_preempted(sys.argv[1], sys.argv[2] or None)
    except UsageError as error:
        sys.exit(str(error))
