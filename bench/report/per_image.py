"""Scores that need to know which images survived."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bench.report.intervals import binomial, bounded_mean, resampling_counts


class Survival(NamedTuple):
    clean: np.ndarray
    survived: np.ndarray
    """Images × rungs."""
    doubtful: bool = False
    last_break: int = 0
    """The most steps that the attack took to break an image."""


Outcomes = Mapping[str, Mapping[str, Survival | None]]
"""By model and attack. None is a gap."""


def ladder_intervals(outcomes: Outcomes) -> pd.DataFrame:
    """Each model's mean accuracy over each ladder, with its interval. An image's rungs are not independent draws."""
    lines = []
    for model, attacks in outcomes.items():
        for attack, found in attacks.items():
            shares = found.survived.mean(1) if found else None
            values = [np.nan] * 3 if shares is None else [100 * shares.mean(), *bounded_mean(shares)]
            lines.append((model, attack, *values, bool(found and found.doubtful)))
    return pd.DataFrame(lines, columns=["model", "attack", "accuracy", "ci_low", "ci_high", "in_doubt"])


def resampled_means(found: Sequence[Survival | None], images: int) -> np.ndarray:
    """Evaluations × samples: each ladder mean on other samples of the images. All evaluations get the same ones."""
    robust_rungs = np.array([each.survived.sum(1) if each else np.zeros(images) for each in found], np.float32)
    # Sums of whole numbers are exact, whatever order the matrix product takes them in.
    totals = (robust_rungs.reshape(-1, images) @ resampling_counts(images)).astype(float)
    return 100 * totals / np.array([each.survived.size if each else np.nan for each in found])[:, None]


def union_accuracy(outcomes: Outcomes, rungs: int) -> pd.DataFrame:
    """Per model and rung, the share of images that survive every attack at that rung."""
    lines = []
    for model, attacks in outcomes.items():
        found = [each for each in attacks.values() if each]
        survived = np.logical_and.reduce([each.survived for each in found]) if len(found) == len(attacks) else None
        doubtful = any(each.doubtful for each in found)
        for rung in range(rungs):
            counts = (np.nan, np.nan) if survived is None else (survived[:, rung].sum(), len(survived))
            lines.append((model, rung + 1, *counts, doubtful))
    table = pd.DataFrame(lines, columns=["model", "rung", "accuracy", "n", "in_doubt"])
    low, high = binomial(table["accuracy"].to_numpy(), table["n"].to_numpy())
    table = table.assign(accuracy=100 * table["accuracy"] / table["n"], ci_low=low, ci_high=high)
    return table[["model", "rung", "accuracy", "ci_low", "ci_high", "in_doubt"]]


def overlap(outcomes: Outcomes, rungs: Mapping[str, int]) -> pd.DataFrame:
    """Of the correctly classified images that either of two attacks breaks, the percentage that both break.

    Pooled over the models. An attack that is missing for any of them is a gap.
    """
    attacks = list(rungs)
    whole = [name for name in attacks if all(each[name] for each in outcomes.values())]
    both, flagged = np.zeros((len(whole), len(whole))), set()
    for each in outcomes.values() if whole else []:
        found = {name: survival for name in whole if (survival := each[name])}
        breaks: list[np.ndarray] = [one.clean & ~one.survived[:, rungs[name] - 1] for name, one in found.items()]
        broken = np.array(breaks, np.float32)
        both += broken @ broken.T
        flagged |= {name for name, one in found.items() if one.doubtful}
    either = both.diagonal()[:, None] + both.diagonal() - both
    table = pd.DataFrame(100 * both / np.where(either > 0, either, np.nan), whole, whole)
    table = table.reindex(index=attacks, columns=attacks).rename_axis(index="attack", columns="attack")
    table.attrs = {
        "doubtful": {(a, b) for a in whole for b in whole if {a, b} & flagged},
        "notes": [],
        "rows": "attack",
    }
    return table
