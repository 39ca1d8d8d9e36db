"""A finished cell stays listed and the same until it is removed, and no table mixes unlike cells."""

import json
import random
import shutil

import numpy as np
import pandas as pd
import pytest
from support import BRIEF, InThisProcess, facts, finished, image_folder, write

import bench
from bench.errors import UsageError
from bench.store.folder import SweepFolder

RUN = ["run", *BRIEF]
SHIFT = {
    "mine/distortion/shift.yaml": "_target_: shift.Shift\nladder: [0.1, 0.2]\nsign: 1\n",
    "mine/shift.py": """
import bench

class Shift(bench.Distortion):
    def __init__(self, sign):
        self.sign = sign

    def feasible_set(self, images, eps, context):
        return bench.LinfBall((1, 1, 1), eps)

    def render(self, images, latent, eps, context):
        from helpers import gain

        return (images + self.sign * gain.GAIN * latent).clamp(0, 1)
""",
    "mine/helpers/__init__.py": "",
    "mine/helpers/gain.py": "from .deeper import GAIN\n",
    "mine/helpers/deeper.py": "GAIN = 0.01\n",
}
MINE = ["--config-dir", "mine"]


def listed(folder="out"):
    return facts(bench.load(folder).cells)


def in_tables(folder="out"):
    results = bench.load(folder)
    return {fact for name in results.tables["table"] for fact in facts(results.select(table=name).cells)}


@pytest.fixture
def first(quick):
    quick(*RUN)
    return listed()


@pytest.mark.parametrize(
    ("change", "tables"),
    [
        ("eval.images=6", 2),
        ("rows=linf train.learning_rate=0.01", 2),
        ("rows=linf columns=l2 distortions.l2.ladder=[10,20]", 2),
        ("rows=linf columns=l2 distortions.l2.norm=l1", 2),
        ("rows=linf columns=l2 seed=1", 1),
        ("rows=linf distortions.linf.ladder=[2,4,32] columns=l2", 1),
        ("rows=linf train.monitor_images=2", 1),
    ],
)
def test_a_later_command_hides_nothing(change, tables, first, quick):
    quick(*RUN, *change.split())
    results = bench.load("out")
    assert first < listed() == in_tables() and len(results.tables) == tables
    assert results.grid(table=results.tables["table"][0]).notna().sum(axis=None) >= 4


def test_a_sweep_that_is_run_again_with_other_settings_is_the_table_that_is_meant(first, quick, tmp_path):
    printed = quick(*RUN, "eval.images=6", report=True)
    assert "10 images" in printed and "6 images" in printed
    assert bench.load("out").grid().attrs["about"].endswith(" 6 images")
    assert facts(pd.read_csv("out/report/cells.csv").round(2)) == facts(bench.load("out").cells.round(2))
    page = (tmp_path / "out/report/index.html").read_text()
    assert ">10 images</h2>" in page and ">6 images</h2>" in page and (tmp_path / "out/report/grid.tex").exists()
    quick(*RUN, "rows=linf", "eval.images=4")
    with pytest.raises(UsageError, match=r"variant='eval.images=10'; variant='eval.images=6'"):
        bench.load("out").grid()


def test_a_second_seed_of_one_cell_blanks_no_other(first, quick):
    before = bench.load("out").grid()
    printed = quick(*RUN, "rows=linf", "columns=l2", "seed=1")
    results = bench.load("out")
    assert results.grid()["linf"].equals(before["linf"]) and results.grid().attrs["fewer_seeds"] == {("linf", "linf")}
    assert results.seed_spread().loc["linf", "seeds"].to_dict() == {"clean": 2, "linf": 1, "l2": 2}
    assert "* rests on fewer seeds" in printed and results.overlap().notna().any(axis=None)


