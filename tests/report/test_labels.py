"""Each number is what its label says: the table, the step budget, the UAR and the split."""

import html
import re

import pandas as pd
import pytest
from support import BRIEF

import bench
from analysis.synthetic import column, plausible, row, write_sweep
from bench.errors import UsageError
from bench.evaluation.ensemble import Ensemble
from bench.evaluation.protocols import named_protocol
from bench.report import contents
from bench.store.budget import compute_min_steps
from bench.store.outcome_files import read_outcome

COLUMNS = [column(attack, 40, [4, 8]) for attack in ("linf", "fog")]


@pytest.fixture
def read_page(cli, monkeypatch):
    """Writes a sweep's report without figures, and returns the text of its page."""
    monkeypatch.setattr(contents, "figures", lambda *_: [])

    def read_text(sweep_directory):
        cli("report", sweep_directory, report=True)
        page = (sweep_directory / "report" / "index.html").read_text()
        return " ".join(html.unescape(re.sub(r"(?s)<(script|style|pre).*?</\1>|<[^>]*>", "", page)).split())

    return read_text


def write_training_run(sweep_directory, epochs, result=plausible):
    rows = [row(name, rung, training={"epochs": epochs}) for name, rung in (("none", 0), ("linf", 1))]
    return write_sweep(sweep_directory, rows, COLUMNS, result)


@pytest.fixture
def repeated_sweep(tmp_path):
    """A run of 9 epochs, and then one of 1 epoch with the same rows and columns."""
    write_training_run(tmp_path, 9)
    return write_training_run(tmp_path, 1)


@pytest.mark.parametrize(
    "options",
    [
        "--columns linf@8",
        "--union linf@8 fog@8",
        "--per-class linf@8",
        "--breaking-size",
        "--transfer linf",
        "--rows none",
        "--format csv",
        "--table other",
    ],
)
def test_printing_one_of_several_tables_requires_its_name(repeated_sweep, cli, options):
    with pytest.raises(
        UsageError, match=r"--table: \S+ \(variant='train.epochs=9'\); \S+ \(variant='train.epochs=1'\)"
    ):
        cli("report", repeated_sweep, *options.split())


def test_paper_methods_require_a_selector_and_scores_keep_their_default(repeated_sweep, cli):
    results = bench.load(repeated_sweep)
    long_table, short_table = results.tables["table"]
    assert results.grid().equals(results.grid(table=short_table))
    for ambiguous in (results, results.select(), results.select(protocol="standard"), results.trained_at(1)):
        for method, argument in [
            (ambiguous.paper_table, "linf@8"),
            (ambiguous.per_class, "linf@8"),
            (ambiguous.breaking_size, "linf"),
            (ambiguous.transfer_matrix, "linf@8"),
            (ambiguous.with_rows, "none"),
            (ambiguous.union, ["linf@8", "fog@8"]),
        ]:
            for selector in ({}, {"protocol": "standard"}):
                with pytest.raises(UsageError, match=re.escape(f"table='{long_table}' (variant='train.epochs=9')")):
                    method(argument, **selector)
    for name in (long_table, short_table):
        expected = results.grid(2, table=name)["linf"].tolist()
        assert results.paper_table("linf@8", table=name).iloc[:, 1].tolist() == pytest.approx(expected)
        assert results.select(table=name).paper_table("linf@8").iloc[:, 1].tolist() == pytest.approx(expected)
    assert "train.epochs=9" in cli("report", repeated_sweep, "--columns", "linf@8", "--table", long_table)


def test_a_table_without_results_requires_no_selector(tmp_path, cli):
    write_training_run(tmp_path, 9)
    write_training_run(tmp_path, 1, lambda *_: None)
    assert "train.epochs=9" in bench.load(tmp_path).paper_table().attrs["about"]
    assert "train.epochs=9" in cli("report", tmp_path, "--columns", "linf@8")


