"""What `run`, `evaluate` and `calibrate` do with their plans."""

import shlex
import sys
from contextlib import nullcontext
from pathlib import Path

from bench.cli.dry_run import describe
from bench.cli.terminal import counted
from bench.devices.hardware import usable_gpus
from bench.errors import require
from bench.launch.local import LocalLauncher
from bench.launch.progress import SweepProgress
from bench.launch.slurm.submit import SlurmLauncher, require_submittable
from bench.planning.backlog import backlog
from bench.planning.plan import Plan
from bench.planning.previews import save_previews
from bench.store.files import write_json


def launch(plans: list[Plan], config_dirs: list[Path], smoke: bool = False) -> int:
    require(smoke or not any(plan.launcher.smoke for plan in plans), "launcher.smoke is for `bench run`")
    backlogs = [backlog(plan) for plan in plans]
    for plan in plans:
        plan.folder.require_room()
        if plan.launcher.kind == "local":
            usable_gpus(plan.launcher.device)
        else:
            require_submittable(plan)

    status = 0
    for plan, tasks in zip(plans, backlogs, strict=True):
        on_slurm = tasks and plan.launcher.kind == "slurm" and not plan.dry_run
        slurm = SlurmLauncher(plan, config_dirs) if on_slurm else None
        for note in [
            *plan.notes,
            *(f"{damage}; its job counts as not done" for damage in plan.folder.damaged),
        ]:
            print(note, file=sys.stderr)
        if plan.dry_run:
            describe(plan, tasks)
            continue
        where = shlex.quote(str(plan.folder.path))
        if slurm:
            _prepare(plan)
            sent = slurm.submit()
            print(f"submitted {sent.tasks} tasks as {sent.jobs} Slurm jobs; {sent.already_queued} were queued already")
            print(f"watch with `bench status {where}`; the report will be {plan.folder.report / 'index.html'}")
            continue
        # The GPUs are tried first, so that a folder is left as it was if none of them works.
        with LocalLauncher(plan, len(tasks)) if tasks else nullcontext() as local:
            _prepare(plan)
            with SweepProgress(tasks) as progress:
                if local:
                    local.run(tasks, progress)
        _report(plan)
        if progress.failures:
            failed = counted(len(progress.failures), "job")
            print(f"{failed} failed; `bench status {where}` has the causes and logs", file=sys.stderr)
            status = 1
    return status


def _prepare(plan: Plan) -> None:
    plan.folder.create()
    plan.extensions.write_manifests()
    for preparation in plan.preparations:
        preparation()
    roots = {
        key: job.dataset.root
        for job in plan.evaluations.values()
        for key in (job.column.dataset, job.column.place)
        if key
    }
    write_json(plan.folder.data_roots, (plan.folder.read(plan.folder.data_roots) or {}) | roots)
    save_previews(plan)
    plan.get_stored_plan().save(plan.folder)


def _report(plan: Plan) -> None:
    from bench.cli.report import report

    calibrated = [each["calibrate"]["name"] for each in plan.settings if "calibrate" in each]
    report(plan.folder.path, plan.study, only_if_changed=True, calibrated=calibrated)
