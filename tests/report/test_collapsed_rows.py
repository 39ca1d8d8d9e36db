"""A row that learnt nothing is flagged, shown, and kept out of what other rows are measured by."""

import numpy as np
import pytest
import torch

import bench
from analysis.synthetic import column, outcome, plausible, row, write_sweep
from bench.store.collapse import is_at_chance

IMAGES = 200
LABELS = np.arange(IMAGES) % 10
COLUMNS = [column(name, IMAGES) for name in ("linf", "fog")]


def nearly_one_class(one_row, one_column):
    """It keeps 9.5% at every size, which beats the rows that learnt at the largest."""
    if (one_row.train, one_row.train_rung) != ("fog", 4):
        return plausible(one_row, one_column)
    return outcome(np.where((LABELS == 3) & (np.arange(IMAGES) > 3), 6, -1), 6, ("zero_gradient",))


@pytest.mark.parametrize(
    ("labels", "correct", "classes", "expected"),
    [
        (LABELS, LABELS == 3, 10, True),
        (LABELS, np.arange(IMAGES) < 27, 10, True),
        (LABELS, np.arange(IMAGES) < 34, 10, False),
        (LABELS[:20], np.zeros(20, bool), 10, False),  # Too few to tell.
        (np.arange(1000) % 100, np.arange(1000) < 30, 100, False),
        ((LABELS == 0) * 1, LABELS > 0, 2, True),  # 90% by always naming the common class.
        ((LABELS == 0) * 1, np.arange(IMAGES) >= 40, 2, False),
        (np.zeros(64, int), np.ones(64, bool), 10, False),
    ],
)
def test_chance_is_told_from_a_poor_model(labels, correct, classes, expected):
    assert is_at_chance(labels, correct, classes) == expected


def test_a_model_that_nearly_always_says_the_same_is_collapsed_and_not_just_flat():
    def stubborn(images):
        return 0 * images.sum((1, 2, 3))[:, None] + torch.eye(10)[(images[:, 0, 0, 0] > 0.9).long()]

    images = torch.zeros(60, 1, 4, 4).index_fill_(0, torch.tensor([7]), 1)
    # Its comparison only selects a row, so no view can differentiate it.
    assert bench.evaluate(stubborn, images, LABELS[:60], "linf", 4).flags == ["collapsed", "misleading_gradient"]


def test_a_collapsed_row_counts_towards_no_ata_or_correlation(tmp_path):
    rows = [row("none"), *(row(name, rung) for name in ("linf", "fog") for rung in (1, 2, 3, 4))]
    found, without = (
        bench.load(write_sweep(tmp_path / name, chosen, COLUMNS, nearly_one_class))
        for name, chosen in (("with", rows), ("without", rows[:-1]))
    )
    assert set(found.cells.query("model == 'fog-4-s0'")["flags"]) == {"collapsed"}
    assert found.grid().loc["fog-16"].tolist() == [9.5, 9.5] and without.ata()["ata"].min() < 9.5
    for table in (
        lambda results: results.ata(),
        lambda results: results.uar().loc[without.grid().index],
        lambda results: results.pooled_correlation(),
        lambda results: results.transfer_correlation("large"),
        lambda results: results.transfer_summary(),
    ):
        assert table(found).equals(table(without))
    for table in (found.grid(), found.ata(), found.uar(), found.pooled_correlation(), found.transfer_correlation()):
        assert "Learnt nothing (collapsed), and in no ATA or correlation: Fog ε=16." in table.attrs["notes"]


@pytest.mark.parametrize("others", [[], [row("none"), row("linf", 1)]], ids=["alone", "beside others"])
def test_a_distortion_whose_only_row_collapsed_has_no_uar_and_the_report_says_why(others, tmp_path, cli):
    out = write_sweep(tmp_path / "out", [*others, row("fog", 4)], COLUMNS, nearly_one_class)
    assert bench.load(out).uar()["fog"].isna().all()
    assert "Learnt nothing (collapsed)" in cli("report", out, report=True)
    assert "against Fog learnt anything" in (out / "report" / "index.html").read_text()
