"""`bench run launcher.smoke=true`: one tiny sweep through the user's own profile, and what its jobs found."""

import time
import uuid
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from bench.cli import status
from bench.cli.launch import launch
from bench.cli.terminal import printable
from bench.data.sampling import training_sample
from bench.evaluation.protocols import Protocol
from bench.launch.slurm.queue import Queue
from bench.launch.slurm.reasons import in_words, is_for_ever
from bench.launch.slurm.submit import require_submittable
from bench.planning.plan import Plans
from bench.planning.settings import Settings, as_list
from bench.planning.trained_rows import TrainingPlanner
from bench.store.cells import NORMAL
from bench.store.folder import SweepFolder

BATCHES, TEST_IMAGES, STEPS = 2, 8, 2
LONGEST_PAUSE = 30


def smoke_test(settings: Settings, config_dirs: list[Path]) -> int:
    """It has the sweep's own data, network and batch size. Its folder is inside the sweep's, to be on the same disk."""
    whole = TrainingPlanner(settings)
    sweep, data, train = whole.plan_in({}).folder, whole.data, whole.settings.train
    assert data.train
    rows = [str(row) for row in as_list(settings.rows)]
    images = min(BATCHES * (train.batch_size or 0), len(training_sample(data.train.labels, None)[0]))
    brief = {"epochs": 1, "normal_epochs": 1, "steps": STEPS, "monitor_images": 0, "start_from": None}
    planner = TrainingPlanner(
        replace(
            settings,
            out=str(sweep.scratch / "smoke" / uuid.uuid4().hex[:8]),
            rows=[row for row in rows if row != NORMAL][:1] or rows[:1],
            columns=whole.column_names()[:1],
            method=as_list(settings.method)[0] if as_list(settings.method) else [],
            train_rungs=1,
            train=replace(settings.train, images=images, **brief),  # type: ignore[arg-type]
            eval=replace(settings.eval, images=min(TEST_IMAGES, len(data.test.labels))),
            protocol=Protocol(steps=STEPS, min_steps=0, checks=False),
        )
    )
    plans: Plans = {}
    planner.add_sweep(plan := planner.plan_in(plans), rungs_were_chosen=True)
    if not settings.dry_run:
        require_submittable(plan)
        sweep.create()
    launch([plan], config_dirs, smoke=True)
    if settings.dry_run:
        return 0
    print("Waiting for them. After Ctrl-C they go on, and that command says what they found.", flush=True)
    _wait(folder := SweepFolder(plan.folder.path))
    print()
    status.main(Namespace(folder=str(folder.path)))
    passed = all(map(folder.eval_record, plan.evaluations)) and (folder.report / "index.html").exists()
    print(f"\nThe smoke test {'passed' if passed else 'FAILED'}.")
    return int(not passed)


def _wait(folder: SweepFolder) -> None:
    queue, started, told = Queue(folder), time.monotonic(), {"None", "Dependency"}
    while live := queue.refresh().live():
        reasons = {each.listed.reason: each for each in live if each.listed and each.state == "PENDING"}
        for reason in reasons.keys() - told:
            print(printable(f"{reasons[reason].name} is waiting: {in_words(reason)}"), flush=True)
        told |= reasons.keys()
        if any(map(is_for_ever, reasons)):
            print("It would wait for ever, so the test is cancelled.")
            queue.cancel(live)
            return
        time.sleep(min(LONGEST_PAUSE, 2 + (time.monotonic() - started) / 10))
