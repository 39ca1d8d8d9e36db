"""What is refused before any work starts, and what a job's id depends on."""

from functools import cache

import pytest
from support import command, image_folder

from bench.cli.config import Composer
from bench.errors import UsageError
from bench.planning.trained_rows import TrainingPlanner


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.epoch=3", "unknown key 'train.epoch'; did you mean 'train.epochs'"),
        ("+train.epoch=3", "'train.epoch'; did you mean 'train.epochs'"),
        ("epochs=3", "did you mean 'train.epochs'"),
        ("colums=[l2]", "'colums'; did you mean 'columns'"),
        ("row=linf", "did you mean 'rows'"),
        ("rows=[linf,elastik]", "unknown distortion 'elastik'; did you mean 'elastic'"),
        ("rows=[non]", "did you mean 'none'"),
        ("rows=linf+fogg", "did you mean 'fog'"),
        ("rows=linf+none", "cannot be part of a joint row"),
        ("distortions.linf=3", "did you mean 'distortions.linf.ladder'"),
        ("dataset.ladders=cifar", "did you mean 'cifar10'"),
        ("launcher.train.sbatch.exclude=n1", "with a plus"),
        ("launcher.train.partition=gpu", "add launcher=slurm"),
        ("rows=linf+linf", "twice"),
        ("rows=linf,l2", r"rows=\[linf,l2\]"),
        ("rows=[linf, l2]", "cannot read"),
        ("columns=[]", "columns is empty"),
        ("distortions.fogg.ladder=[1]", "did you mean 'distortions.fog.ladder'"),
        ("+distortions.fog.thickness=3", "'fog' cannot be built"),
        ("distortions.l2.ladder=[40,-80]", "-80 is negative; did you mean 80"),
        ("distortions.l2.ladder=[80,40]", "must rise"),
        ("distortions.l2.ladder=[]", "from 1 to"),
        ("distortions.linf.ladder=[0.031]", "write 8"),
        ("distortions.l2.ladder=[0.5]", "write 127.5"),
        ("launcher.device=mps", "use launcher.device=cpu"),
        ("distortions.linf.norm=l3", "linf, l2 or l1"),
        ("model=resnet21", "did you mean 'resnet20'"),
        ("model=timm/resnet188", "did you mean model.arch=resnet18"),
        ("model=factory", "needs model.factory=NAME"),
        ("protocol=ua2023", "ImageNet-UA distortions only"),
        ("train.recipe=kang", "did you mean 'kang2019'"),
        ("train.epochs=many", "train.epochs.*many"),
        ("train.epochs=0", "train.epochs=0 must be from 1"),
        ("train.images=9000", "only 8500"),
        ("train_rungs=[0]", "rungs 1 to 6"),
        ("rows=wood train_rungs=4", "rungs 1 to 3"),
        ("eval.images=2001", "only 2000"),
        ("eval.images=-1", "at least 1"),
        ("seed=-1", "seed=-1"),
        ("dataset=folder", "needs dataset.root"),
        ("dataset=folder dataset.root=nowhere", "is not a folder"),
        ("dataset.root=.", "add dataset=folder"),
        ("launcher.threads=0", "at least 1"),
        ("-m seed=range(100000)", "from 1 to 1,000"),
        ("--config-dir nowhere", "is not a folder"),
        ("--multirn", "unrecognized"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_is_written(arguments, message, cli, tmp_path):
    with pytest.raises(UsageError, match=message) as refusal:
        cli("run", *arguments.split())
    assert "\n" not in str(refusal.value) and not list(tmp_path.iterdir())


def test_a_refusal_has_no_traceback_and_a_failing_status(tmp_path):
    assert (
        command("run", "train.epoch=3", status=2, cwd=tmp_path)
        == "error: unknown key 'train.epoch'; did you mean 'train.epochs'?\n"
    )
    assert "did you mean 'status'" in command("stats", status=2)
    assert "is no sweep folder" in command("status", tmp_path, status=2)


def test_slurm_without_slurm_is_an_error_and_never_a_local_run(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="needs Slurm"):
        cli("run", "launcher=slurm")
    assert not list(tmp_path.iterdir())


def settings(*arguments, config_dirs=()):
    return Composer(list(config_dirs)).runs(list(arguments), multirun=False)[0].settings()


@pytest.mark.parametrize(
    "text",
    ["epoch=3-step=9.ckpt", "mes données/é.pt", "a,b", "007", "1e3", "true", "it's (1) [x] {y} $z #1: 50%", "C:\\x\\"],
)
def test_paths_and_names_need_no_quoting(text):
    found = settings(f"model.weights={text}", f"name={text}")
    assert found.model.weights == found.name == text


def test_hydras_own_quoting_is_accepted_too():
    assert settings("name='a b=c'").name == settings('name="a b=c"').name == "a b=c"


def test_cfg_prints_the_config(cli):
    printed = cli("run", "experiment=cifar10", "distortions.fog.ladder=[16,32]", "--cfg", "job")
    assert "arch: resnet56" in printed and "ladder:\n    - 16\n    - 32" in printed


@cache
def ids(*arguments):
    planner = TrainingPlanner(settings("rows=[none,linf]", "columns=[linf,fog]", *arguments))
    plan = planner.plan_in({})
    planner.add_sweep(plan, rungs_were_chosen=True)
    return [*plan.trainings, *plan.evaluations]


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        *(
            (f"train.{each}", 6)
            for each in (
                "epochs=9",
                "images=99",
                "batch_size=9",
                "learning_rate=9",
                "weight_decay=0",
                "warm_up=0",
                "drops=[0.5]",
                "augment=true",
                "recipe=kang2019",
            )
        ),
        ("seed=1", 6),
        ("model.width=8", 6),
        ("train.steps=9", 3),
        ("train.random_eps=false", 3),
        ("train.normal_epochs=99", 3),
        ("train_rungs=3", 3),
        ("eval.seed=1", 4),
        ("eval.images=9", 4),
        ("protocol.min_steps=60", 4),
        ("distortions.fog.ladder=[16,32]", 2),
        ("distortions.l2.ladder=[1]", 0),
        ("distortions.fog.label=Mist", 0),
        ("train.joint=random", 0),
        ("out=elsewhere", 0),
        ("dataset.name=other", 0),
        ("launcher=slurm", 0),
        ("launcher.tuned=true", 0),
        ("eval.batch_size=7", 0),
    ],
)
def test_an_id_changes_with_what_defines_the_result_and_with_nothing_else(change, changed):
    assert len(set(ids(change)) - set(ids())) == changed


