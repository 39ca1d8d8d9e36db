import sys

from hypothesis import given
from hypothesis import strategies as st
from support import REPOSITORY

from bench.cli.config import Composer
from bench.launch.slurm.graph import arrange
from bench.planning.backlog import backlog
from bench.planning.launcher import Launcher
from bench.planning.trained_rows import TrainingPlanner


def backlog_of(*arguments):
    planner = TrainingPlanner(Composer([]).runs([*arguments, "out=/nonexistent"], False)[0].settings())
    plan = planner.plan_in({})
    planner.add_sweep(plan, True)
    return backlog(plan)


TASKS = backlog_of("train_rungs=[1,2]", "columns=[l2,fog]", "eval.images=2000", "launcher.shard_images=1024")


def ancestors(element):
    found, waiting = set(), list(element.after)
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            waiting += each.after
    return found


@given(st.integers(1, 200), st.integers(1, 30), st.integers(1, 40), st.booleans(), st.integers(0, len(TASKS)))
def test_every_task_is_placed_once_behind_what_it_needs_and_within_the_limits(room, array_size, width, pack, earlier):
    launcher, live = Launcher(pack=pack, parallelism=width), []
    for tasks in (TASKS[:earlier], TASKS[earlier:]):
        arrays = arrange(tasks, list(live), launcher, room, array_size)
        assert sum(map(len, arrays)) <= room and all(len(array) <= array_size for array in arrays)
        for array in arrays:
            assert all(each.after == array[0].after and set(each.after) <= set(live) for each in array)
            live += array
        assert "report" in live[-1].keys and ancestors(live[-1]) == set(live[:-1])
        live = [each for each in live if each.tasks]

    assert sorted(task.key for each in live for task in each.tasks) == sorted(task.key for task in TASKS)
    lanes = {}
    for element in live:
        before = ancestors(element)
        done = {None, *(key for each in before for key in each.keys)}
        for task in element.tasks:
            assert task.after in done
            done.add(task.key)
        assert element.lane < width and lanes.get(element.lane) in {None, *before}
        lanes[element.lane] = element


def test_a_rows_evaluations_share_a_job_and_wait_for_nothing_but_its_training():
    tasks = backlog_of("train_rungs=[1,2,3,4,5,6]")
    trainings, *evaluations, (report,) = arrange(tasks, [], Launcher(), 1000, 1001)
    assert (len(tasks), len(trainings), len(report.after)) == (550, 55, 110)
    assert [(len(job.tasks), job.after, job.needs_success) for (job,) in evaluations] == [
        (9, [each], True) for each in trainings
    ]
    assert sum(map(len, arrange(tasks, [], Launcher(pack=False), 1000, 1001))) == 551


def test_the_example_profiles_load(monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    composer = Composer([str(REPOSITORY / "slurm")])
    one, two = (composer.runs([f"launcher={name}"], False)[0].settings().launcher for name in ("one_gpu", "two_nodes"))
    one.validate()
    two.validate()
    assert (one.kind, one.eval.account, one.eval.setup, one.eval.parallelism) == (
        "slurm",
        "my_lab",
        ["module load cuda"],
        16,
    )
    assert (two.train.nodes, two.eval.partition, two.eval.nodes) == (2, "preemptible", 1)
