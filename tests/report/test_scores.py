"""Every score on four images, worked out in the comments."""

import re

import numpy as np
import pandas as pd
import pytest

import bench
from analysis.synthetic import column, outcome, row, write_sweep
from bench.errors import UsageError
from bench.report import labels, scores
from bench.report.calibration import Calibrated, matching_rungs
from bench.report.references import UA_SUITE

# Rungs survived by each image, of two; −1 is wrong when clean. Then the accuracy at each rung.
UNBROKEN = {
    ("none-0-s0", "linf"): [1, 0, 0, 0],  # 25, 0
    ("none-0-s0", "fog"): [0, 1, 0, 0],  # 25, 0
    ("linf-1-s0", "linf"): [1, 1, 1, -1],  # 75, 0
    ("linf-1-s0", "fog"): [2, 1, 0, -1],  # 50, 25
    ("linf-2-s0", "linf"): [2, 2, -1, -1],  # 50, 50
    ("linf-2-s0", "fog"): [1, 0, -1, -1],  # 25, 0
    ("fog-1-s0", "linf"): [0, 0, 0, 0],  # 0, 0
    ("fog-1-s0", "fog"): [1, 1, 1, 1],  # 100, 0
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    rows = [row("none"), row("linf", 1), row("linf", 2), row("fog", 1)]
    columns = [column(name, 4, [1, 2]) for name in ("linf", "fog")]
    return bench.load(
        write_sweep(tmp_path_factory.mktemp("four"), rows, columns, lambda r, c: outcome(UNBROKEN[r.name, c.attack], 2))
    )


def test_grids(results):
    assert results.grid().to_dict("split") == {
        "index": ["none", "linf-2", "linf-4", "fog-2"],
        "columns": ["linf", "fog"],
        "data": [[12.5, 12.5], [37.5, 37.5], [50, 12.5], [0, 50]],
    }
    assert results.grid(rung=2).to_numpy().tolist() == [[0, 0], [0, 25], [50, 0], [0, 0]]
    assert results.full_grid().loc["linf-2"].to_dict() == {"linf-1": 75, "linf-2": 0, "fog-1": 50, "fog-2": 25}
    assert results.clean()["accuracy"].tolist() == [100, 75, 50, 100]


def test_ata_counts_only_models_trained_against_the_attack(results):
    assert results.ata()[["attack", "ata", "model"]].to_numpy().tolist() == [
        ["linf", 75, "linf-1-s0"],
        ["linf", 50, "linf-2-s0"],
        ["fog", 100, "fog-1-s0"],
        ["fog", 0, "fog-1-s0"],
    ]


def test_uar(results):
    # The ATA sums to 125 for linf. Fog has one training size.
    np.testing.assert_allclose(results.uar(), [[20, np.nan], [60, np.nan], [80, np.nan], [0, np.nan]])
    (note,) = results.uar().attrs["notes"]
    assert "no UAR for fog," in note and "100 by construction" in note


def test_one_training_rung_keeps_the_ata_of_all(results):
    first = results.trained_at(1)
    assert first.grid().to_dict("split")["index"] == ["none", "linf", "fog"]
    # linf's row would score 100 against an ATA of its own.
    np.testing.assert_allclose(first.uar(), [[20, np.nan], [60, np.nan], [0, np.nan]])
    assert first.competitiveness().loc["linf-1-s0", "average"] == 56.25
    assert list(results.trained_at(2).cells["model"].unique()) == ["none-0-s0", "linf-2-s0"]
    with pytest.raises(UsageError, match=r"no row was trained at rung 3; the table has the rungs \[1, 2\]"):
        results.trained_at(3)


def test_an_ata_that_another_row_beats_is_named_even_where_that_row_is_not_shown(tmp_path):
    def result(one, other):
        return outcome([2 if (one.name, other.attack) == ("linf-1-s0", "fog") else 1] * 4, 2)

    rows = [row(name, rung) for name in ("linf", "fog") for rung in (1, 2)]
    found = bench.load(write_sweep(tmp_path, rows, [column(name, 4, [1, 2]) for name in ("linf", "fog")], result))
    (note,) = found.trained_at(2).uar().attrs["notes"]
    assert "beats the ATA of fog," in note


def test_union(results):
    assert results.union()["accuracy"].tolist() == [0, 0, 50, 0, 25, 0, 0, 0]
    assert results.union(["fog"])["accuracy"].tolist() == [25, 0, 50, 25, 25, 0, 100, 0]


def test_competitiveness(results):
    # linf-1: clean 75/100, linf 75/75 and 0/50, fog 50/100; fog's second rung has a reference of 0.
    assert results.competitiveness().loc["linf-1-s0"].tolist() == [56.25, 0, 1, False]
    assert results.competitiveness().loc["linf-2-s0", "average"] == pytest.approx((50 + 200 / 3 + 100 + 25) / 4)


def test_paired_comparison(results):
    # Under fog the first image is half a ladder ahead, and so is the second.
    found = results.compare("linf-2", "linf-4").loc["fog"]
    assert found[["difference", "first_better", "second_better", "p"]].tolist() == [25, 2, 0, 0.5]


def test_overlap(results):
    # At rung 1 linf breaks 3 + 0 + 0 + 4 images and fog 3 + 1 + 1 + 0, of which both break 2.
    assert results.overlap(rung=1).loc["linf", "fog"] == pytest.approx(100 * 2 / (7 + 5 - 2))


def test_correlations(results):
    pooled = np.corrcoef([12.5, 37.5, 50, 0], [12.5, 37.5, 12.5, 50])[0, 1]
    assert results.pooled_correlation().loc["linf", "fog"] == pytest.approx(pooled)
    transfer = results.transfer_correlation()
    assert transfer.loc["linf", "fog"] == pytest.approx(np.corrcoef([12.5, 37.5, 50], [12.5, 37.5, 12.5])[0, 1])
    assert transfer.loc["fog"].isna().all()  # Two points always lie on a line.


def opposed_sweep(path, missing=None):
    """Up linf's sizes, fog's score rises and then falls. Up fog's, linf's rises throughout."""
    against_other = {"none": [0], "linf": [0, 1, 2, 3, 3, 2, 1], "fog": range(7)}

    def result(one, other):
        rungs = one.train_rung if one.train == other.attack else against_other[one.train][one.train_rung]
        return None if (one.name, other.attack) == missing else outcome([rungs] * 30 + [-1] * 10, 6)

    rows = [row("none"), *(row(name, rung) for name in ("linf", "fog") for rung in range(1, 7))]
    return bench.load(write_sweep(path, rows, [column(name, 40) for name in ("linf", "fog")], result))


def test_transfer_summary(tmp_path):
    # Every sample of the images scales all scores alike, so r does not move.
    summary = opposed_sweep(tmp_path).transfer_summary()
    np.testing.assert_allclose(summary[["mean", "ci_low", "ci_high"]], [[1, 1, 1], [0, 0, 0]], atol=1e-9)
    assert summary[["pairs", "undefined", "negative", "surely_negative"]].to_numpy().tolist() == [
        [2, 0, 0, 0],
        [2, 0, 1, 1],
    ]


def test_no_mean_correlation_is_taken_over_a_gap(tmp_path):
    summary = opposed_sweep(tmp_path, missing=("fog-6-s0", "linf")).transfer_summary()
    assert summary["undefined"].tolist() == [0, 1]
    assert summary.loc["small", "mean"] == pytest.approx(1) and summary.loc["large", "mean":"ci_high"].isna().all()


def test_a_ladder_that_the_user_has_cut_gives_no_mean(results):
    assert scores.grid(results.cells.query("rung != 2")).isna().all(axis=None)


def test_seeds_are_averaged_and_a_missing_one_is_marked(tmp_path):
    def result(one, other):
        return (
            None if (one.seed, other.attack) == (2, "fog") else outcome([1] * (one.seed + 1) + [0] * (3 - one.seed), 1)
        )

    results = bench.load(
        write_sweep(
            tmp_path,
            [row("linf", 1, seed) for seed in range(3)],
            [column(name, 4, [1]) for name in ("linf", "fog")],
            result,
        )
    )
    assert results.grid().loc["linf", "linf"] == 50 and results.grid().loc["linf", "fog"] == 37.5
    assert results.seed_spread().loc[("linf", "linf"), ["mean", "std", "min", "max"]].tolist() == [50, 25, 25, 75]
    assert results.seed_spread().loc[("linf", "fog"), "seeds"] == 2
    assert labels.entries(results.grid()) == [["50.0 ±25.0", "37.5 ±17.7*"]]


def test_calibration_is_an_assignment_and_not_a_greedy_choice():
    # Greedily, 60 would take 58 and leave 57 with 40, at a cost of 19 where 63 and 58 cost 4.
    assert matching_rungs(np.array([90, 63, 58, 40, 10]), np.array([60, 57])).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("ata", "verdict"),
    [
        ([80, 70, 59], "25 points off. Even the largest size is too easy"),
        ([60, 50, 30], "24 points off. Even the smallest size is too hard"),
        ([95, 70, 34], "11 points off.$"),
        ([84, 70, 38], "4 points off.$"),
    ],
)
def test_calibration_says_which_way_to_widen_its_range(ata, verdict):
    table = pd.DataFrame({"ata": ata, "linf_ata": [84, np.nan, 34]})
    assert re.search(verdict, Calibrated("fog", table, [1, 4], None).verdict)


