"""Scores of one table's cells, in percent. A score that would rest on a missing cell is NaN, never a partial mean.

A line is the mean of those of its seeds that have the score. A result's `attrs` hold `notes`, and for (line, column)
pairs: `doubtful`, which rest on a flagged cell; `fewer_seeds`, which lack some of the line's seeds; and their `spread`.
"""

import numpy as np
import pandas as pd

from bench.errors import require, unknown
from bench.report.labels import bare
from bench.report.tidy import CLEAN, MISSING
from bench.store.cells import NORMAL, PGD
from bench.store.collapse import COLLAPSED

LEVELS = {"low": 1 / 3, "middle": 1 / 2, "high": 5 / 6}
"""Rungs by their place on a ladder: 2, 3 and 5 of six, and 1, 2 and 3 of three."""

Rung = int | str | None


def one_table(cells: pd.DataFrame) -> pd.DataFrame:
    """Without outdated cells, unless there are no others."""
    cells = bare(cells)
    if "outdated" in cells and (current := cells["outdated"].fillna("") == "").any() and not current.all():
        cells = cells[current]
    names = cells["table"].unique()
    require(len(names) <= 1, f"these cells come from several tables, which must not be mixed: {', '.join(names)}")
    return cells


def attacked(cells: pd.DataFrame) -> pd.DataFrame:
    return cells[cells["attack"] != CLEAN]


def in_doubt(cells: pd.DataFrame) -> pd.Series:
    return ~cells["flags"].fillna("").isin(["", MISSING])


def is_collapsed(cells: pd.DataFrame) -> pd.Series:
    """Per cell, whether its model learnt nothing."""
    return cells["model"].isin(cells.loc[cells["flags"].fillna("").str.contains(COLLAPSED), "model"])


def at_rung(cells: pd.DataFrame, rung: Rung) -> pd.DataFrame:
    """The cells of one rung, or of a level such as "middle", with the clean ones."""
    if rung is None:
        return cells
    if isinstance(rung, str) and rung not in LEVELS:
        raise unknown("rung", rung, LEVELS)
    wanted = np.ceil(cells["rungs"] * LEVELS[rung] - 1e-9) if isinstance(rung, str) else rung
    require((cells["rung"] == wanted).any() and rung != 0, f"no ladder has a rung {rung}; rungs count from 1")
    return cells[(cells["rung"] == wanted) | (cells["attack"] == CLEAN)].assign(rungs=1)


def per_model(cells: pd.DataFrame, rung: Rung = None) -> pd.DataFrame:
    """Tidy: each model's mean accuracy over each attack's ladder, or its accuracy at one rung."""
    chosen = at_rung(one_table(cells), rung)
    scores = (
        chosen.assign(doubtful=in_doubt(chosen))
        .groupby(["model", "attack"], sort=False)
        .agg(
            **{key: (key, "first") for key in ("line", "train", "method", "train_eps", "rungs")},
            score=("accuracy", "mean"),
            measured=("accuracy", "count"),
            doubtful=("doubtful", "any"),
        )
    )
    scores["score"] = scores["score"].where(scores.pop("measured") == scores.pop("rungs"))
    return scores.reset_index()


