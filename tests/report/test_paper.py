"""Tables for a paper, on four images whose outcomes are worked out in the comments."""

import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from support import unavailable

import bench
from analysis.synthetic import column, outcome, row, write_sweep
from bench.errors import UsageError
from bench.report import export

# Rungs survived by each image; −1 is wrong when clean. L∞ has the sizes 4 and 8, and L2 has 127.5, 255 and 510.
UNBROKEN = {
    "none-0-s0": {"linf": [1, 0, 0, 0], "l2": [1, 1, 0, 0]},
    "linf-3-s0": {"linf": [2, 2, 1, -1], "l2": [3, 0, 2, -1]},  # L∞ 8: 50. L2 127.5: 50. Both: 25.
    "linf-3-s1": {"linf": [2, 2, 2, 0], "l2": [3, 3, 3, 3]},  # L∞ 8: 75. L2 127.5: 100. Both: 75.
    "l2-1-s0": {"linf": [2, 2, 2, 2], "l2": [1, 1, 1, 0]},  # Its L∞ cell failed a check.
    "fog-1-s0": {"l2": [0, -1, -1, -1]},  # Its L∞ cell is missing.
}


def result(one, other):
    flags = ["zero_gradient"] * ((one.train, other.attack) == ("l2", "linf"))
    robust = UNBROKEN[one.name].get(other.attack)
    return robust and outcome(robust, len(other.ladder), flags)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    rows = [row("none"), row("linf", 3), row("linf", 3, seed=1), row("l2", 1), row("fog", 1)]
    columns = [column("linf", 4, [4, 8]), column("l2", 4, [127.5, 255, 510])]
    return write_sweep(tmp_path_factory.mktemp("paper"), rows, columns, result)


def test_a_table_has_the_chosen_rows_and_sizes_in_their_order_and_under_their_names(sweep):
    columns = {"l2@0.5": "", ("linf", "8/255"): "fog", "union": "Both"}
    table = bench.load(sweep, pixel_range=1).paper_table(columns, {"linf": "PGD & co", "none": "linf"})
    assert table.to_dict("split") == {
        "index": ["PGD & co", "linf"],
        "columns": ["Clean", "L2 0.5", "fog", "Both"],
        "data": [[87.5, 75, 62.5, 50], [100, 50, 0, 0]],
    }
    # A name of the user's is not taken for the distortion of that name.
    assert export.to_markdown(table).splitlines()[:4:3] == [
        "|  | Clean | L2 0.5 | fog | Both |",
        "| linf | **100.0** | 50.0 | 0.0 | 0.0 |",
    ]
    assert r"PGD \& co & 87.5 $\pm$17.7 & \textbf{75.0} $\pm$35.4 & \textbf{62.5} $\pm$17.7" in export.to_latex(table)
    assert pd.read_csv(io.StringIO(export.to_csv(table)))["Both (std)"][0] == pytest.approx(50 / 2**0.5, abs=1e-4)


def test_an_entry_in_doubt_is_never_the_best_and_a_gap_stays_one(sweep):
    table = bench.load(sweep).paper_table(["linf@8", "linf", "linf@8+l2@255"])
    assert table.loc["L2 ε=2", "L∞ 8/255"] == 100 and table.loc["L∞ ε=8", "L∞ mean"] == (62.5 + 75) / 2
    assert {line for line, name in table.attrs["best"] if name == "L∞ 8/255"} == {"L∞ ε=8"}
    assert {line for line, name in table.attrs["best"] if name == "Clean"} == {"Normal", "L2 ε=2"}
    assert table.loc["Fog ε=2"].isna().tolist() == [False, True, True, True]


def test_a_row_that_learnt_nothing_is_never_the_best(tmp_path):
    def constant_wins(one, other):
        return outcome([1, -1, -1, -1], 1, ["collapsed"]) if one.train == "fog" else outcome([0] * 4, 1)

    results = bench.load(write_sweep(tmp_path, [row("none"), row("fog", 1)], [column("linf", 4, [8])], constant_wins))
    assert {line for line, _ in results.paper_table().attrs["best"]} == {"Normal"}


@pytest.mark.parametrize("sizes", [{"linf": "8/255", "l2": 127.5}, ["linf@8", "l2@127.5/255"], "linf@8+l2@127.5"])
def test_the_union_at_sizes_that_are_on_different_rungs(sweep, sizes):
    union = bench.load(sweep).union(sizes)
    np.testing.assert_array_equal(union["accuracy"], [0, 25, 75, 75, np.nan])
    assert union["in_doubt"].tolist() == [False, False, False, True, False]


def test_accuracy_per_class(sweep):
    table = bench.load(sweep).per_class("linf@8", "linf", classes="abcdefghij")
    assert table.to_dict("index") == {"L∞ ε=8": {"a": 100, "b": 100, "c": 50, "d": 0}}
    assert "no image of 6 of the 10 classes" in table.attrs["notes"][0]


