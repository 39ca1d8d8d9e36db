"""The sweeps in results/, and the notebooks that open on them."""

import re
import shlex
import shutil
import tarfile

import nbformat
import pytest
from nbclient import NotebookClient
from support import REPOSITORY, ladder

import bench
from analysis import findings
from bench.cli.config import Composer
from bench.planning.backlog import backlog
from bench.planning.calibration import add_calibration
from bench.planning.trained_rows import TrainingPlanner
from bench.report import contents
from bench.shipped import read_yaml

SWEEPS = sorted(file.parent for file in (REPOSITORY / "results").glob("*/sweep.json"))
MADE_BY = [
    shlex.split(line)[1:]
    for line in re.findall(r"^bench .*", (REPOSITORY / "results" / "README.md").read_text().replace("\\\n", ""), re.M)
    if "out=results/" in line and "out=results/runs" not in line
]
NOTEBOOKS = sorted((REPOSITORY / "analysis").glob("*.ipynb"))


@pytest.mark.parametrize("sweep", SWEEPS, ids=lambda path: path.name)
def test_the_report_gives_the_committed_tables_again(sweep, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(contents, "figures", lambda *_: [])
    ignored = shutil.ignore_patterns("calibration", "*.safetensors", "scratch", ".written.json", "index.html")
    copy = shutil.copytree(sweep, tmp_path / "copy", ignore=ignored)
    # A clone has only the tables, which must still be known as ours.
    for file in (each for each in copy.glob("report/**/*.*") if each.suffix in (".csv", ".md", ".tex")):
        file.write_text(file.read_text() + "stale")
    cli("report", copy, report=True)
    tables = [file for file in sweep.glob("[rc]*/**/*") if file.suffix in (".csv", ".md", ".tex", ".yaml")]
    assert len(tables) > 3
    for file in tables:
        assert (copy / file.relative_to(sweep)).read_text() == file.read_text(), file.name


@pytest.fixture(scope="module")
def cifar(test_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("cifar")
    with tarfile.open(test_data / "cifar10-jpeg.tar.xz", "r|xz") as archive:
        archive.extractall(root, filter="data")
    return root / "cifar10-jpeg"


def test_every_folder_has_its_command():
    assert {each[-1] for each in MADE_BY} == {f"out=results/{sweep.name}" for sweep in SWEEPS}


def planned(arguments, cifar=None):
    command, *overrides = (each.replace("=results/", f"={REPOSITORY}/results/") for each in arguments)
    overrides = [each.replace("root=cifar10-jpeg", f"root={cifar}") for each in overrides]
    plans = {}
    for run in Composer([]).runs([each for each in overrides if each != "-m"], "-m" in overrides):
        if command == "calibrate":
            add_calibration(plans, run.settings())
        else:
            planner = TrainingPlanner(run.settings())
            planner.add_sweep(planner.plan_in(plans), True)
    (plan,) = plans.values()
    return plan


def is_on_cifar(arguments):
    return "dataset.root=cifar10-jpeg" in arguments


def test_the_fashion_folders_hold_what_their_commands_compute():
    plans = [planned(each) for each in MADE_BY if not is_on_cifar(each)]
    assert len(plans[0].evaluations) == 90 and [backlog(plan) for plan in plans] == [[]] * 5


def test_the_cifar_folders_hold_what_their_commands_compute(cifar):
    """The overfitting sweep was stored by the first release, so its jobs have kept their ids."""
    plans = [planned(each, cifar) for each in MADE_BY if is_on_cifar(each)]
    assert [backlog(plan) for plan in plans] == [[]] * 5


@pytest.mark.parametrize("name", ["fog", "gabor", "snow"])
@pytest.mark.parametrize(("folder", "data"), [("cifar10-jpeg", "cifar10"), ("fashion-mnist", "fashion-mnist")])
def test_the_shipped_ladders_are_the_calibrated_ones(folder, data, name):
    file = REPOSITORY / "results" / f"{folder}-calibration" / "calibration" / f"{name}.yaml"
    assert read_yaml(file)["ladders"][data] == ladder(name, data)


@pytest.mark.parametrize("sweep", SWEEPS, ids=lambda path: path.name)
def test_no_committed_cell_is_flagged(sweep):
    # A calibration measures only the cells that it needs.
    unmeasured = {"missing"} if sweep.name.endswith("calibration") else set()
    assert set(bench.load(sweep).cells["flags"]) - unmeasured == {""}


def test_the_findings_page_says_what_the_results_do():
    page = (REPOSITORY / "docs" / "findings.md").read_text()
    assert [passage for passage in findings.passages() if passage not in page] == []


def test_the_cifar_sweep_is_whole_and_every_row_has_learnt():
    results = bench.load(REPOSITORY / "results" / "cifar10-jpeg")
    grid = results.grid(clean=True)
    assert grid.shape == (55, 10) and grid.notna().all(axis=None) and results.cells["n"].min() >= 500
    assert grid.loc["none", "clean"] >= 75 and grid["clean"].min() >= 25


def test_the_default_sweep_is_a_real_result():
    results = bench.load(REPOSITORY / "results" / "fashion-mnist")
    grid, lowest, highest = results.grid(clean=True), results.grid(rung=1), results.grid(rung=6)
    assert grid.loc["none", "clean"] >= 83 and grid["clean"].min() >= 50
    for attack in lowest:
        assert grid.loc[attack, attack] > grid.loc["none", attack]
        assert lowest.loc[attack, attack] >= grid.loc[attack, "clean"] - 15
        assert highest.loc["none", attack] < 20
    gains = grid["linf"] - grid.loc["none", "linf"]
    assert gains["fog"] < 0.7 * gains["linf"]
    for attack, passes in results.cells.query("rung == 1").groupby("attack")["passes"].mean().items():
        assert passes <= (150 if attack in ("l1", "fog", "gabor", "snow") else 100)


def printed_by(file):
    notebook = nbformat.read(file, as_version=4)
    assert any(cell.get("outputs") for cell in notebook.cells), "commit the notebook with its outputs: make notebooks"
    NotebookClient(notebook, resources={"metadata": {"path": file.parent}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    return "".join(output.get("text", "") for output in outputs)


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_on_the_committed_results(file):
    printed = printed_by(file)
    if file.stem == "worst_case_and_random":
        assert float(re.search(r"power ([\d.]+)", printed)[1]) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_takes_any_other_folder(file, trained_sweep, monkeypatch):
    monkeypatch.setenv("BENCH_FOLDER", str(trained_sweep))
    assert "Error" not in printed_by(file)
