"""`dry_run=true`: the jobs, which of them are done, and what the rest will cost. It writes nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from torch import Tensor, nn

from bench.cli.terminal import counted, print_table, printable
from bench.evaluation.judge import Judge, evaluation_mode
from bench.launch.estimate import Stopwatch
from bench.models.stored import weights_are_intact
from bench.planning.jobs import Task, TrainJob
from bench.planning.plan import Plan
from bench.store.catalogue import Catalogue
from bench.store.cells import OUTSIDE
from bench.store.outdated import outdated_notes

VALIDATION_BATCH_SIZE = 32


def describe(plan: Plan, tasks: list[Task]) -> None:
    stopwatch = Stopwatch(plan)
    by_model: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        by_model[task.job.id if isinstance(task.job, TrainJob) else task.job.model_id].append(task)
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for cell in plan.cells:
        cells[cell.row.id][cell.id] = cell.column.attack

    def cost(part: list[Task]) -> list[str]:
        seconds = [stopwatch.seconds(task) for task in part]
        hours = "?" if None in seconds else f"{sum(filter(None, seconds)) / 3600:.3f}"
        return [f"{sum(task.passes for task in part):,.0f}", hours]

    pending, lines = {task.job.id for task in tasks}, []
    for model, row in {cell.row.id: cell.row for cell in plan.cells}.items():
        training = "to do" if model in pending else "outside" if row.recipe == OUTSIDE else "done"
        left = len(pending & cells[model].keys())
        lines.append([row.name, training, str(left), str(len(cells[model]) - left), *cost(by_model[model])])
    print_table(["row", "training", "attacks to do", "done", "passes", "hours"], lines, left=2)

    print()
    for line in dict.fromkeys(
        f"{c.column.attack}: ε = {', '.join(f'{eps:g}' for eps in c.column.ladder)}" for c in plan.cells
    ):
        print(line)
    for line in _list_side_effects(plan, pending):
        print(printable(line))
    to_train, to_attack = len(pending & plan.trainings.keys()), len(pending & plan.evaluations.keys())
    passes, hours = cost(tasks)
    print(
        f"\n{counted(len(plan.trainings), 'training')} ({len(plan.trainings) - to_train} done) and "
        f"{counted(len(plan.evaluations), 'evaluation')} ({len(plan.evaluations) - to_attack} done) "
        f"in {plan.folder.path}"
    )
    if hours == "?":
        print(f"To do: about {passes} model passes. Hours follow once this folder has a finished job on these nodes.")
    else:
        print(f"To do: about {passes} model passes, or {hours} hours of one worker.")


def validate_model(model: nn.Module, images: Tensor, labels: Tensor) -> None:
    """Raise the errors that an evaluation raises for `model` on the clean `images`, before any attack."""
    with evaluation_mode(model):
        classifier = Judge(model, VALIDATION_BATCH_SIZE)
        classifier.vet(images[:VALIDATION_BATCH_SIZE])
        classifier.clean_output(images, labels)


def _list_side_effects(plan: Plan, pending_ids: set[str]) -> Iterator[str]:
    """Describe what the real run does to the directory in addition to running the jobs with `pending_ids`."""
    directory = plan.folder
    for model_id in sorted(plan.imported):
        if not ((record := directory.model_record(model_id)) and weights_are_intact(directory, model_id, record)):
            yield f"would copy the imported weights to {directory.weights(model_id)}"
    cells = Catalogue.preview_plan(directory, plan.get_stored_plan()).cells
    finished = {cell.id: cell.row.id for cell in cells if cell.record and not cell.outdated}
    for model_id, cell_count in Counter(finished.values()).items():
        if model_id in pending_ids:
            yield (
                f"would train {plan.trainings[model_id].row} again, and set aside its "
                f"{counted(cell_count, 'finished evaluation')} if the new weights differ"
            )
    for note in outdated_notes(cells):
        yield f"After this run: {note}"
