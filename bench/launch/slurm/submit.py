"""Submits what is missing of a plan and is not queued yet."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from bench.errors import UsageError, require
from bench.launch.slurm import commands
from bench.launch.slurm.element import SlurmJob
from bench.launch.slurm.graph import Element, arrange
from bench.launch.slurm.queue import Queue, Submitted
from bench.launch.slurm.request import chosen_cluster, requests_of
from bench.launch.slurm.sbatch import AtLimit, Sbatch
from bench.launch.slurm.snapshot import snapshot
from bench.planning.backlog import backlog
from bench.planning.jobs import Task
from bench.planning.launcher import JOB_KINDS, REPORT, TRAIN, Site
from bench.planning.plan import Plan
from bench.store.claims import claim
from bench.store.identity import digest

MOST_JOBS_AT_A_TIME = 1000


@dataclass
class Submission:
    tasks: int = 0
    jobs: int = 0
    already_queued: int = 0


def site_name(site: Site) -> str:
    """Equal for jobs that may be expected to run equally fast."""
    return f"slurm-{digest([site.partition, site.constraint, site.nodes, site.gpus, site.cpus])[:6]}"


def require_submittable(plan: Plan) -> None:
    if not plan.dry_run:  # A sweep for a cluster can be estimated on another machine.
        commands.require_slurm()
    path = str(plan.folder.path.resolve())
    require(
        path.isprintable() and not set(path) & {"%", "\\", os.pathsep},
        f"Slurm cannot use the folder {path!r}: it reads % and \\ in a log's path as patterns, and {os.pathsep} splits "
        "PYTHONPATH; choose another `out`",
    )


class SlurmLauncher:
    """Making one asks the site for its limits, and refuses what cannot be submitted. It writes nothing."""

    def __init__(self, plan: Plan, config_dirs: list[Path]) -> None:
        self.plan, self.folder, self.config_dirs = plan, plan.folder, config_dirs
        self.launcher = replace(plan.launcher, threads=plan.launcher.chosen_threads)
        self.cluster = chosen_cluster(self.launcher, os.environ)
        slurm = commands.Slurm(self.cluster)
        self.limits = slurm.limits()
        self.requests = requests_of(self.launcher, slurm.partitions(), os.environ, plan.tell)
        processes = self.requests[TRAIN].processes
        require(
            processes == 1 or all(job.training.batch_size >= 2 * processes for job in plan.trainings.values()),
            f"train.batch_size must be at least {2 * processes}, to give each of {processes} processes two images",
        )

    def submit(self) -> Submission:
        # Under a claim, so that of two commands at the same moment the second sees the first one's jobs.
        with claim(self.folder, "submission"):
            self.queue, room = Queue(self.folder), None
            while True:
                self._sent: list[Element] = []
                try:
                    return self._submit(room)
                except AtLimit as refusal:
                    room = self._make_room(refusal, is_first=room is None)

    def _submit(self, room: int | None) -> Submission:
        self.queue.settled()
        # After the queue, so that a job that ends between the two is seen as done.
        missing = backlog(self.plan)
        tasks, live = self._not_queued(missing), self.queue.live()
        if not missing or (not tasks and any(REPORT in element.keys for element in live)):
            return Submission(already_queued=len(missing))
        for other in {element.cluster for element in live} - {self.cluster}:
            raise UsageError(
                f"this sweep has jobs on the cluster {other or 'of this machine'}, for which those of another cannot "
                "wait; give the same launcher.cluster, or `bench cancel` them"
            )

        fingerprints = [fingerprint for _, fingerprint in self.plan.extensions.fingerprints.values()]
        code = snapshot(self.folder, self._modules(), self.config_dirs, fingerprints)
        # The report that is waiting knows nothing of the new jobs.
        self.queue.cancel(stale := [each for each in live if each.keys == [REPORT] and each.state == "PENDING"])
        if room is None and (most := self.launcher.max_jobs):
            room = max(1, most - self.queue.jobs_of_user(self.cluster) + len(stale))
        working = [Element([], each.keys, each.id, each.lane) for each in live if each.keys != [REPORT]]
        senders = {kind: Sbatch(self.queue, self.requests[kind], self._job(kind), code) for kind in JOB_KINDS}
        for array in arrange(tasks, working, self.launcher, room or MOST_JOBS_AT_A_TIME, self.limits.array_size):
            self._sent += array
            senders[array[0].kind].submit(array)
        return Submission(len(tasks), len(self._sent), len(missing) - len(tasks))

    def _make_room(self, refusal: AtLimit, is_first: bool) -> int:
        """Takes back the jobs that were accepted, whose number is all that a site tells of its limit."""
        accepted = {element.slurm_id for element in self._sent if element.slurm_id}
        live = self.queue.refresh().live()
        taken = {each.id for each in self._repackable(live)} if is_first and len(accepted) < len(JOB_KINDS) else set()
        require(
            room := len(accepted | taken),
            f"Slurm takes no more jobs of yours, and you have {self.queue.jobs_of_user(self.cluster)}: {refusal}; run "
            "again when one has ended, and the whole sweep is packed into the room that there is",
        )
        self.queue.cancel([each for each in live if each.id in accepted | taken])
        print(
            f"Slurm's limit on your jobs leaves room for {room}, so the sweep is packed into that many.",
            file=sys.stderr,
        )
        return room

    def _repackable(self, live: list[Submitted]) -> list[Submitted]:
        """The sweep's waiting jobs, unless another plan has work among them."""
        waiting = [each for each in live if each.state == "PENDING"]
        planned = {*self.plan.trainings, *self.plan.evaluations, REPORT}
        return waiting if all(key.partition("@")[0] in planned for each in waiting for key in each.keys) else []

    def _not_queued(self, missing: list[Task]) -> list[Task]:
        held = {key for element in self.queue.live() for key in element.keys}
        again: dict[str | None, Task] = {}
        for task in missing:
            # A job whose predecessor has failed is only waiting for Slurm to cancel it.
            if task.key not in held or task.after in again or self.folder.failure(task.key).exists():
                again[task.key] = task
        return list(again.values())

    def _job(self, kind: str) -> SlurmJob:
        request = self.requests[kind]
        return SlurmJob(
            self.folder.path,
            self.config_dirs,
            self.launcher,
            kind,
            site_name(request.site),
            self.cluster,
            request.minutes,
            self.limits.kill_wait,
            has_gpus=request.gpus[2] > 0,
        )

    def _modules(self) -> set[str]:
        evaluations = self.plan.evaluations.values()
        targets = {job.column.distortion["target"] for job in evaluations}
        for training in self.plan.trainings.values():
            targets |= {identity["target"] for _, identity, _ in training.distortions}
            targets |= {identity["target"] for _, identity in training.method}
            targets.add(training.training.optimiser["_target_"])
        targets |= {attack["target"] for job in evaluations for attack in job.column.protocol.get("attacks", [])}
        return targets | {job.blueprint.arch for job in evaluations if job.blueprint.source == "factory"}