@pytest.mark.parametrize("change", ["train.epochs=2", "eval.images=6", "seed=1", "distortions.l2.ladder=[9]"])
def test_a_command_that_is_interrupted_before_any_work_changes_no_table(change, first, quick, monkeypatch):
    before = bench.load("out").grid()
    monkeypatch.setattr(InThisProcess, "run", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        quick(*RUN, "columns=l2", change)
    assert listed() == first and bench.load("out").grid().equals(before)
    assert "missing" in quick("status", "out")


def test_two_folders_of_one_name_are_two_data_sets(quick, tmp_path):
    for site, classes in (("a", ("cat", "dog")), ("b", ("ant", "bee"))):
        root = image_folder(tmp_path / site / "data", classes)
        quick(*RUN, "dataset=folder", f"dataset.root={root}", "train.images=null", "eval.images=4")
    assert len(in_tables()) == 24 and len(bench.load("out").tables) == 2
    quick("attack", "columns=elastic", "distortions.elastic.ladder=1", "out=out")
    assert len(in_tables()) == 28 and len(bench.load("out").tables) == 2


def test_two_networks_of_one_name_are_two_tables(quick, tmp_path):
    root = image_folder(tmp_path / "data")
    tiny = [*RUN, "dataset=folder", f"dataset.root={root}", "train.images=4", "eval.images=2", "model.width=null"]
    for model in ("resnet18", "torchvision/resnet18"):
        quick(*tiny, f"model={model}", "rows=none", "columns=linf", "distortions.linf.ladder=8", "protocol=random")
    assert list(bench.load("out").tables["variant"]) == ["train.model=builtin", "train.model=torchvision"]


@pytest.mark.parametrize(
    ("one", "other", "lines"),
    [
        ("rows=none train.normal_epochs=1", "train.normal_epochs=2", ["none(epochs=1)", "none(epochs=2)"]),
        ("rows=shift", "distortions.shift.sign=-1", ["shift(sign=-1)", "shift(sign=1)"]),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_unlike_seeds_are_never_averaged(one, other, lines, seed, quick, tmp_path):
    write(tmp_path, SHIFT)
    quick(*RUN, *MINE, *one.split())
    quick(*RUN, *MINE, *one.split(), other, f"seed={seed}")
    results = bench.load("out")
    assert list(results.grid().index) == lines and results.cells["model"].nunique() == 2


def test_an_edit_to_a_helper_outdates_its_cells_and_undoing_it_brings_them_back(quick, tmp_path):
    write(tmp_path, SHIFT)
    run = [*RUN, *MINE, "rows=[none,shift]", "columns=[l2,shift]"]
    quick(*run)
    before, jobs = listed(), len(finished(tmp_path / "out"))
    write(tmp_path, {"mine/helpers/deeper.py": "GAIN = 5\n"})
    assert "3 finished evaluations are outdated and in no table, because the code of shift.Shift" in quick(*run)
    results = bench.load("out")
    outdated = results.cells[results.cells["outdated"] != ""]
    assert before < listed() and len(facts(outdated)) == 7 and outdated["flags"].str.contains("outdated").all()
    assert list(results.grid().index) == ["none", "shift"] and len(finished(tmp_path / "out")) == jobs + 4
    assert bench.plots.accuracy_against_eps(results.cells).axes
    write(tmp_path, SHIFT)
    quick(*run)
    assert in_tables() == before and len(finished(tmp_path / "out")) == jobs + 4
    quick("remove", "outdated=true", "out=out")
    assert listed() == before and len(finished(tmp_path / "out")) == jobs


def test_an_edit_to_a_networks_helper_trains_its_rows_again(quick, tmp_path):
    net = (
        "from torch import nn\nimport sizes\n\ndef build():\n    return nn.Sequential(nn.Flatten(), *sizes.layers())\n"
    )
    layers = "from torch import nn\n\ndef layers():\n    return [nn.Linear(1024, 10), nn.{}()]\n"
    run = [*RUN, *MINE, "model=factory", "model.factory=net.build", "model.width=null", "rows=none"]
    for activation in ("Identity", "Tanh"):
        write(tmp_path, {"mine/net.py": net, "mine/sizes.py": layers.format(activation)})
        quick(*run)
    cells = bench.load("out").cells
    assert cells.groupby("outdated")["model_id"].nunique().to_dict() == {"": 1, "the code of net.build has changed": 1}


def swap(first, second):
    first.rename(aside := first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


def test_images_that_swap_their_classes_outdate_the_cells(quick, tmp_path):
    root = image_folder(tmp_path / "data", ending="bmp")
    run = [*RUN, "dataset=folder", f"dataset.root={root}", "train.images=20", "train.batch_size=4", "train.epochs=4"]
    run += ["eval.images=8", "rows=none"]
    quick(*run)
    swap(root / "val" / "cat", root / "val" / "dog")
    with pytest.raises(UsageError, match="are not those that"):
        quick("attack", "columns=elastic", "out=out")
    assert "the test images" in quick(*run)
    results = bench.load("out")
    assert results.cells.query("attack == 'clean'")["accuracy"].tolist() == [0, 100]
    assert results.clean()["accuracy"].item() == 0 and len(finished(tmp_path / "out", "models")) == 1


def changed(record, **changes):
    return json.dumps(json.loads(record) | changes).encode()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("record.json", lambda content: changed(content, survived=[97, 0, 0])),
        ("record.json", lambda content: changed(content, clean=10)),
        ("record.json", lambda content: changed(content, flags=["zero_gradient"])),
        ("record.json", lambda content: changed(content, images="ten")),
        ("record.json", lambda content: b"[]"),
        ("outcomes.parquet", lambda content: bytes(len(content))),
        ("outcomes.parquet", lambda content: content[:40] + bytes([content[40] ^ 1]) + content[41:]),
    ],
)
def test_a_damaged_cell_is_named_and_a_rerun_mends_it(name, damage, first, quick, tmp_path):
    file = max(tmp_path.glob(f"out/evals/l2-*/{name}"))
    file.write_bytes(damage(file.read_bytes()))
    assert len(listed()) == len(first) - 3 and str(file) in quick("status", "out")
    quick(*RUN)
    assert listed() == first


def test_a_record_that_was_only_reformatted_is_whole(first, tmp_path):
    for file in tmp_path.glob("out/*/*/record.json"):
        file.write_text(json.dumps(json.loads(file.read_text()), indent=2))
    assert listed() == first


def elsewhere(quick, monkeypatch, *arguments):
    """As on another machine, where the same training ends with other weights."""
    with monkeypatch.context() as patch:
        patch.setattr("bench.training.settings.Training.rate", lambda *_: 0.003)
        quick(*RUN, *arguments)


def test_training_a_row_again_keeps_the_cells_of_its_earlier_weights(first, quick, monkeypatch, tmp_path):
    next(tmp_path.glob("out/models/linf*/weights.safetensors")).unlink()
    elsewhere(quick, monkeypatch, "retrain=true")
    cells = bench.load("out").cells
    assert first < listed() and set(cells["outdated"]) == {"", "its row has other weights now"}
    assert bench.load("out").grid().notna().all(axis=None)


def test_one_folder_copied_over_another_hides_nothing(first, quick, monkeypatch):
    elsewhere(quick, monkeypatch, "rows=linf", "columns=elastic", "distortions.elastic.ladder=1", "out=other")
    shutil.copytree("other", "out", dirs_exist_ok=True)
    assert listed() == first | listed("other")


def test_a_merge_keeps_both_rows_that_were_trained_to_other_weights(first, quick, monkeypatch, tmp_path):
    elsewhere(quick, monkeypatch, "rows=[linf,l2]", "out=other")
    before = {file: file.read_bytes() for name in ("out", "other") for file in tmp_path.glob(f"{name}/[me]*/*/*")}
    assert "has other weights in each folder" in quick("merge", "out", "other", "out=both")

    def numbers(found):
        return sorted(fact[1:] for fact in found)

    assert numbers(in_tables("both")) == sorted(numbers(first) + numbers(listed("other")))
    assert list(bench.load("both").grid().index) == ["none", "linf", "linf(copy=2)", "l2"]
    assert all(file.read_bytes() == content for file, content in before.items())
    quick("attack", "out=both", "columns=[l2,elastic]", "distortions.elastic.ladder=1")
    assert bench.load("both").grid().notna().all(axis=None) and len(listed("both")) == 24 + 4
    quick("merge", "both", "other", "out", "out=again")
    assert listed("again") == listed("both")
    with pytest.raises(UsageError, match="is in use"):
        quick("merge", "both", "other", "out=out")


def test_remove_takes_what_it_is_told_and_a_rerun_brings_it_back(first, quick, tmp_path):
    assert "would remove 1 finished" in quick("remove", "rows=linf", "columns=l2", "out=out", "dry_run=true")
    assert listed() == first
    quick("remove", "rows=linf", "columns=l2", "out=out")
    assert listed() == {fact for fact in first if fact[1:3] != ("linf", "l2")}
    assert "5 jobs: 5 done" in quick("status", "out")
    assert "and 1 model" in quick("remove", "rows=linf", "out=out")
    assert list(bench.load("out").grid().index) == ["none"] and len(finished(tmp_path / "out")) == 3
    quick("remove", "columns=[linf,l2]", "out=out", report=True)
    assert bench.load("out").cells.empty
    quick(*RUN)
    assert listed() == first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("remove out=out", "say what to remove"),
        ("remove rows=lin out=out", "did you mean 'linf'"),
        ("remove rows=linf columns=fog out=out", "unknown column"),
        ("remove rows=linf seed=4 out=out", "no cell fits"),
        ("remove row=linf out=out", "did you mean 'rows'"),
        ("remove rows=[] columns=l2 out=out", "rows is empty"),
        ("merge out out=new", "two or more"),
        ("attack columns=l2", "name the folder"),
        ("attack out=out train.epochs=2", "takes the rows as they are"),
        ("attack out=out rows=fog", "unknown row"),
        ("attack out=out table=mine", "unknown table"),
    ],
)
def test_a_mistake_changes_nothing(arguments, message, first, quick):
    with pytest.raises(UsageError, match=message):
        quick(*arguments.split())
    assert listed() == first


