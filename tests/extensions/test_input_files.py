"""A training's id covers every file and module that the user's code reads, by content."""

import shutil
from pathlib import Path

import pytest
from PIL import Image
from support import command, finished, write
from user_code import FORMAT_2_COMMANDS as COMMANDS
from user_code import SOURCES, TRAIN, write_extra_images, write_user_code, write_weights

import bench
from bench.errors import UsageError

LINEAR = [*TRAIN, "model.factory=nets.linear", "train.images=32"]
FACTORY = """
import functools, importlib, json, os
from pathlib import Path
import safetensors.torch, torch
import nets

{setup}

def build():
    model = nets.linear()
    model.load_state_dict({load})
    return model
"""
METHOD = """
import os
from pathlib import Path
import numpy as np, torch
from PIL import Image
import bench

class Probe(bench.Method):
    def __init__(self, **settings):
        self.settings = settings

    def {hook}(self, model, trainer):
        {statement}
"""


@pytest.fixture(autouse=True)
def user_code(tmp_path):
    write_user_code(tmp_path)


def count_models():
    return len(finished(Path("out"), "models"))


def list_reasons():
    return sorted(bench.load("out").cells.groupby("model_id")["outdated"].first())


def write_method(hook, statement, settings=""):
    source = METHOD.format(hook=hook, statement=statement)
    write(Path(), {"mine/probe.py": source, "mine/method/probe.yaml": f"_target_: probe.Probe\n{settings}"})
    return [*LINEAR, "method=probe"]


def assert_change_trains_again(run, change, quick):
    quick(*run)
    quick(*run)
    assert count_models() == 1
    change()
    quick(*run)
    quick(*run)
    current, outdated = list_reasons()
    assert count_models() == 2 and not current and "reads has changed" in outdated


@pytest.mark.parametrize(
    ("file", "setup", "load"),
    [
        ("w.pt", "", "torch.load('w.pt')"),
        ("w.pt", "", "torch.load('w.pt', mmap=True)"),
        ("mine/w.pt", "", "torch.load(Path(__file__).with_name('w.pt'))"),
        (".hidden/w.pt", "", "torch.load(os.path.join('.hidden', 'w.pt'))"),
        ("w.safetensors", "", "safetensors.torch.load_file('w.safetensors')"),
        ("w.safetensors", "", "safetensors.safe_open(filename='w.safetensors', framework='pt').get_tensors()"),
        ("w.pt", "STATE = torch.load('w.pt')", "STATE"),
        ("w.pt", "load = functools.cache(lambda: torch.load('w.pt'))", "load()"),
        ("w.pt", "CACHE = {}", "CACHE.get(0) or CACHE.setdefault(0, torch.load('w.pt'))"),
    ],
)
def test_a_factory_that_reads_weights(file, setup, load, quick, tmp_path):
    write(tmp_path, {"mine/loader.py": FACTORY.format(setup=setup, load=load), file: ""})
    write_weights(file, 0)
    assert_change_trains_again([*LINEAR, "model.factory=loader.build"], lambda: write_weights(file, 1), quick)


def test_a_cached_read_counts_for_every_run_of_a_command(quick, tmp_path):
    write(
        tmp_path,
        {
            "mine/loader.py": FACTORY.format(setup="", load="load()")
            + "load = functools.cache(lambda: torch.load('first.pt'))"
        },
    )
    run = [*LINEAR, "model.factory=loader.build"]
    quick(*run, "-m", "seed=0,1")
    quick(*run, "seed=1")
    assert count_models() == 2 and bench.load("out").grid().attrs["seeds"] == [2]


@pytest.mark.parametrize(
    "change",
    [
        lambda: write_extra_images("extra.npz", 1),
        lambda: write(Path(), {"mine/losses.py": SOURCES["mine/losses.py"].replace("square().", "abs().")}),
    ],
    ids=["extra images", "loss named in YAML"],
)
def test_a_method_that_reads_files(change, quick):
    assert_change_trains_again([*COMMANDS["mixing"], "train.images=32"], change, quick)


@pytest.mark.parametrize("hook", ["start", "after_epoch"])
@pytest.mark.parametrize(
    "statement",
    [
        "model.network[2].bias.data[0] = float(Path('value.py').read_text().split('=')[1])",
        "import runpy; model.network[2].bias.data[0] = runpy.run_path('value.py')['VALUE']",
    ],
)
def test_a_read_in_any_hook(hook, statement, quick):
    write(Path(), {"value.py": "VALUE = 1"})
    assert_change_trains_again(write_method(hook, statement), lambda: write(Path(), {"value.py": "VALUE = 2"}), quick)
    write(Path(), {"value.py": "VALUE = 1"})
    quick(*write_method(hook, statement))
    assert count_models() == 2