def of_one_method(scores: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """For what follows a row up its training sizes. With a note, if other methods are left out."""
    if (
        "method" not in scores
        or (methods := scores.loc[scores["train_eps"] > 0, "method"].value_counts(sort=False)).empty
    ):
        return scores, []
    chosen = PGD if PGD in methods else methods.idxmax()
    normal = scores.loc[scores["train"] == NORMAL, "method"]
    own_normal = (scores["train"] == NORMAL) & (scores["method"] == (chosen if chosen in set(normal) else PGD))
    notes = [f"Of the rows that were trained by {chosen} alone."] if len(methods) > 1 else []
    return scores[own_normal | ((scores["method"] == chosen) & (scores["train_eps"] > 0))], notes


def pivot(scores: pd.DataFrame, columns: str = "attack") -> pd.DataFrame:
    """Lines × columns."""
    seeds = scores.groupby("line", sort=False)["model"].nunique()
    groups = scores.groupby(["line", columns], sort=False)["score"]
    table = groups.mean().unstack().reindex(index=seeds.index, columns=scores[columns].unique())
    table = table.rename_axis(index="train", columns=columns)
    doubtful = scores[scores["doubtful"]]
    table.attrs = {"doubtful": set(zip(doubtful["line"], doubtful[columns], strict=True)), "notes": []}
    if seeds.max() > 1:
        counts = groups.count()
        fewer = counts[(counts > 0) & (counts < seeds[counts.index.get_level_values("line")].to_numpy())]
        table.attrs |= {"spread": groups.std().dropna().to_dict(), "fewer_seeds": set(fewer.index)}
        table.attrs["seeds"] = sorted(set(seeds.tolist()) - {1})
    return table


def grid(cells: pd.DataFrame, rung: Rung = None, clean: bool = False) -> pd.DataFrame:
    """Training distortions × attacks: the mean accuracy over the ladder, or the accuracy at one rung."""
    scores = per_model(cells, rung)
    return pivot(scores if clean else attacked(scores))


def full_grid(cells: pd.DataFrame) -> pd.DataFrame:
    """(distortion, ε) × (attack, ε)."""
    cells = attacked(one_table(cells))
    names = cells["attack"] + "-" + cells["eps"].map("{:g}".format)
    return pivot(cells.assign(attack=names, score=cells["accuracy"], doubtful=in_doubt(cells)))


def clean_accuracy(cells: pd.DataFrame) -> pd.DataFrame:
    clean = one_table(cells).loc[lambda each: each["attack"] == CLEAN]
    return clean.set_index("model")[["n", "accuracy", "ci_low", "ci_high", "flags"]]


def seed_spread(cells: pd.DataFrame, rung: Rung = None) -> pd.DataFrame:
    """Per line and attack, the mean, standard deviation and range over the seeds that are finished."""
    groups = per_model(cells, rung).groupby(["line", "attack"], sort=False)
    spread = groups["score"].agg(["mean", "std", "min", "max"])
    return spread.assign(seeds=groups["score"].count(), in_doubt=groups["doubtful"].any())


def ata(cells: pd.DataFrame) -> pd.DataFrame:
    """Tidy: per attack and rung, the best accuracy among the models trained against that attack, and whose it is."""
    cells = one_table(cells)
    own = cells[(cells["train"] == cells["attack"]) & ~is_collapsed(cells)]
    own = own[own["train_eps"].notna()]
    lines = []
    for (attack, rung), candidates in own.assign(doubtful=in_doubt(own)).groupby(["attack", "rung"], sort=False):
        has_every_line = set(candidates["line"][candidates["accuracy"].notna()]) == set(candidates["line"])
        best = candidates.loc[candidates["accuracy"].idxmax()] if has_every_line else None
        found = (np.nan, "", False) if best is None else (best["accuracy"], best["model"], best["doubtful"])
        lines.append((attack, rung, candidates["eps"].iloc[0], *found, candidates["train_eps"].nunique()))
    return pd.DataFrame(lines, columns=["attack", "rung", "eps", "ata", "model", "in_doubt", "sizes_trained"])


def _with_reference(cells: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    known = reference[["attack", "rung", "ata", "in_doubt"]].astype(
        {"attack": cells["attack"].dtype, "rung": int, "ata": float}
    )
    joined = cells.merge(known, on=["attack", "rung"], how="left")
    return joined.assign(flags=joined["flags"].mask(joined["in_doubt"].eq(True), "reference_in_doubt"))


def get_one_size_attacks(reference: pd.DataFrame) -> list[str]:
    """The attacks whose ATA in `reference`, a result of `ata`, comes from a single training size."""
    return list(reference.loc[reference["sizes_trained"] == 1, "attack"].unique())


def uar(cells: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """100 × a model's accuracies over a ladder, summed, ÷ the ATA, summed. NaN if the ATA has one training size."""
    own = "sizes_trained" in reference
    one_size_attacks = get_one_size_attacks(reference) if own else []
    joined = _with_reference(attacked(one_table(cells)), reference[~reference["attack"].isin(one_size_attacks)])
    scores, best = per_model(joined), per_model(joined.assign(accuracy=joined["ata"]))["score"]
    table = pivot(scores.assign(score=100 * scores["score"] / best.where(best > 0)))
    notes = table.attrs["notes"]
    if one_size_attacks:
        notes.append(
            f"There is no UAR for {', '.join(one_size_attacks)}, where the ATA comes from one training size and the "
            "best model's UAR would be 100 by construction. Set train_rungs=[1,2,3,4,5,6] and run the sweep again."
        )
    absent = [attack for attack in table.columns if own and attack not in set(reference["attack"])]
    if untrained := [attack for attack in absent if attack not in set(cells["train"])]:
        notes.append(f"No row was trained against {', '.join(untrained)}, so there is no ATA and no UAR.")
    if unlearnt := [attack for attack in absent if attack not in untrained]:
        notes.append(f"No row that was trained against {', '.join(unlearnt)} learnt anything, so there is no UAR.")
    return table


def weak_ata_notes(cells: pd.DataFrame) -> list[str]:
    """A row that beats all of an attack's specialists together shows that their ATA is too low."""
    best = uar(cells, ata(cells)).max()
    beaten = ", ".join(best.index[best > 100 + 1e-9])
    return [f"Another row beats the ATA of {beaten}, so it is too low and flatters every UAR there."] if beaten else []


def competitiveness(cells: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """The average and the worst ratio of accuracy to the best specialist's (Dai et al. 2023), over all cells."""
    cells = one_table(cells)
    normal = cells[(cells["train"] == NORMAL) & (cells["attack"] == CLEAN) & ~is_collapsed(cells)]
    clean = {
        "attack": CLEAN,
        "rung": 0,
        "ata": normal.groupby("line")["accuracy"].mean().max(),
        "in_doubt": in_doubt(normal).any(),
    }
    joined = _with_reference(cells, pd.DataFrame([*reference.to_dict("records"), clean]))
    joined = joined.assign(
        ratio=100 * joined["accuracy"] / joined["ata"].where(joined["ata"] > 0), zero=joined["ata"] == 0
    )
    groups = joined.assign(doubtful=in_doubt(joined)).groupby("model", sort=False)
    ratios = groups["ratio"].agg(average="mean", worst="min")
    expected = cells.groupby("attack")["rungs"].first().sum()
    ratios = ratios.where(groups["ratio"].count() + groups["zero"].sum() == expected, axis=0)
    return ratios.assign(cells_left_out=groups["zero"].sum(), in_doubt=groups["doubtful"].any())
