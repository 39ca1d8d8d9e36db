"""Pearson's r between the scores against two attacks.

Each function takes tidy scores: `train`, `train_eps`, `attack` and a value. r is NaN where it would rest on a missing
score, on a constant one, or on fewer than three models.
"""

import numpy as np
import pandas as pd

from bench.errors import unknown
from bench.report.intervals import percentile
from bench.report.labels import bare
from bench.report.scores import of_one_method
from bench.store.cells import NORMAL

FEWEST_POINTS = 3
SIZES = ("small", "large", "all")


def _pearson(scores: pd.DataFrame, values: np.ndarray, attacks: list[str]) -> np.ndarray:
    """Versions × attacks × attacks, where `values` has a line per score and a column per version of it."""
    places = (
        scores.groupby(["line"] if "line" in scores else ["train", "train_eps"], sort=False, dropna=False)
        .ngroup()
        .to_numpy()
    )
    shape = len(set(places)), len(attacks)
    if shape[0] < FEWEST_POINTS:
        return np.full((values.shape[1], len(attacks), len(attacks)), np.nan)
    # A point is the mean of the seeds that have the score.
    where = places, pd.Index(attacks).get_indexer(scores["attack"])
    sums, seeds = np.zeros((*shape, values.shape[1])), np.zeros((*shape, values.shape[1]))
    np.add.at(sums, where, np.nan_to_num(values))
    np.add.at(seeds, where, ~np.isnan(values))
    means = (sums / np.where(seeds > 0, seeds, np.nan)).transpose(2, 1, 0)
    centred = means - means.mean(2, keepdims=True)
    lengths = np.linalg.norm(centred, axis=2, keepdims=True)
    unit = centred / np.where(lengths > 1e-9, lengths, np.nan)
    return (unit @ unit.transpose(0, 2, 1)).clip(-1, 1)


def _doubtful(scores: pd.DataFrame) -> set[str]:
    return set(scores.loc[scores["doubtful"], "attack"]) if "doubtful" in scores else set()


def _transfer(scores: pd.DataFrame, values: np.ndarray, sizes: str) -> tuple[pd.DataFrame, np.ndarray]:
    """The table for the first version of the scores, and the entries of every version."""
    if sizes not in SIZES:
        raise unknown("sizes", sizes, SIZES)
    attacks = list(scores["attack"].unique())
    scores, notes = of_one_method(bare(scores).reset_index(drop=True))
    values = values[scores.index]
    trains = [name for name in attacks if name in set(scores["train"])]
    entries = np.empty((values.shape[1], len(trains), len(attacks)))
    doubtful, overlap = set(), False
    for place, train in enumerate(trains):
        own = scores["train"] == train
        ladder = sorted(scores.loc[own, "train_eps"].dropna().unique())
        chosen = {"small": ladder[:-1][:3], "large": ladder[-3:], "all": ladder}[sizes]
        used = (own & scores["train_eps"].isin(chosen)) | ((scores["train"] == NORMAL) & (sizes != "large"))
        found = _pearson(scores[used], values[used.to_numpy()], attacks)
        entries[:, place] = found[:, attacks.index(train)]
        flagged = _doubtful(scores[used])
        doubtful |= {(train, attack) for attack in attacks if {train, attack} & flagged}
        overlap |= FEWEST_POINTS <= len(ladder) < 6 and sizes != "all"
    table = pd.DataFrame(entries[0], pd.Index(trains, name="train"), pd.Index(attacks, name="attack"))
    notes += ["With fewer than six training sizes, the small and the large ones overlap."] if overlap else []
    table.attrs = {"doubtful": doubtful, "notes": notes, "rows": "attack", "digits": 2}
    return table, entries


def transfer_correlation(scores: pd.DataFrame, sizes: str = "all", value: str = "score") -> pd.DataFrame:
    """Entry (A, B) is r between the scores against A and against B, over the models trained against A.

    `small` takes normal training and the three smallest sizes, but never the largest; `large` takes the three largest.
    """
    return _transfer(scores, scores[[value]].to_numpy(float), sizes)[0]


def transfer_summary(scores: pd.DataFrame, resampled: np.ndarray) -> pd.DataFrame:
    """The mean transfer correlation between different distortions. `resampled` is scores × samples of the images."""
    values = np.column_stack([scores["score"].to_numpy(float), resampled])
    lines, notes = {}, set()
    for sizes in ("small", "large"):
        table, entries = _transfer(scores, values, sizes)
        between = table.index.to_numpy()[:, None] != table.columns.to_numpy()
        pairs = entries[:, between]
        # A score that varies in our sample may be constant in another, and then it has nothing to add to that mean.
        means = pd.DataFrame(pairs[1:]).mean(axis=1).to_numpy()
        whole = pairs.size and not np.isnan(pairs[0]).any()
        mean, low, high = (pairs[0].mean(), *percentile(means)) if whole else [np.nan] * 3
        lines[sizes] = {
            "pairs": between.sum(),
            "undefined": np.isnan(pairs[0]).sum(),
            "mean": mean,
            "ci_low": low,
            "ci_high": high,
            "negative": (pairs[0] < 0).sum(),
            "surely_negative": ((pairs[0] < 0) & (percentile(np.nan_to_num(pairs[1:]))[1] < 0)).sum(),
            "in_doubt": any(train != attack for train, attack in table.attrs["doubtful"]),
        }
        notes.update(table.attrs["notes"])
    summary = pd.DataFrame(lines.values(), pd.Index(lines, name="sizes"))
    summary.attrs = {"notes": sorted(notes), "digits": 2}
    return summary


def pooled_correlation(scores: pd.DataFrame, value: str = "score") -> pd.DataFrame:
    """r between two attacks over all rows. It needs no ladder of training sizes."""
    attacks = pd.Index(scores["attack"].unique(), name="attack")
    table = pd.DataFrame(_pearson(bare(scores), scores[[value]].to_numpy(float), list(attacks))[0], attacks, attacks)
    flagged = _doubtful(scores)
    table.attrs = {
        "doubtful": {(a, b) for a in table for b in table if {a, b} & flagged},
        "notes": [],
        "rows": "attack",
        "digits": 2,
    }
    return table
