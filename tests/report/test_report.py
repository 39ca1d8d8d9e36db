"""The report of an awkward sweep."""

import csv
import io
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
from matplotlib.text import Text
from support import unavailable

import bench
from analysis.synthetic import column, outcome, plausible, row, write_sweep
from bench.errors import UsageError
from bench.report import contents, scores

NAMES = ["<b>&_%$x", "=1+1", "_a\\b{c}^~#|[é]*$ 雪"]


def awkward(one, other):
    if (one.name, other.attack) == ("linf-2-s0", "l2") or one.name == "l2-3-s0":
        return None
    if other.attack == "snow":
        return outcome([0] * other.images, 6)
    return replace(plausible(one, other), flags=["zero_gradient"] * ((one.train, other.attack) == ("none", "linf")))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Half finished, with a flagged cell, a constant column and strange names. Reported with no PyTorch."""
    rows = [row("none", epochs=9), *(row(name, rung) for name in ("linf", "l2") for rung in (1, 2, 3))]
    rows += [row(name, name=name, recipe="outside", epochs=None) for name in NAMES]
    path = write_sweep(
        tmp_path_factory.mktemp("awkward"), rows, [column(name, 50) for name in ("linf", "l2", "snow")], awkward
    )
    script = (
        "import sys; from bench.cli.main import dispatch; dispatch(sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    printed = subprocess.run(
        [sys.executable, "-W", "error", "-c", script, "report", path], capture_output=True, text=True
    )
    assert (printed.returncode, printed.stderr) == (0, "")
    (path / "printed").write_text(printed.stdout)
    return path


def texts(figure):
    return [each.get_text() for each in figure.findobj(Text)]


def test_gaps_stay_gaps_in_every_score(sweep):
    results = bench.load(sweep)
    assert results.grid().isna().sum().to_dict() == {"linf": 1, "l2": 2, "snow": 1}
    assert results.ata().groupby("attack")["ata"].count().to_dict() == {"linf": 6, "l2": 0}
    assert results.uar()[["l2", "snow"]].isna().all(axis=None)
    assert results.union().groupby("model")["accuracy"].count().eq(0).sum() == 2
    for table in (results.competitiveness()[["average", "worst"]], results.pooled_correlation(), results.overlap()):
        assert table.isna().all(axis=None)
    assert results.transfer_correlation().loc["linf"].isna().to_dict() == {"linf": False, "l2": True, "snow": True}
    assert texts(bench.plots.heat_map(results.grid())).count("–") == 4


def test_a_flag_shows_everywhere(sweep):
    report, results = sweep / "report", bench.load(sweep)
    marked = f"{results.grid().loc['none', 'linf']:.1f}†"
    assert (
        marked in (sweep / "printed").read_text()
        and "none-0-s0 under linf: zero_gradient" in (sweep / "printed").read_text()
    )
    assert marked in (report / "grid.md").read_text()
    assert marked.replace("†", "$^\\dagger$") in (report / "grid.tex").read_text()
    assert pd.read_csv(report / "grid.csv", index_col=0).loc["none", "in_doubt"] == "linf"
    assert (pd.read_csv(report / "cells.csv")["flags"] == "zero_gradient").sum() == 6
    for table in (results.grid(), results.uar()):
        assert sum(bool(re.fullmatch(r"\d+†", text)) for text in texts(bench.plots.heat_map(table))) == 1
    assert any("ring" in text for text in texts(bench.plots.accuracy_against_eps(results.cells)))


def test_more_epochs_for_normal_training_are_stated(sweep):
    assert "Normal training ran for 9 epochs, and the other rows for 3." in (sweep / "printed").read_text()


def test_names_stay_text(sweep):
    results = bench.load(sweep)
    assert set(NAMES) <= set(results.cells["model"]) & set(results.grid().index)
    for figure in (bench.plots.heat_map(results.grid()), bench.plots.accuracy_against_eps(results.cells)):
        assert set(NAMES) <= set(texts(figure)) and not any(
            each.get_parse_math() for each in figure.findobj(Text) if each.get_text() in NAMES
        )
    for file in (sweep / "report").glob("*.csv"):
        assert not any(value.startswith("=") for line in csv.reader(io.StringIO(file.read_text())) for value in line)
    assert "'=1+1" in (sweep / "report" / "grid.csv").read_text()
    assert "| \\<b\\>\\&\\_%\\$x |" in (sweep / "report" / "grid.md").read_text()


def test_all_the_latex_compiles(sweep, tmp_path):
    if not shutil.which("pdflatex"):
        unavailable("pdflatex is not installed")
    tables = "\n\n".join(file.read_text() for file in sorted((sweep / "report").glob("*.tex")))
    (tmp_path / "all.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{tables}\\end{{document}}"
    )
    result = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"], cwd=tmp_path, capture_output=True
    )
    assert result.returncode == 0, result.stdout[-2000:]


def test_two_protocols_get_a_table_each_and_files_that_no_longer_hold_are_removed(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(contents, "figures", lambda *_: [])
    write_sweep(tmp_path, [row("none")], [column("linf", 10)])
    cli("report", tmp_path, report=True)
    (tmp_path / "report" / "mine.csv").write_text("kept")
    write_sweep(tmp_path, [row("none")], [column("linf", 10, protocol="kang2019")])
    cli("report", tmp_path, report=True)

    assert len(pd.read_csv(tmp_path / "report" / "grid.csv")) == len(list(tmp_path.glob("report/*/grid.tex"))) == 2
    assert not (tmp_path / "report" / "grid.tex").exists() and (tmp_path / "report" / "mine.csv").exists()
    with pytest.raises(UsageError, match="must not be mixed"):
        scores.grid(bench.load(tmp_path).cells)
    assert bench.load(tmp_path).grid(protocol="kang2019").shape == (1, 1)
