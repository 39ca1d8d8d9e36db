"""One job or array, through submitit. It runs, and is found again, even if sbatch never answers."""

import io
import os
import pickle
import re
import shlex
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from bench.errors import UsageError
from bench.launch.failures import forget_failure
from bench.launch.slurm import requeue
from bench.launch.slurm.commands import PAUSES
from bench.launch.slurm.element import SlurmJob
from bench.launch.slurm.graph import Element
from bench.launch.slurm.queue import Queue
from bench.launch.slurm.request import Request
from bench.planning.launcher import KEEP_MEMORY, REPORT
from bench.store.files import write_whole

AT_LIMIT = re.compile(r"Submit_?Job|Resource temporarily unavailable|job submit limit", re.IGNORECASE)
OTHER_LIMIT = re.compile(r"\b(?:QOS|Assoc)(?!\w*Submit)[A-Z]\w+")
UNANSWERED = re.compile(r"timed out|zero bytes|unable to contact|connect|communication|make sense of", re.IGNORECASE)
ELEMENT_ID = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"


class AtLimit(UsageError):
    """The user may have no more jobs."""


@dataclass
class Sbatch:
    queue: Queue
    request: Request
    job: SlurmJob
    code: Path

    def submit(self, elements: list[Element]) -> None:
        """Gives each its id. An array that is over the user's limit is sent in parts, as far as it fits."""
        try:
            ids = self._accepted(elements)
        except AtLimit:
            if len(elements) == 1:
                raise
            self.submit(elements[: len(elements) // 2])
            self.submit(elements[len(elements) // 2 :])
            return
        for element, slurm_id in zip(elements, ids, strict=True):
            element.slurm_id = slurm_id

    def _accepted(self, elements: list[Element]) -> list[str]:
        kind, keys = elements[0].kind, [element.keys for element in elements]
        for key in (key for each in keys for key in each):
            forget_failure(self.queue.folder, key)
        for pause in PAUSES:
            name = f"{self.request.options.get('job-name', f'bench-{kind}')}-{uuid.uuid4().hex[:8]}"
            record = self.queue.announce(name, self.job.cluster, keys, [element.lane for element in elements])
            try:
                return self.queue.confirm(record, self._send(name, elements))
            except (FailedJobError, FailedSubmissionError) as error:
                said = " ".join(str(error).split())
            if AT_LIMIT.search(said) and not OTHER_LIMIT.search(said):
                self.queue.withdraw(record)
                raise AtLimit(said)
            if said and not UNANSWERED.search(said):
                self.queue.withdraw(record)
                raise UsageError(
                    f"Slurm refused the {kind} jobs: {said}; mend launcher.{kind} and run again, which submits only "
                    "what is still missing"
                )
            time.sleep(pause)
            if found := [each.id for each in self.queue.refresh().elements if each.name == name]:
                return self.queue.confirm(record, found[0].partition("_")[0])
        raise UsageError(f"Slurm does not answer: {said}; run again later, which submits only what is still missing")

    def _send(self, name: str, elements: list[Element]) -> str:
        job = replace(self.job, work=self.queue.home / "work" / name[-8:])
        for place, element in enumerate(elements):
            write_whole(job.tasks_file(place), pickle.dumps((element.tasks, REPORT in element.keys)))
        write_whole(spare := job.work / "job.pkl", pickle.dumps(job.checkpoint()))

        options = {"signal": f"USR2@{job.warning_seconds}", **self.request.options}
        options.pop("job-name", None)
        if dependency := ",".join(filter(None, [elements[0].dependency, options.pop("dependency", None)])):
            options["dependency"] = dependency
        cpus = [f"--cpus-per-task={options['cpus-per-task']}"] if "cpus-per-task" in options else []
        executor = submitit.SlurmExecutor(self.queue.home, max_num_timeout=job.launcher.max_requeues)
        executor.update_parameters(
            job_name=name,
            time=None,
            wckey=None,
            array_parallelism=len(elements),
            stderr_to_stdout=True,
            setup=self._setup(spare),
            teardown=self._teardown(),
            srun_args=[*cpus, "--kill-on-bad-exit=1", "--export=ALL"],
            additional_parameters=options | ({"clusters": job.cluster} if job.cluster else {}),
        )
        # submitit prints a refusal as well as raising it.
        with _environment(self.request.variables), redirect_stderr(io.StringIO()):
            return executor.submit_array([job] * len(elements))[0].job_id.partition("_")[0]

    def _setup(self, spare: Path) -> list[str]:
        # submitit puts a job's pickle in place only once sbatch has answered.
        link = f'ln -sf {shlex.quote(str(spare))} {shlex.quote(str(self.queue.home))}/"{ELEMENT_ID}_submitted.pkl"'
        # PYTHONSAFEPATH keeps the working directory, which may be the live checkout, from coming first.
        exports = [f"export {key}={value}" for key, value in (KEEP_MEMORY | {"PYTHONSAFEPATH": "1"}).items()]
        path = f'export PYTHONPATH={shlex.quote(str(self.code))}"${{PYTHONPATH:+:$PYTHONPATH}}"'
        return [link, *self.request.site.setup, "set +e", *exports, path]

    def _teardown(self) -> list[str]:
        """In the script, since a task that is preempted while Python starts can do nothing about it."""
        cluster = shlex.quote(self.job.cluster or "")
        check = f'{shlex.quote(sys.executable)} -m {requeue.__name__} "{ELEMENT_ID}" {cluster}'
        return ["status=$?", f'[ "$status" = 0 ] || {check}', 'exit "$status"']


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Inside a Slurm job, our jobs would inherit its array index and memory. Where Slurm is stays."""
    kept = {name: os.environ[name] for name in ("SLURM_CONF", "SLURM_CONF_SERVER") if name in os.environ}
    with submitit.helpers.clean_env():
        os.environ.update(kept | variables)
        yield