def test_ua2_is_the_mean_of_all_eight_or_nothing(tmp_path):
    def result(one, other):
        robust = (
            [2] * (1 + UA_SUITE.index(other.attack)) + [0] * (7 - UA_SUITE.index(other.attack))
            if other.attack in UA_SUITE
            else [3] * 8
        )
        return None if (one.train, other.attack) == ("wood", "pixel") else outcome(robust, len(other.ladder))

    rows, columns = [row("none"), row("wood", 2)], [column(name, 8, protocol="ua2023") for name in (*UA_SUITE, "linf")]
    ua2 = bench.load(write_sweep(tmp_path / "all", rows, columns, result)).ua2()
    assert ua2.loc["none"].to_dict() == {"low": 56.25, "medium": 56.25, "high": 0} and ua2.loc["wood"].isna().all()
    assert "protocol=ua2023" in ua2.attrs["title"]
    for name, others in (
        ("seven", columns[1:]),
        ("resized", [column("ua_jpeg", 8, [1, 2, 3], "ua2023"), *columns[1:]]),
    ):
        with pytest.raises(UsageError, match="missing: ua_jpeg"):
            bench.load(write_sweep(tmp_path / name, rows, others, result)).ua2()


def test_the_published_ata_is_used_only_where_data_ladder_and_protocol_match(tmp_path):
    def uar(name, **changes):
        options = {"protocol": "kang2019", "benchmark": "cifar10"} | changes
        columns = [column("linf", 4, **options), column("l2", 4, [40, 80], **options)]
        return bench.load(
            write_sweep(tmp_path / name, [row("none")], columns, lambda r, c: outcome([6, 6, 0, 0], len(c.ladder)))
        ).uar("published")

    found = uar("matching").loc["none"]
    assert found["linf"] == pytest.approx(100 * 300 / (91.0 + 87.8 + 81.6 + 71.3 + 46.5 + 23.1)) and pd.isna(
        found["l2"]
    )
    with pytest.raises(UsageError, match="protocol=kang2019"):
        uar("protocol", protocol="standard")
    with pytest.raises(UsageError, match="not for made-up"):
        uar("data", benchmark="")


def test_an_outside_row_that_is_named_like_a_line_is_never_averaged_with_it(tmp_path):
    rows = [row("linf", 1), row("linf", 2), row("linf-4", recipe="outside")]
    assert list(bench.load(write_sweep(tmp_path, rows, [column("linf", 4)])).grid().index) == [
        "linf-2",
        "linf-4",
        "linf-4 (outside)",
    ]