def test_the_median_breaking_size_is_given_between_two_rungs(sweep):
    table = bench.load(sweep).breaking_size()
    # Exactly half is no majority: of Normal's images two survive L2 127.5. The two seeds pool to 5 of 8 at L∞ 8.
    assert table.map(str).to_numpy().tolist() == [
        ["(0, 4]/255", "(0, 127.5]/255"],
        ["> 8/255", "> 510/255"],
        ["> 8/255", "(127.5, 255]/255"],
        ["nan", "0"],
    ]
    assert (table.loc["L2 ε=2", "L2"].above, table.loc["L2 ε=2", "L2"].at_most) == (127.5, 255)
    assert table.attrs["doubtful"] == {("L2 ε=2", "L∞")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--columns", "l2@0.5"], "sizes are 127.5/255, 255/255, 510/255.*probably mean l2@127.5/255"),
        (["--columns", "linf@nan"], "linf was not measured at nan"),
        (["--columns", "lnif@8"], "did you mean 'linf'"),
        (["--columns", "linf", "union"], "a union needs a size for linf"),
        (["--columns", "linf@4 as A", "linf@8 as A"], "two columns would be called 'A'"),
        (["--rows", "none as A", "linf as A"], "two rows would be called 'A'"),
        (["--rows", "snow"], "unknown row 'snow'"),
        (["--per-class", "clean", "--classes", "cat"], "10 classes, but 1"),
        (["--transfer", "linf@8"], "run `bench transfer columns=linf"),
        (["--width", "3"], "--width is for --format tex"),
    ],
)
def test_a_bad_choice_is_explained(sweep, cli, arguments, message):
    with pytest.raises(UsageError, match=message):
        cli("report", sweep, *arguments)


def test_the_command_prints_what_python_gives_and_writes_nothing(sweep, cli):
    results, before = bench.load(sweep), set(sweep.rglob("*"))
    for arguments, table in [
        (["--columns", "linf@8 as A"], results.paper_table({"linf@8": "A"}, {"linf": "B"})),
        (["--union", "linf@8", "l2@255"], results.with_rows("linf").union(["linf@8", "l2@255"])),
        (["--per-class", "l2@255"], results.per_class("l2@255", {"linf": "B"})),
        (["--breaking-size"], results.breaking_size(rows={"linf": "B"})),
    ]:
        assert cli("report", sweep, *arguments, "--rows", "linf as B", "--format", "tex") == export.to_latex(table)
    assert set(sweep.rglob("*")) == before


def test_single_sizes_are_printed_with_their_union_and_not_as_a_mean(tmp_path, cli):
    robust = {"linf": [1, 1, 0, -1], "l2": [0, 1, 1, -1]}
    columns = [column("linf", 4, [8]), column("l2", 4, [127.5])]
    write_sweep(tmp_path, [row("none")], columns, lambda _, each: outcome(robust[each.attack], 1))
    printed = cli("report", tmp_path, "--pixel-range", 1)
    assert re.search(r"clean +linf@8/255 +l2@0.5 +union\nnone +75.0 +50.0 +50.0 +25.0\n", printed)
    assert "ladder" not in printed + bench.load(tmp_path).grid().attrs["title"]


def made_up(rows, columns, name=str, spread=False):
    table = pd.DataFrame(
        100.0,
        [name(f"L∞-JPEG ε=0.0{each}") for each in range(rows)],
        [name(f"Atk-{each}") for each in range(columns)],
    )
    pairs = {(line, column) for line in table.index for column in table}
    table.attrs = {"notes": [name("A note.")]} | (
        {"spread": dict.fromkeys(pairs, 10), "seeds": [3], "best": pairs, "doubtful": pairs} if spread else {}
    )
    return table.rename_axis(index="train", columns="attack")


def test_latex_fits_the_page_and_loses_no_entry(tmp_path):
    if not shutil.which("pdflatex"):
        unavailable("pdflatex is not installed")
    floats = [made_up(55, 10), made_up(10, 23), made_up(4, 9, spread=True), made_up(3, 3, lambda n: "W<&_%雪β" * 6 + n)]
    longer = made_up(120, 23)
    for table in (*floats, longer):
        assert export.to_latex(table).count("100.0") == table.size
        assert ("outside a float" in export.to_latex(table)) == (table is longer)
    body = [rf"\begin{{table}}[p]\centering\caption{{A}}{export.to_latex(each)}\end{{table}}" for each in floats]
    body += [export.to_latex(longer), rf"\noindent\parbox{{3.25in}}{{{export.to_latex(floats[2], 3.25)}}}"]
    document = [r"\documentclass{article}\usepackage{booktabs}\begin{document}", *body, r"\end{document}"]
    (tmp_path / "all.tex").write_text("\n".join(document))
    line = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    log = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, errors="replace").stdout
    assert "Output written" in log and not re.findall("Overfull.*|.*too large.*", log), log