def test_attack_adds_a_column_to_every_row_with_its_own_sample(first, quick, tmp_path):
    quick(*RUN, "rows=l2", "method=trades", "train.epochs=2", "eval.images=6", "eval.seed=3")
    models = finished(tmp_path / "out", "models")
    quick("attack", "columns=wood", "out=out")
    wood = bench.load("out").cells.query("attack == 'wood' and rung == 1")
    assert finished(tmp_path / "out", "models") == models and wood["n"].tolist() == [10, 10, 6]
    assert len(bench.load("out").tables) == 2 and wood["accuracy"].notna().all()
    jobs = finished(tmp_path / "out")
    quick(*RUN, "columns=wood")
    assert finished(tmp_path / "out") == jobs
    next(tmp_path.glob("out/models/none*/weights.safetensors")).unlink()
    with pytest.raises(UsageError, match=r"weights of none.* are gone"):
        quick("attack", "columns=pixel", "out=out")


@pytest.mark.parametrize("name", ["report/index.html", "sweep.json", "calibration/fog.yaml"])
def test_a_users_own_folder_is_never_written_over(name, quick, tmp_path):
    write(tmp_path / "out", {name: '{"mine": 1}'})
    with pytest.raises(UsageError, match="is not ours"):
        quick(*RUN)
    assert [file.read_text() for file in (tmp_path / "out").rglob("*") if file.is_file()] == ['{"mine": 1}']