def test_a_directory_of_which_each_step_reads_one_image(quick):
    Path("pictures").mkdir()
    for index in range(20):
        Image.new("L", (2, 2), index).save(f"pictures/{index}.png")
    statement = "Image.open(sorted(Path(self.settings['root']).iterdir())[trainer.step]).load()"
    run = write_method("after_step", statement, "root: pictures\n")
    assert_change_trains_again(run, lambda: Image.new("L", (2, 2), 99).save("pictures/9.png"), quick)


@pytest.mark.parametrize(
    "statement",
    [
        "print(trainer.step, file=open(self.settings['log'], 'a'))",
        "torch.save(torch.rand(1), 'state.pt'); torch.load('state.pt')",
        "np.load('cache.npy') if os.path.exists('cache.npy') else np.save('cache.npy', np.load('extra.npz')['images'])",
        "os.listdir(); Path(self.settings['log']).exists()",
    ],
)
def test_files_that_a_method_writes_change_no_id(statement, quick):
    run = write_method("after_step", statement, "log: log.txt\n")
    for turn in range(3):
        quick(*run)
        write(Path(), {f"slurm-{turn}.out": "text"})
    assert count_models() == 1


def test_a_file_that_is_opened_for_update_and_only_read(quick):
    write(Path(), {"bias.bin": "1"})
    run = write_method("start", "model.network[2].bias.data[0] = int(np.memmap('bias.bin')[0]) / 100")
    assert_change_trains_again(run, lambda: write(Path(), {"bias.bin": "2"}), quick)


@pytest.mark.parametrize(
    ("setup", "load"), [("", "download()"), ("", "cached_download()"), ("STATE = download()", "STATE")]
)
def test_weights_that_the_first_command_downloads(setup, load, quick, tmp_path):
    definitions = """
def download():
    if not os.path.exists('download.pt'):
        torch.save(nets.linear().state_dict(), 'download.partial')
        os.rename('download.partial', 'download.pt')
    return torch.load('download.pt')

cached_download = functools.cache(download)
"""
    write(tmp_path, {"mine/loader.py": FACTORY.format(setup=definitions + setup, load=load)})
    run = [*LINEAR, "model.factory=loader.build"]
    assert_change_trains_again(run, lambda: write_weights("download.pt", 1), quick)


def test_a_file_that_is_read_at_the_start_and_written_after_an_epoch(quick):
    statement = """Path('history').exists() and Path('history').read_text()

    def after_epoch(self, model, trainer):
        Path('history').write_text(str(os.urandom(8)))"""
    for _ in range(2):
        quick(*write_method("start", statement))
    assert count_models() == 1


def test_a_teacher_for_each_seed(quick):
    write(Path(), {"teachers/0": "0", "teachers/1": "1"})
    run = write_method("start", "Path(self.settings['root'], str(trainer.seed)).read_text()", "root: teachers\n")
    quick(*run, "-m", "seed=0,1")
    assert list_reasons() == ["", ""]


def test_a_teacher_for_each_rung(quick):
    write(Path(), {"teachers/1": "1", "teachers/2": "2"})
    run = write_method("start", "Path(f'teachers/{trainer.distortions[0][1]:g}').read_text()")
    quick(*run, "distortions.linf.ladder=[1,2]", "train_rungs=[1,2]")
    quick(*run, "distortions.linf.ladder=[1,2]", "train_rungs=2")
    assert list_reasons() == ["", ""]


def test_a_student_is_outdated_with_its_teacher_row(quick):
    teacher = [*COMMANDS["mixing"], "train.images=32"]
    student = write_method("start", "bench.load_model('out', 'mixing:linf')")
    for seed in range(2):
        write_extra_images("extra.npz", seed)
        quick(*teacher)
        quick(*student)
    assert [reason.endswith("reads has changed") for reason in list_reasons()] == [False, False, True, True]


def test_a_methods_cached_read_is_no_input_of_a_factory_in_its_module(quick):
    run = [*write_method("start", "load_teacher()"), "model.factory=probe.build"]
    with Path("mine/probe.py").open("a") as file:
        file.write("import functools, nets\nload_teacher = functools.cache(lambda: torch.load('first.pt'))\n")
        file.write("def build():\n    return nets.linear()\n")
    quick(*run, "-m", "seed=0,1")
    quick(*run, "seed=1")
    assert count_models() == 2


