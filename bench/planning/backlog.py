"""What is left to do of a plan."""

from bench.errors import require
from bench.models.stored import weights_are_intact
from bench.planning.jobs import Task, shards
from bench.planning.plan import Plan
from bench.store.outcome_files import is_finished


def backlog(plan: Plan) -> list[Task]:
    """The missing tasks. Each comes after the one that it waits for."""
    folder = plan.folder
    models = {model: folder.model_record(model) for model in {job.model_id for job in plan.evaluations.values()}}
    missing = {key for key, job in plan.evaluations.items() if not is_finished(folder, key, models[job.model_id])}
    needed = {plan.evaluations[key].model_id for key in missing}

    untrained = {}
    for key, job in reversed(plan.trainings.items()):  # A row comes after the one that it fine-tunes.
        record = models[key]
        if record and plan.retrain and weights_are_intact(folder, key, record):
            continue
        if record and not plan.retrain and (key not in needed or weights_are_intact(folder, key, record)):
            continue
        require(
            record is None or plan.retrain,
            f"{job.row} is needed for new cells, but its weights ({folder.weights(key)}) are gone or damaged; "
            "restore them, or add retrain=true to redo that row and its cells",
        )
        untrained[key] = job
        needed.add(job.start or key)

    for key in needed & models.keys() - plan.trainings.keys() - plan.imported:
        name = next(job.row for job in plan.evaluations.values() if job.model_id == key)
        require(
            (record := models[key]) and weights_are_intact(folder, key, record),
            f"the weights of {name} ({folder.weights(key)}) are gone or damaged; restore them, choose the other rows "
            "with rows=, or run that row's own command with retrain=true",
        )

    tasks = [Task(job, after=job.start) for job in reversed(untrained.values())]
    for key, evaluation in plan.evaluations.items():
        model = models[evaluation.model_id]
        if key not in missing and evaluation.model_id not in untrained:
            continue
        parts = shards(evaluation, plan.launcher.shard_images)
        if model and len(parts) > 1 and evaluation.model_id not in untrained:
            left = [part for part in parts if not all(folder.chunk(key, model, n).exists() for n in part.chunks)]
            # With every chunk there, one task is still needed to join them.
            parts = left or parts[:1]
        tasks += parts
    return tasks
