"""The pages on adding a distortion, an attack and a model, followed from outside the package."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import FOR_GREY, REPOSITORY, TRAINED, command, finished, ladder

import bench
from bench.errors import UsageError

PAGE = (REPOSITORY / "docs" / "adding-a-distortion.md").read_text()
ATTACK = (REPOSITORY / "docs" / "adding-an-attack.md").read_text()
OWN_MODEL = (REPOSITORY / "docs" / "own-model-and-data.md").read_text()
(CHECKPOINT_COMMANDS,) = (each for each in re.findall(r"```sh\n(.*?)```", OWN_MODEL, re.DOTALL) if "net.pt" in each)


@pytest.fixture
def home(tmp_path, trained_sweep):
    for name, content in re.findall(r"`(mine/[\w/.]+)`[^`]*```\w+\n(.*?)```", PAGE + ATTACK + OWN_MODEL, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    shutil.copytree(trained_sweep, tmp_path / "results" / "runs" / "fashion-mnist")
    return tmp_path


def test_the_tutorial_adds_a_column_and_a_row_and_an_edit_redoes_only_those(home, quick):
    out = home / "results" / "runs" / "fashion-mnist"
    lines = re.findall(r"^bench (.*ripple.*)", PAGE, re.MULTILINE)
    check, gallery, column, row, _ = map(shlex.split, lines)
    assert "ripple keeps the contract" in command(*check, cwd=home)
    assert (home / command(*gallery, cwd=home).strip()).stat().st_size > 10_000

    before = finished(out)
    command("run", *TRAINED, *column[1:], cwd=home)
    assert {name.partition("-")[0] for name, _ in finished(out).items() - before.items()} == {"ripple"}
    assert finished(out, "models").items() <= before.items()
    quick("run", *TRAINED, *row[1:], "columns=[linf,ripple]")
    grid = bench.load(out).grid()
    assert 0 < grid.loc["ripple", "ripple"] < bench.load(out).clean()["accuracy"].iloc[-1]

    before = finished(out)
    source = home / "mine" / "ripple.py"
    source.write_text(source.read_text().replace("border", "zeros"))
    printed = command(
        "run",
        *TRAINED,
        "rows=[none,linf,ripple]",
        "columns=[linf,ripple]",
        "dry_run=true",
        *row[-2:],
        f"out={out}",
        cwd=home,
    )
    assert "3 trainings (2 done) and 6 evaluations (2 done)" in printed


def test_the_checkpoint_example_gives_the_row_that_it_was_cut_from(home):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", CHECKPOINT_COMMANDS], cwd=home, env=os.environ | {"PATH": path}, check=True)
    grid = bench.load(home / "results" / "runs" / "fashion-mnist").grid(clean=True)
    assert grid.loc["mine", "clean"] == grid.loc["linf", "clean"]
    assert grid.loc["mine"].tolist() == pytest.approx(grid.loc["linf"].tolist(), abs=2)


def test_an_instance_attacks_from_python(home, robust_model, fashion):
    ripple = runpy.run_path(str(home / "mine" / "ripple.py"))["Ripple"]
    result = bench.evaluate(robust_model, *fashion, ripple(waves=2), [0.1, 2])
    assert result.accuracy[0] > result.accuracy[1] + 20 and result.flags == []


def test_calibration_reuses_models_writes_a_yaml_that_works_and_leaves_the_grid_alone(home, cli):
    out = home / "results" / "runs" / "fashion-mnist"
    grid, before = bench.load(out).grid(), finished(out)
    printed = cli(
        "calibrate", *TRAINED, "distortion=ripple", "calibrate.first=0.125", "calibrate.cap=1", "--config-dir", "mine"
    )
    assert "12/12 jobs" in printed  # Seven rows, of which the sweep had one, with its cell.
    assert bench.load(out).grid().equals(grid) and before.items() <= finished(out).items()

    found = yaml.safe_load((out / "calibration" / "ripple.yaml").read_text())["ladders"]["fashion-mnist"]
    assert len(found) == 3 and set(found) < {0.125, 0.25, 0.5, 1}
    shutil.copy(out / "calibration" / "ripple.yaml", home / "mine" / "distortion")
    assert f"ripple: ε = {', '.join(map(str, found))}" in cli(
        "run", "columns=ripple", "dry_run=true", "--config-dir", "mine"
    )


def test_a_shipped_name_cannot_be_reused(home, cli):
    shutil.copy(home / "mine" / "distortion" / "ripple.yaml", home / "mine" / "distortion" / "fog.yaml")
    with pytest.raises(UsageError, match="reuses the name 'fog'"):
        cli("run", "--config-dir", "mine")


def test_check_fails_with_an_explanation(home):
    source = home / "mine" / "ripple.py"
    source.write_text(source.read_text().replace(".clamp(0, 1)", " * 2"))
    assert "end render with clamp(0, 1)" in command("check", "ripple", "--config-dir", "mine", cwd=home, status=1)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("0.0625", "625e-4"),
    ],
)
def test_a_yaml_as_people_save_it_reads_the_same(change, home, cli):
    run = ["run", "rows=none", "columns=ripple", "dry_run=true", "launcher=slurm", "--config-dir", "mine"]
    expected, file = cli(*run), home / "mine" / "distortion" / "ripple.yaml"
    file.write_bytes(change(file.read_text()).encode())
    assert cli(*run) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("waves: 4", "\twaves: 4", "ripple.yaml.*line 3"),
        ("waves:", "wave:", "wave"),
        ("ripple.Ripple", "ripple.Riple", "cannot be imported"),
        ("_target_", "target", "needs a line such as"),
        ("ladder:", "ladders:", "for one list write `ladder`"),
    ],
)
def test_a_mistake_in_the_yaml_is_named(old, new, message, home, cli):
    file = home / "mine" / "distortion" / "ripple.yaml"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        cli("run", "columns=ripple", "--config-dir", "mine")


UNBUDGETED = [each for each in TRAINED if not each.startswith("protocol.")]


def test_the_attack_page_adds_two_tables_and_an_edit_redoes_only_those(home, quick):
    out, lines = home / "results" / "runs" / "fashion-mnist", re.findall(r"^bench (run.*)", ATTACK, re.MULTILINE)
    models, standard = finished(out, "models"), bench.load(out).grid()["linf"]
    listed, alone = ([*UNBUDGETED, *shlex.split(line)[1:], "distortions.elastic.ladder=0.25"] for line in lines)
    for arguments in (listed, alone):
        quick("run", *arguments)
    results = bench.load(out)
    assert finished(out, "models") == models and results.cells["flags"].eq("").all()
    _, with_pgd, pgd = (results.grid(table=name)["linf"] for name in results.tables["table"])
    assert list(results.tables["protocol"])[1] == "with_pgd" and "pgd[steps=40" in results.tables["protocol"][2]
    assert with_pgd.tolist() == pytest.approx(standard.tolist(), abs=1) and pgd.tolist() == pytest.approx(
        standard.tolist(), abs=5
    )

    def planned(*changes):
        return quick("run", *listed, *changes, "dry_run=true", "launcher=slurm")

    assert "2 trainings (2 done) and 4 evaluations (4 done)" in planned()
    assert "(0 done)" in planned("attacks.pgd.size=0.2") and "(0 done)" in planned("protocol.attacks.pgd.steps=80")
    (home / "mine" / "pgd.py").write_text((home / "mine" / "pgd.py").read_text().replace("start {", "begin {"))
    assert "2 trainings (2 done) and 4 evaluations (0 done)" in planned()
    assert "(4 done)" in quick("run", *TRAINED, "dry_run=true", "launcher=slurm", "--config-dir", "mine")


def test_an_outside_row_inherits_a_protocol_with_an_attack_of_ones_own(home, quick):
    quick(
        "run",
        *UNBUDGETED,
        "protocol=with_pgd",
        "rows=linf",
        "columns=linf",
        "attacks.pgd.size=0.3",
        "--config-dir",
        "mine",
    )
    save, evaluate, _ = map(shlex.split, CHECKPOINT_COMMANDS.replace("\\\n", "").splitlines())
    exec(save[-1], {})
    quick(*evaluate[1:])
    assert list(bench.load(home / "results" / "runs" / "fashion-mnist").grid(protocol="with_pgd").index) == [
        "linf",
        "mine",
    ]


def test_the_attack_runs_from_python_on_any_distortion(home, robust_model, fashion):
    pgd = runpy.run_path(str(home / "mine" / "pgd.py"))["Pgd"]
    given = {"bench": bench, "Pgd": pgd, "model": robust_model, "images": fashion[0][:60], "labels": fashion[1][:60]}
    alone, both = (eval(line, given) for line in re.findall(r"^bench\.evaluate.*", ATTACK, re.MULTILINE))
    assert alone.clean_accuracy > alone.accuracy[1] >= both.accuracy[1] and alone.flags == both.flags == []
    unchecked = bench.Protocol(attacks=[pgd()], steps=10, checks=False)
    for name in FOR_GREY:
        arguments = robust_model, *fashion, name, 2 * ladder(name, "fashion-mnist")[-1]
        result = bench.evaluate(*arguments, unchecked, training_steps=0)
        assert result.accuracy < result.clean_accuracy and result.flags == [], name


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("attack/pgd", "size:", "sise:", "attack 'pgd' cannot be built.*sise"),
        ("attack/pgd", "pgd.Pgd", "ripple.Ripple", "no subclass of bench.Attack"),
        ("protocol/with_pgd", "pgd:", "pdg:", "did you mean 'pgd'"),
        ("protocol/with_pgd", "{steps: 40}", "40", "write each attack with its budget"),
        ("protocol/with_pgd", "steps: 40", "step: 40", "attack 'pgd' cannot be built.*step"),
        ("protocol/with_pgd", "steps: 40", "steps: 0", "whole number from 1"),
        ("protocol/with_pgd", "attacks:", "attack:", "did you mean 'protocol.attacks'"),
    ],
)
def test_a_mistake_in_an_attack_or_a_protocol_is_named(file, old, new, message, home, cli):
    file = home / "mine" / f"{file}.yaml"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        cli("run", "protocol=with_pgd", "--config-dir", "mine")


def test_a_hook_that_has_moved_is_refused_before_the_queue_and_by_check(home):
    source = home / "mine" / "ripple.py"
    source.write_text(source.read_text() + "\n    def published_step(self, feasible, steps):\n        return 1\n")
    for arguments, status in (
        (["check", "ripple"], 1),
        (["run", "columns=ripple", "protocol=kang2019"], 2),
        (["run", "rows=ripple", "train.recipe=kang2019"], 2),
    ):
        assert "Ripple defines published_step" in command(*arguments, "--config-dir", "mine", cwd=home, status=status)


def test_check_says_whether_a_gpu_could_capture_it(home):
    assert "can run it as a CUDA graph" in command("check", "ripple", "--config-dir", "mine", cwd=home)
    source = home / "mine" / "ripple.py"
    source.write_text(source.read_text().replace("* 2 /", "* torch.tensor([2.0], device=images.device) /"))
    assert re.search("without CUDA graphs.*ripple.py:", command("check", "ripple", "--config-dir", "mine", cwd=home))


def test_the_page_tells_the_papers_attacks_how_to_step(home, robust_model, fashion):
    source = home / "mine" / "ripple.py"
    source.write_text(source.read_text() + re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[-1])
    ripple = runpy.run_path(str(source))["Ripple"]
    result = bench.evaluate(robust_model, fashion[0][:20], fashion[1][:20], ripple(), 2, "ua2023")
    assert result.passes == 51 and result.accuracy < result.clean_accuracy