def test_a_distortion_and_an_optimiser_that_change(quick):
    files = {
        "mine/distortion/shift.yaml": "_target_: plug_ins.Shift\nladder: [0.1]\npath: gain.txt\n",
        "mine/plug_ins.py": """
from pathlib import Path
import bench

class Shift(bench.Distortion):
    def __init__(self, path):
        self.gain = float(Path(path).read_text())

    def feasible_set(self, images, eps, context):
        return bench.LinfBall((1, 1, 1), eps)

    def render(self, images, latent, eps, context):
        return (images + self.gain * latent).clamp(0, 1)
""",
        "mine/optimisers.py": "import torch\n\nclass Mine(torch.optim.SGD):\n    pass\n",
        "mine/recipe/mine.yaml": "optimiser: {_target_: optimisers.Mine}\n",
        "gain.txt": "0",
    }
    write(Path(), files)
    run = [*TRAIN, "model.factory=nets.linear", "columns=shift", "train.recipe=mine"]
    quick(*run)
    unattacked = bench.load("out").grid(clean=True).iloc[0]
    write(Path(), {"gain.txt": "10"})
    quick("attack", "out=out", "--config-dir", "mine")
    assert unattacked["shift"] == unattacked["clean"] > bench.load("out").grid()["shift"].item() and count_models() == 1
    write(Path(), {"mine/optimisers.py": files["mine/optimisers.py"].replace("SGD", "Adam")})
    assert "optimisers.Mine reads has changed" in quick(*run) and count_models() == 2


def test_the_same_bytes_at_another_path_are_the_same_row(quick, tmp_path):
    for name in ("first", "extra"):
        shutil.copy(next(tmp_path.glob(f"{name}.*")), f"{name}-copy")
    run = [*LINEAR, "model.factory=nets.pretrained", "method=mixing"]
    quick(*run, f"+model.args.path={tmp_path}/first.pt", f"method.path={tmp_path}/extra.npz")
    quick(*run, "+model.args.path=first-copy", "method.path=extra-copy")
    assert len(finished(tmp_path / "out")) == 2 and bench.load("out").cells["model"].nunique() == 1
    stored = [file for file in tmp_path.glob("out/**/*.json") if "scratch" not in file.parts]
    assert not [file for file in stored if str(tmp_path) in file.read_text()]

    shutil.rmtree("out/scratch")
    moved = Path("out").rename("moved")
    assert bench.load_model(moved, bench.load(moved).cells["model"][0]).network[2].weight.shape == (10, 64)


def test_two_files_are_two_current_rows(quick):
    write_weights("second.pt", 1)
    quick(*LINEAR, "-m", "model.factory=nets.pretrained", "+model.args.path=first.pt,second.pt")
    assert list_reasons() == ["", ""]
    assert list(bench.load("out").tables["arch"]) == [
        f"nets.pretrained(path={name}.pt)" for name in ("first", "second")
    ]


def test_comments_layout_and_number_format_change_no_id(quick, tmp_path):
    run = [*LINEAR, "-m", "method=trades,mixing"]
    quick(*run)
    jobs = finished(tmp_path / "out")
    for name, text in SOURCES.items():
        edited = text.replace("):\n", "):  # Why.\n\n").replace("(), ", "(),   ").replace('"', "'")
        write(tmp_path, {name: '"""A docstring."""\n' + edited if name.endswith(".py") else text})
    assert bench.load_model("out", "trades:linf")
    quick(*run, "methods.trades.beta=6.0", "methods.mixing.weight=1")
    assert finished(tmp_path / "out") == jobs and list(bench.load("out").grid().index) == ["trades:linf", "mixing:linf"]


def test_a_file_that_changes_after_planning_fails_the_job(quick, monkeypatch):
    monkeypatch.setattr("bench.cli.launch.save_previews", lambda _: write_weights("first.pt", 1))
    with pytest.raises(UsageError, match=r"first\.pt, which nets\.pretrained reads, has changed since"):
        quick(*COMMANDS["pretrained"])
    assert count_models() == 0


def test_a_fine_tuned_row_is_outdated_with_its_parent(quick):
    parent = [*COMMANDS["mixing"], "train.images=32"]
    quick(*parent)
    quick(*LINEAR, "model=small", "model.factory=null", "train.start_from=mixing:linf")
    write_extra_images("extra.npz", 1)
    quick(*parent)
    current, parent_reason, child_reason = list_reasons()
    assert (
        not current and child_reason.startswith("it starts from mixing:linf") and child_reason.endswith(parent_reason)
    )


def test_a_fine_tuned_row_is_outdated_with_its_checkpoint(quick):
    run = [*LINEAR, "model.weights=first.pt", "model.allow_chance=true"]
    quick(*run)
    write_weights("first.pt", 1)
    quick(*run)
    assert list_reasons() == ["", "the checkpoint that it starts from has changed"]


def test_worker_processes_agree_with_the_planner(tmp_path):
    run = [*LINEAR, "model.factory=nets.pretrained", f"+model.args.path={tmp_path}/first.pt", "method=mixing"]
    command(*run, cwd=tmp_path)
    assert len(finished(tmp_path / "out")) == 2 and not (tmp_path / "out" / "inputs").exists()
