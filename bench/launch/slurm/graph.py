"""Tasks arranged as Slurm jobs, within the site's limits."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from bench.planning.jobs import Task, TrainJob
from bench.planning.launcher import EVAL, REPORT, TRAIN, Launcher


@dataclass(eq=False)
class Element:
    """One Slurm job, which runs its tasks in turn."""

    tasks: list[Task] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    slurm_id: str = ""
    lane: int | None = None
    """The jobs of a lane run one after the other. Slurm itself can limit only the elements of one array."""
    after: list[Element] = field(default_factory=list)
    needs_success: bool = False
    """Whether it has nothing to do if the one job that it waits for fails."""

    @classmethod
    def of(cls, tasks: list[Task]) -> Element:
        return cls(tasks, [task.key for task in tasks])

    @property
    def kind(self) -> str:
        return REPORT if not self.tasks else TRAIN if isinstance(self.tasks[0].job, TrainJob) else EVAL

    @property
    def dependency(self) -> str | None:
        # The report waits for every element of every array, and naming each would make too long a line.
        ids = (each.slurm_id.partition("_")[0] if REPORT in self.keys else each.slurm_id for each in self.after)
        return ":".join(["afterok" if self.needs_success else "afterany", *dict.fromkeys(ids)]) if self.after else None


def arrange(
    tasks: list[Task], live: list[Element], launcher: Launcher, room: int, array_size: int
) -> list[list[Element]]:
    """At most `room` jobs, the last of which writes the report, as arrays in the order of their submission."""
    trainings = [[task] for task in tasks if isinstance(task.job, TrainJob)]
    evaluations = _packed([task for task in tasks if not isinstance(task.job, TrainJob)], launcher.pack)
    fewest = bool(trainings) + bool(evaluations)
    if room < fewest:
        groups = _joined(trainings + evaluations, 1)
    else:
        working = max(fewest, room - 1)
        for_training = min(len(trainings), max(working // 2, working - len(evaluations)))
        groups = _joined(trainings, for_training) + _joined(evaluations, working - for_training)
    elements = [Element.of(group) for group in groups]
    _order(elements, live, launcher)
    if len(elements) < room:
        elements.append(Element())
    last = elements[-1]
    last.keys, last.after, last.needs_success = [*last.keys, REPORT], [*live, *elements[:-1]], False

    # An array has one dependency.
    alike: dict[tuple, list[Element]] = defaultdict(list)
    for element in elements:
        alike[element.kind, element is last, element.needs_success, *element.after].append(element)
    return [group[first : first + array_size] for group in alike.values() for first in range(0, len(group), array_size)]


def _packed(evaluations: list[Task], pack: bool) -> list[list[Task]]:
    """Row by row, with the first chunks before the shards that wait for them."""
    rows: dict[str, dict[int, list[Task]]] = defaultdict(lambda: defaultdict(list))
    for task in evaluations:
        rows[task.job.model_id][task.chunks.start].append(task)  # type: ignore[union-attr]
    groups = [shards[start] for shards in rows.values() for start in sorted(shards)]
    return groups if pack else [[task] for group in groups for task in group]


def _joined(groups: list[list[Task]], most: int) -> list[list[Task]]:
    """Only neighbours are joined, so no job waits for a later one."""
    count = min(most, len(groups))
    edges = [len(groups) * number // count for number in range(count + 1)] if count else []
    return [[task for group in groups[start:stop] for task in group] for start, stop in pairwise(edges)]


def _order(elements: list[Element], live: list[Element], launcher: Launcher) -> None:
    """Each waits for the jobs that make its input, and for the last of its lane."""
    widths = {TRAIN: launcher.train.parallelism, EVAL: launcher.eval.parallelism}
    widths = {kind: min(width, launcher.parallelism or width) for kind, width in widths.items()}
    count = max(widths.values())
    lanes: dict[int, list[Element]] = defaultdict(list)
    for element in live:
        lanes[(element.lane or 0) % count].append(element)
    ends = {number: list(lane) for number, lane in lanes.items()}
    holders = {key: element for element in (*live, *elements) for key in element.keys}
    for element in elements:
        sources = dict.fromkeys(holders.get(task.after or "") for task in element.tasks)
        needed = [each for each in sources if each and each is not element]
        choices = range(min(widths[element.kind], len(live) + len(elements)))
        free = (each.lane for each in needed if each.lane in choices and ends.get(each.lane or 0) == [each])
        lane = next(free, None)
        element.lane = lane = min(choices, key=lambda number: len(lanes[number])) if lane is None else lane
        element.after = list(dict.fromkeys([*needed, *ends.get(lane, [])]))
        # Slurm cancels such a job at once, and that must not release its lane while another still runs there.
        element.needs_success = None not in sources and element.after == needed and [len(e.keys) for e in needed] == [1]
        lanes[lane].append(element)
        ends[lane] = [element]