def test_two_commands_may_make_a_folder_at_once(tmp_path):
    both = SweepFolder(tmp_path), SweepFolder(tmp_path)
    for folder in both:
        folder.create()
    assert all(folder.exists for folder in both)


def test_a_users_file_in_the_report_stays(first, quick, tmp_path):
    write(tmp_path / "out", {"report/grid.md": "mine"})
    assert "grid.md is not ours" in quick("report", "out", report=True)
    assert (tmp_path / "out/report/grid.md").read_text() == "mine" and (tmp_path / "out/report/grid.tex").exists()


CHOICES = [
    ["rows=none", "rows=linf", "rows=[none,linf]"],
    ["columns=linf", "columns=l2", "columns=[linf,l2]"],
    ["seed=0", "seed=1"],
    ["eval.images=10"] * 3 + ["eval.images=6"],
    ["train.learning_rate=0.08"] * 3 + ["train.learning_rate=0.02"],
    ["train.normal_epochs=1"] * 2 + ["train.normal_epochs=2"],
    ["distortions.l2.ladder=[80,320]"] * 2 + ["distortions.l2.ladder=[40,320]"],
    ["distortions.linf.norm=linf"] * 3 + ["distortions.linf.norm=l2 distortions.linf.allow_tiny=true"],
    ["method=pgd"] * 3 + ["method=mart"],
]