def test_the_page_states_the_raised_budget_and_the_latest_break(quick, read_page, tmp_path):
    quick(
        "run",
        *BRIEF,
        "rows=linf",
        "columns=linf",
        "train.steps=3",
        "protocol.steps=2",
        "distortions.linf.ladder=[1,8,128]",
    )
    page = read_page(tmp_path / "out")
    (file,) = tmp_path.glob("out/evals/*/outcomes.parquet")
    outcome = read_outcome(file).outcome
    assert "a budget of 30 gradient steps per image at each size" in page and "at least 10 times" in page
    assert re.findall(r"up to (\d+)", page) == [str(outcome.broken_at.max())]
    assert outcome.survived.any()
    assert set(bench.load(tmp_path / "out").steps()["last_step"]) == {max(30, outcome.broken_at.max())}


@pytest.mark.parametrize("training_steps", [0, 3, 70])
def test_the_reported_min_steps_are_those_of_the_evaluation(training_steps):
    ensemble = Ensemble.of(named_protocol("standard"))
    expected = ensemble.against_training(training_steps).attacks[0].budget.min_steps
    assert (
        compute_min_steps(ensemble.definition["min_steps"], {"definition": {"training_steps": training_steps}})
        == expected
    )


def test_an_escalated_search_is_stated_for_the_table_and_beside_other_protocols(tmp_path, read_page):
    def create_outcome(model, attack):
        outcome = plausible(model, attack)
        if attack.protocol["name"] == "standard":
            outcome.broken_at[outcome.broken_at > 0], outcome.escalated_by = 2345, ["not_converged"]
        return outcome

    for protocol in ("standard", "random"):
        write_sweep(tmp_path, [row("none")], [column("linf", 40, protocol=protocol)], create_outcome)
    expected = "added longer attacks to 1 evaluation. In all, breaking an image took up to 2,345 steps."
    assert read_page(tmp_path).count(expected) == 2


def test_one_training_size_has_no_uar(tmp_path, read_page):
    rows = [row(name, rung, seed) for name, rung in (("linf", 1), ("fog", 2)) for seed in (0, 1)]
    results = bench.load(write_sweep(tmp_path, rows, COLUMNS))
    table = results.uar()
    assert table.shape == (2, 2) and table.isna().all(axis=None)
    assert "train_rungs=" in " ".join(bench.plots.heat_map(table).caption)
    assert not [key for key in contents.tables(results) if "uar" in key]
    page = read_page(tmp_path)
    assert "There is no UAR for L∞, Fog," in page and "robustness (UAR)" not in page and "published UAR" not in page
    assert not list(tmp_path.glob("report/uar*"))


def test_only_attacks_with_several_training_sizes_have_a_uar(tmp_path, read_page):
    write_sweep(tmp_path, [row("linf", 1), row("linf", 2), row("fog", 2)], COLUMNS)
    assert bench.load(tmp_path).uar().notna().sum().to_dict() == {"linf": 3, "fog": 0}
    assert "There is no UAR for Fog," in read_page(tmp_path)
    for name in ("uar.csv", "uar_largest.csv"):
        assert list(pd.read_csv(tmp_path / "report" / name)) == ["train", "linf"]


@pytest.mark.parametrize(("split", "expected"), [("val", "val split"), ("", "test split")])
def test_headings_and_captions_name_the_split(tmp_path, read_page, split, expected):
    results = bench.load(write_sweep(tmp_path, [row("none"), row("linf", 1)], [column("linf", 40, split=split)]))
    for table in (results.grid(), results.paper_table(), results.cells):
        assert re.fullmatch(rf"made-up \({expected}\), .*, 40 images", table.attrs["about"])
    assert expected in bench.plots.worst_against_random(results.random()).caption[0]
    page = read_page(tmp_path)
    assert page.count("40 images") == page.count(f"40 images of the {expected}") > 3 and "test image" not in page
