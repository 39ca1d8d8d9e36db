"""`bench merge` loses and mixes nothing, `bench remove` deletes only its selection, and dry runs match real runs."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from pandas.testing import assert_frame_equal
from safetensors.torch import save_file
from support import BRIEF, facts, finished, write

import bench
from bench.errors import UsageError
from bench.store.folder import SweepFolder
from bench.store.plans import read_plans
from bench.store.transfers import Transfer

RUN = ["run", *BRIEF]
CHECKPOINT = [
    *("model=factory", "model.factory=networks.build", "model.weights=best.pt", "model.allow_chance=true"),
    *("--config-dir", "code"),
]
NETWORKS = """
from torch import nn

def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(1024, 10))

def cnn():
    return nn.Sequential(nn.Conv2d(1, 2, 8, 8), nn.Flatten(), nn.Linear(32, 10))

build = {}
"""
SHIFT = """
import bench

class Shift(bench.Distortion):
    def feasible_set(self, images, eps, context):
        return bench.LinfBall((1, 1, 1), eps)

    def render(self, images, latent, eps, context):
        return (images + {} * latent).clamp(0, 1)
"""
both_orders = pytest.mark.parametrize("inputs", [("out", "other"), ("other", "out")], ids="+".join)


def get_current_facts(directory):
    return facts(bench.load(directory).cells.query("outdated == ''"))


def get_numbers(*directories):
    return sorted(fact[1:] for directory in directories for fact in get_current_facts(directory))


def get_lines(directory):
    """Map each line of the tables to the ids of the models that it averages."""
    return bench.load(directory).cells.query("outdated == ''").groupby("line")["model_id"].agg(set).to_dict()


def read_files(directory="."):
    return {file: file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}


def list_models():
    return sorted(model_id.partition("-")[0] for model_id in finished(Path("out"), "models"))


def truncate(pattern):
    file = min(Path().glob(pattern))
    file.write_bytes(file.read_bytes()[:50])
    return file


@pytest.fixture(scope="module")
def sweep_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache") / "sweep"


@pytest.fixture
def sweep(quick, sweep_cache):
    if not sweep_cache.exists():
        quick(*RUN)
        shutil.rmtree("out/scratch/tensorboard", ignore_errors=True)
        shutil.move("out", sweep_cache)
    return shutil.copytree(sweep_cache, Path("out"))


@pytest.fixture
def save_checkpoint():
    def save(architecture, seed):
        source, namespace = NETWORKS.format(architecture), {}
        write(Path(), {"code/networks.py": source})
        exec(source, namespace)
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            torch.save(namespace["build"]().state_dict(), "best.pt")

    return save


@pytest.fixture
def import_checkpoint(quick, save_checkpoint):
    def run(directory, architecture, seed, *overrides):
        save_checkpoint(architecture, seed)
        protocol = [override for override in BRIEF if override.startswith(("protocol.", "eval.", "distortions."))]
        return quick("evaluate", *CHECKPOINT, *protocol, "columns=linf", f"out={directory}", *overrides)

    return run


@both_orders
def test_merge_prefers_intact_files(inputs, sweep, quick):
    Transfer("none", "0", 1, [1], [], []).save(sweep / "transfers/cell/a.json")
    (sweep / "models/unfinished").mkdir()
    save_file({"a": torch.ones(99)}, sweep / "models/unfinished/checkpoint.safetensors", {"progress": '{"step": 3}'})
    (sweep / "evals/unfinished").mkdir()
    shutil.copy(min(sweep.glob("evals/l2*/outcomes.parquet")), sweep / "evals/unfinished/chunk-0-0.parquet")
    write(sweep, dict.fromkeys(["manifests/a.json", "scratch/manifests/a.json", "inputs/a.json"], json.dumps([1] * 50)))
    shutil.copytree(sweep, "other")
    patterns = ["models/linf*/weights*", "models/none*/record*", "*/*/checkpoint*", "*/*/chunk*", "*/*/outcomes*"]
    damaged = [truncate(f"other/{pattern}") for pattern in [*patterns, "transfers/*/*", "manifests/*"]]
    printed = quick("merge", *inputs, "out=merged")
    assert all(f"{file} is truncated or damaged" in printed for file in damaged)
    expected, actual = (
        {file.relative_to(name): content for file, content in read_files(name).items() if file.parent.name != "plans"}
        for name in ("out", "merged")
    )
    assert actual == expected


@pytest.mark.parametrize("change", ["seed=1", "rows=l2", "columns=elastic distortions.elastic.ladder=1"])
def test_merge_recovers_the_cells_of_a_damaged_plan(change, sweep, quick):
    shutil.copytree(sweep, "other")
    quick(*RUN, *change.split())
    expected = bench.load("out").grid()
    truncate("out/plans/000002-*")
    assert "recovered into the tables" in quick("merge", "out", "other", "out=merged")
    assert_frame_equal(bench.load("merged").grid(), expected, check_like=True)
    jobs = finished(Path("merged"))
    quick(*RUN, *change.split(), "out=merged")
    assert finished(Path("merged")) == jobs
    assert_frame_equal(bench.load("merged").grid(), expected, check_like=True)


def test_merge_copies_jobs_that_no_plan_describes(sweep, quick):
    expected = get_current_facts("out")
    shutil.rmtree(sweep / "plans")
    sweep.rename("first")
    printed = quick("merge", "first", "first", "out=out")
    assert "for 4 evaluations" in printed and "for 2 models" in printed
    jobs = finished(sweep)
    quick(*RUN)
    assert finished(sweep) == jobs and get_current_facts("out") == expected


@both_orders
@pytest.mark.parametrize("pattern", ["models", "models/*/weights.safetensors"])
def test_merge_lists_cells_under_the_weights_that_they_measured(inputs, pattern, sweep, quick, monkeypatch):
    monkeypatch.setattr("bench.training.settings.Training.rate", lambda *_: 0.003)
    quick(*RUN, "rows=linf", "out=other")
    for path in Path("other").glob(pattern):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    quick("merge", *inputs, "out=merged")
    assert get_numbers("merged") == get_numbers("out", "other")
    assert get_current_facts("out") < get_current_facts("merged")
    weights = [bench.load_model(name, "linf").state_dict() for name in ("out", "merged")]
    torch.testing.assert_close(*weights)
    quick("merge", "other", "merged", "out", "out=again")
    assert get_current_facts("again") == get_current_facts("merged")
    assert finished(Path("again")).keys() == finished(Path("merged")).keys()


@pytest.mark.parametrize(
    ("architecture", "overrides", "line_count"),
    [
        ("cnn", ["seed=1"], 2),
        ("cnn", ["name=second"], 2),
        ("linear", [], 2),
        ("linear", ["seed=1"], 1),
    ],
)
def test_merge_separates_imported_models(architecture, overrides, line_count, import_checkpoint, quick):
    import_checkpoint("out", "linear", 0)
    import_checkpoint("other", architecture, 1, *overrides)
    model_ids = set().union(*get_lines("out").values(), *get_lines("other").values())
    for index, inputs in enumerate([("out", "other"), ("other", "out"), ("other", "merged0"), ("merged0", "merged1")]):
        printed = quick("merge", *inputs, f"out=merged{index}")
        lines = get_lines(f"merged{index}")
        assert len(lines) == line_count and set().union(*lines.values()) == model_ids and "outdated" not in printed
        assert index or ("is renamed" in printed) == (line_count == 2 and "name=second" not in overrides)


@both_orders
def test_merge_preserves_a_replacement(inputs, import_checkpoint, quick):
    import_checkpoint("out", "linear", 0)
    import_checkpoint("out", "linear", 1, "name=best")
    import_checkpoint("other", "linear", 0)
    assert "another model has taken its name" in quick("merge", *inputs, "out=merged")
    assert get_lines("merged") == get_lines("out")


def test_tables_do_not_average_different_imported_networks(import_checkpoint):
    import_checkpoint("out", "linear", 0, "model.factory=networks.linear")
    import_checkpoint("other", "cnn", 1, "model.factory=networks.cnn", "seed=1")
    for kind in ("models", "evals"):
        shutil.copytree(f"other/{kind}", f"out/{kind}", dirs_exist_ok=True)
    read_plans(SweepFolder("other"))[0].save(SweepFolder("out"))
    assert set(get_lines("out")) == {"best(arch=networks.linear)", "best(arch=networks.cnn)"}


def run_in_both_modes(quick, *arguments):
    """Assert that the dry run writes nothing and prints the lines of the real run, and return those."""
    files = read_files()
    expected = quick(*arguments, "dry_run=true").replace("would remove", "removed").replace("would merge", "merged")
    assert read_files() == files and quick(*arguments).startswith(expected)
    return expected


@pytest.mark.parametrize("selection", ["outdated=true", "table"])
def test_removing_outdated_cells_deletes_only_outdated_trainings(selection, quick):
    write(Path(), {"code/distortion/shift.yaml": "_target_: shift.Shift\nladder: [0.1, 0.2]\n"})
    for gain, rows in ((1, "[none,shift]"), (2, "linf")):
        write(Path(), {"code/shift.py": SHIFT.format(gain)})
        quick(*RUN, f"rows={rows}", "columns=shift", "--config-dir", "code")
    with pytest.raises(UsageError, match="no cell fits"):
        quick("remove", "rows=[none,shift]", "outdated=false", "out=out")
    if selection == "table":
        selection = f"table={bench.load('out').catalogue.outdated_tables[0].name}"
    assert "removed models/shift-" in run_in_both_modes(quick, "remove", selection, "out=out")
    assert list_models() == ["linf", "none"]


def test_removing_the_cells_of_earlier_weights_keeps_the_new_weights(sweep, quick, monkeypatch):
    next(sweep.glob("models/linf*/weights.safetensors")).unlink()
    monkeypatch.setattr("bench.training.settings.Training.rate", lambda *_: 0.003)
    assert "set aside its 2 finished evaluations" in quick(*RUN, "retrain=true", "dry_run=true")
    quick(*RUN, "retrain=true")
    expected = get_current_facts("out")
    assert "2 finished evaluations and 0 models" in run_in_both_modes(quick, "remove", "outdated=true", "out=out")
    assert facts(bench.load("out").cells) == expected and list_models() == ["linf", "none"]


@pytest.mark.parametrize("rows", ["linf", "[none,linf]"])
def test_a_row_without_cells_remains_usable(rows, sweep, quick):
    expected, remove_cells = get_current_facts("out"), ["remove", f"rows={rows}", "columns=[linf,l2]", "out=out"]
    quick(*remove_cells)
    assert next(sweep.glob("models/linf*")).name in quick("status", "out")
    assert bench.load_model("out", "linf")(torch.rand(1, 1, 32, 32)).shape == (1, 10)
    assert "start_from=linf" in quick(*RUN, "rows=l2", "train.start_from=linf", "dry_run=true")
    quick("attack", "out=out")
    assert get_current_facts("out") == expected
    quick(*remove_cells)
    assert "and 1 model" in run_in_both_modes(quick, "remove", "rows=linf", "out=out")
    assert list_models() == ["none"] and "linf-8" not in quick("status", "out")


def test_a_removed_row_stays_removed_if_another_row_shares_its_model(import_checkpoint, quick):
    for name in ("first", "second"):
        import_checkpoint("out", "linear", 0, f"name={name}")
    assert "and 0 models" in quick("remove", "rows=first", "out=out")
    assert "first" not in quick("status", "out")
    assert "and 1 model" in quick("remove", "rows=second", "out=out")


def test_a_starting_checkpoint_is_deleted_with_its_last_child(save_checkpoint, quick):
    save_checkpoint("linear", 0)
    run = [*RUN, *CHECKPOINT, "model.width=null", "columns=linf"]
    assert "would copy the imported weights" in quick(*run, "dry_run=true") and not Path("out").exists()
    quick(*run)
    rows = [row.id for row in bench.load("out").catalogue.planned_rows]
    quick("remove", f"rows={rows[0]}", "out=out")
    assert list_models() == ["linf", "outside"]
    assert "starting checkpoint" in run_in_both_modes(quick, "remove", f"rows={rows[1]}", "out=out")
    assert list_models() == []


def test_the_method_pgd_does_not_select_normal_training(sweep, quick):
    quick("remove", "rows=pgd", "out=out")
    assert list_models() == ["none"]


@pytest.mark.parametrize(
    "arguments",
    [
        *("rows=none", "table=???", "table='???'", "table=null", "table=${oc.select:x,''}", "columns=[l2,???]"),
        *("seed=null", "seed=${rows}", "outdated=???", "dry_run=???", "dry_run=true dry_run=false", "columns=[[l2]]"),
    ],
)
def test_remove_refuses_ambiguous_values(arguments, quick):
    with pytest.raises(UsageError, match=r"literal values|more than once|is a placeholder"):
        quick("remove", "rows=linf", *arguments.split(), "out=out")


def test_dry_runs_write_nothing_and_attack_nothing(sweep, quick, monkeypatch):
    assert "merged 2 models and 4 evaluations" in run_in_both_modes(quick, "merge", "out", "out", "out=merged")
    monkeypatch.setattr("bench.evaluation.evaluator.Evaluator.chunk", lambda *_: pytest.fail("an attack ran"))
    files = read_files()
    for command, expected in [
        ("examples row=linf columns=l2", "examples/linf-8"),
        ("gallery row=linf columns=l2", "gallery/examples-linf"),
        ("gallery", "gallery/distortions-"),
        ("attack columns=fog", "2 evaluations (0 done)"),
    ]:
        printed = quick(*command.split(), "out=out", "dry_run=true")
        assert expected in printed and "outside" not in printed and read_files() == files
    next(sweep.glob("models/linf*/weights.safetensors")).unlink()
    monkeypatch.setattr("bench.store.removal.held_jobs", lambda _: set(finished(sweep, "models")))
    for command, message in [
        ("examples row=linf out=out", "weights"),
        ("gallery row=linf out=out", "weights"),
        ("merge out out out=merged", "is in use"),
        ("remove rows=none out=out", "is running"),
    ]:
        with pytest.raises(UsageError, match=message):
            quick(*command.split(), "dry_run=true")


def test_merge_preserves_a_directory_of_format_1(quick):
    shutil.copytree(Path(__file__).parent / "format_1", "out")
    shutil.copytree("out", "other", ignore=shutil.ignore_patterns("models"))
    quick("merge", "other", "out", "out=merged")
    assert get_current_facts("merged") == get_current_facts("out")
