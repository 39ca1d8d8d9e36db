"""Which line of a table is best by some measure, and which others cannot be told from it."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from bench.report.intervals import binomial, bounded_mean, welch
from bench.report.per_image import Outcomes, Survival
from bench.report.tidy import Measured
from bench.store.collapse import COLLAPSED

BEST, NEAR_TIE, BEHIND, FLAGGED, UNFINISHED = "best", "near tie", "behind", "flagged", "unfinished"
RANKED = (BEST, NEAR_TIE, BEHIND)
COLUMNS = ["status", "accuracy", "ci_low", "ci_high", "std", "seeds", "behind", "behind_low", "behind_high"]


class Criterion(NamedTuple):
    """The mean accuracy under some attacks or, as a `union`, the share of images that survive them all."""

    attacks: Sequence[str]
    rung: int | None = None
    """By default, the mean over the ladder."""
    union: bool = False

    def per_image(self, found: Mapping[str, Survival | None]) -> np.ndarray | None:
        """One model's scores from 0 to 1, or None if it lacks an attack."""
        rungs = slice(None) if self.rung is None else slice(self.rung - 1, self.rung)
        survived = [each.survived[:, rungs] for attack in self.attacks if (each := found[attack])]
        if len(survived) < len(self.attacks):
            return None
        if self.union:
            survived = [reduce(np.logical_and, survived)]
        # Counting in small integers is several times quicker than a mean, and a large table has 10⁸ verdicts.
        counts = {verdicts.shape[1]: np.zeros(len(verdicts), np.uint16) for verdicts in survived}
        for verdicts in survived:
            for at_one_rung in verdicts.T:
                counts[verdicts.shape[1]] += at_one_rung.view(np.uint8)
        return reduce(np.add, (count / (length * len(survived)) for length, count in counts.items()))

    @property
    def is_a_count(self) -> bool:
        return self.rung is not None and (self.union or len(self.attacks) == 1)


class _Scores(NamedTuple):
    of_images: np.ndarray
    """The mean over the seeds, from 0 to 1."""
    of_seeds: np.ndarray
    """In percent."""


def ranking(measured: Measured, outcomes: Outcomes, criterion: Criterion) -> pd.DataFrame:
    """A line each, best first. It rests on those of its seeds that have finished every attack of the criterion.

    Two kinds of line come after the ranked ones. One has a `collapsed` seed, which is right on one class at any size.
    The other is `flagged` and above the best, since a failed attack may be all that put it there.
    """
    totals: dict[str, np.ndarray] = {}
    seeds: dict[str, list[float]] = {}
    lines, doubtful = measured.lines(), set()
    collapsed = {lines[model] for (model, _), record in measured.records.items() if COLLAPSED in record["flags"]}
    for model, line in lines.items():
        seeds.setdefault(line, [])
        if (found := criterion.per_image(outcomes[model])) is not None:
            totals[line] = totals[line] + found if line in totals else found
            seeds[line].append(100 * found.sum() / len(found))
            if any(measured.records[model, attack]["flags"] for attack in criterion.attacks):
                doubtful.add(line)
    scores = {line: _Scores(total / len(seeds[line]), np.array(seeds[line])) for line, total in totals.items()}
    order = sorted(scores, key=lambda line: (line in collapsed, -round(scores[line].of_seeds.mean(), 9)))
    learnt = [line for line in order if line not in collapsed]
    first = next((place for place, line in enumerate(learnt) if line not in doubtful), 0)
    entries = {
        line: _alone(scores[line], criterion) | _against(scores[learnt[first]], scores[line]) for line in learnt[first:]
    }
    for line in (line for line in order if line not in entries):
        entries[line] = _alone(scores[line], criterion) | {"status": COLLAPSED if line in collapsed else FLAGGED}
    for line in (line for line in seeds if line not in scores):
        entries[line] = {"status": COLLAPSED if line in collapsed else UNFINISHED, "seeds": 0}
    table = pd.DataFrame(list(entries.values()), pd.Index(entries, name="train"), COLUMNS)
    return table.assign(in_doubt=table.index.isin(doubtful))


def _alone(scores: _Scores, criterion: Criterion) -> dict:
    images, seeds = scores
    if criterion.is_a_count and len(seeds) == 1:
        low, high = map(float, binomial(images.sum(), np.array(len(images))))
    else:
        low, high = bounded_mean(images)
    spread = seeds.std(ddof=1) if len(seeds) > 1 else np.nan
    return {"accuracy": seeds.mean(), "ci_low": low, "ci_high": high, "std": spread, "seeds": len(seeds)}


def _against(best: _Scores, other: _Scores) -> dict:
    """The lead must be clear of the luck of the images and, where both lines have seeds, of the luck of training."""
    if other is best:
        return {"status": BEST}
    difference = best.of_images - other.of_images
    low, high = bounded_mean(difference, -1)
    seeds_low, seeds_high, _ = welch(best.of_seeds, other.of_seeds)
    low, high = np.fmin(low, seeds_low), np.fmax(high, seeds_high)
    status = NEAR_TIE if low <= 0 else BEHIND
    return {"status": status, "behind": 100 * difference.mean(), "behind_low": low, "behind_high": high}