def test_an_id_has_the_size_and_not_the_rung():
    assert ids()[1] == ids("distortions.linf.ladder=[16,17]", "train_rungs=1")[1]


@pytest.mark.parametrize(
    ("experiment", "jobs"),
    [
        ("imagenet100", "10 trainings (0 done) and 90 eval"),
        ("imagenet100_kang2019", "61 trainings (0 done) and 610 eval"),
        ("ua_imagenet100", "9 trainings (0 done) and 72 eval"),
    ],
)
def test_the_imagenet_experiments_list_the_full_study(experiment, jobs, cli, tmp_path):
    root = image_folder(
        tmp_path / "mini", [f"n{number:08d}" for number in range(100)], (4, 4), [("train", 1), ("val", 1)]
    )
    assert jobs in cli("run", f"experiment={experiment}", f"dataset.root={root}", "launcher=slurm", "dry_run=true")


@pytest.mark.parametrize(
    ("experiment", "jobs"),
    [
        ("cifar10", "10 trainings"),
        ("cifar10_kang2019", "43 trainings (0 done) and 301 eval"),
        ("ua_cifar10", "9 trainings"),
        ("ua", "9 trainings"),
        ("both_generations", "18 trainings (0 done) and 306 eval"),
    ],
)
def test_the_other_experiments_plan(experiment, jobs, cli, tmp_path):
    folder = ["dataset=folder", f"dataset.root={image_folder(tmp_path / 'mini')}"]
    printed = cli("run", f"experiment={experiment}", *folder, "launcher=slurm", "dry_run=true")
    assert jobs in printed and f"results/runs/{experiment}" in printed


@pytest.mark.parametrize("experiment", ["imagenet100", "imagenet100_kang2019"])
def test_the_imagenet_experiments_run_on_a_miniature_imagenet(experiment, cli, tmp_path):
    root = image_folder(
        tmp_path / "mini", [f"n{number:08d}" for number in range(1000)], (12, 16), [("train", 1), ("val", 1)]
    )
    small = [
        "train.epochs=1",
        "train.images=2",
        "train.steps=1",
        "train.monitor_images=1",
        "eval.images=1",
        "protocol.steps=1",
        "protocol.min_steps=1",
        "protocol.checks=false",
    ]
    printed = cli(
        "run",
        f"experiment={experiment}",
        f"dataset.root={root}",
        "rows=fog",
        "columns=jpeg_l2",
        "train_rungs=1",
        *small,
    )
    assert "imagenet100 (val split), resnet50" in printed and "is a gap" not in printed
