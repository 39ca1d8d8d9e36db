"""Who is best, on outcomes whose answer is known."""

import numpy as np
import pytest

import bench
from analysis.synthetic import column, outcome, row, write_sweep
from bench.report.ranking import Criterion, ranking

IMAGES = 200
ATTACKS = ("linf", "l2")


def keeps(count, rungs=2, flags=(), start=0):
    """So many images survive so many of two rungs. The others are correct, and break at once."""
    return outcome(np.roll(np.where(np.arange(IMAGES) < count, rungs, 0), start), 2, flags)


def ranker(path, outcomes):
    """`outcomes` has, by row name and seed, one outcome for both attacks or one for each."""
    rows = [row(name, seed=seed, recipe="outside", epochs=None) for name, seed in outcomes]

    def result(one, other):
        found = outcomes[one.train, one.seed]
        return found[ATTACKS.index(other.attack)] if isinstance(found, tuple) else found

    results = bench.load(write_sweep(path, rows, [column(name, IMAGES, [1, 2]) for name in ATTACKS], result))
    return results, lambda *criterion: ranking(results.measured[0], results._survival, Criterion(*criterion))


def test_only_a_sound_and_finished_row_wins(tmp_path):
    _, rank = ranker(
        tmp_path,
        {
            ("collapsed", 0): keeps(190, flags=("collapsed",)),
            ("masked", 0): (keeps(100), keeps(180, flags=("zero_gradient",))),
            ("unfinished", 0): (keeps(170), None),
            ("good", 0): keeps(120),
            ("close", 0): keeps(116, start=30),
            ("poor", 0): keeps(100),
            ("poor and flagged", 0): keeps(20, flags=("not_converged",)),
        },
    )
    found = rank(ATTACKS)
    assert list(found["status"].items()) == [
        *[("good", "best"), ("close", "near tie"), ("poor", "behind"), ("poor and flagged", "behind")],
        *[("masked", "flagged"), ("collapsed", "collapsed"), ("unfinished", "unfinished")],
    ]
    # Its interval overlaps the best's, but it loses on every image on which they differ.
    assert found.loc["poor", "ci_high"] > found.loc["good", "ci_low"]
    assert found.loc["poor", ["accuracy", "behind"]].tolist() == pytest.approx([50, 10])
    assert rank(["linf"])["status"].loc[["unfinished", "masked"]].tolist() == ["best", "behind"]


def test_a_lead_within_the_spread_of_the_seeds_is_a_near_tie(tmp_path):
    counts = {"lucky": (180, 100, 140), "steady": (120, 121, 122), "low": (10, 11, 12)}
    outcomes = {(name, seed): keeps(count) for name, each in counts.items() for seed, count in enumerate(each)}
    outcomes |= {("part collapsed", 0): keeps(200), ("part collapsed", 1): keeps(190, flags=("collapsed",))}
    found = ranker(tmp_path, outcomes)[1](ATTACKS)
    assert found["status"].tolist() == ["best", "near tie", "behind", "collapsed"]
    assert found.loc["lucky", ["accuracy", "std", "seeds"]].tolist() == pytest.approx([70, 20, 3])


def test_the_criteria_agree_with_the_tables(tmp_path):
    results, rank = ranker(tmp_path, {("one", 0): (keeps(120), keeps(100, rungs=1, start=80))})
    shown = ["accuracy", "ci_low", "ci_high"]
    assert rank(ATTACKS)["accuracy"].item() == pytest.approx((60 + 25) / 2)
    assert rank(ATTACKS, None, True)["accuracy"].item() == pytest.approx((20 + 0) / 2)
    assert rank(ATTACKS, 1, True)[shown].iloc[0].tolist() == pytest.approx(results.union()[shown].iloc[0].tolist())
    assert rank(["l2"])[shown].iloc[0].tolist() == pytest.approx(results.intervals()[shown].iloc[1].tolist())