def assert_means_are_over_like_cells(folder):
    """From the records themselves, and not from what the catalogue makes of them."""
    results = bench.load(folder)

    def record(kind, name):
        return json.loads((folder / kind / name / "record.json").read_text())

    for name in results.tables["table"]:
        cells, grid = (
            results.select(table=name).cells.query("rung == 1").dropna(subset="accuracy"),
            results.grid(1, table=name),
        )
        for attack, column in cells.groupby("attack"):
            definitions = [record("evals", each)["definition"] for each in column["cell_id"]]
            assert len({json.dumps(each | {"model": 0, "training_steps": 0}) for each in definitions}) == 1
            for line, seeds in column.groupby("line"):
                models = [record("models", each)["definition"] for each in seeds["model_id"]]
                assert len({each["training"].pop("seed") for each in models}) == len(models)
                assert all(each == models[0] for each in models)
                counts = [record("evals", each) for each in seeds["cell_id"]]
                assert grid.loc[line, attack] == pytest.approx(
                    np.mean([100 * each["survived"][0] / each["images"] for each in counts])
                )


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_commands_keeps_every_number(seed, quick, monkeypatch, tmp_path):
    draw, known, whole = random.Random(seed), set(), InThisProcess.run

    def cut_short(launcher, tasks, progress):
        whole(launcher, tasks[: draw.randrange(len(tasks))], progress)

    for turn in range(12):
        kind = draw.choice(["run"] * 4 + ["cut", "attack", "merge", "remove"]) if known else "run"
        run = [*RUN, *(each for options in CHOICES for each in draw.choice(options).split())]
        if kind == "attack":
            quick("attack", "out=out", draw.choice(["columns=l2", "columns=linf", "columns=pixel"]))
        elif kind == "merge":
            quick(*run, f"out=other{turn}")
            known |= listed(f"other{turn}")
            (tmp_path / "out").rename(tmp_path / f"earlier{turn}")
            quick("merge", f"earlier{turn}", f"other{turn}", "out=out")
        elif kind == "remove":
            _, train, attack, *_ = draw.choice(sorted(known))
            rows = {fact[0] for fact in known if fact[1] == train}
            quick("remove", f"rows=[{','.join(rows)}]", f"columns={attack}", "out=out")
            known = {fact for fact in known if fact[1:3] != (train, attack)}
            assert listed() == known
        else:
            monkeypatch.setattr(InThisProcess, "run", cut_short if kind == "cut" else whole)
            quick(*run)
            monkeypatch.setattr(InThisProcess, "run", whole)
        assert known <= listed() == in_tables()
        known = listed()
        assert_means_are_over_like_cells(tmp_path / "out")
