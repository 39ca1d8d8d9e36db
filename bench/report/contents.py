"""The tables and figures that one table's report holds."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
from PIL import Image

from bench.errors import UsageError
from bench.report import plots
from bench.report.plots.pictures import RANDOM_EXTREMES, Strip
from bench.report.plots.style import Plot
from bench.report.results import Results
from bench.report.scores import get_one_size_attacks


def tables(results: Results) -> dict[str, pd.DataFrame]:
    rungs = max(len(column.ladder) for column in results.measured[0].table.columns)
    found = {
        "grid": results.grid(),
        "grid_with_clean": results.grid(clean=True),
        **{f"grid_rung{rung}": results.grid(rung) for rung in range(1, rungs + 1)},
        "grid_full": results.full_grid(),
        "clean": results.clean(),
        "intervals": results.intervals(),
        "ata": results.ata(),
        **_compute_own_uar("uar", results),
        "union": results.union(),
        "competitiveness": results.competitiveness(),
        "transfer_small": results.transfer_correlation("small"),
        "transfer_large": results.transfer_correlation("large"),
        "pooled_low": results.pooled_correlation("low"),
        "pooled_high": results.pooled_correlation("high"),
        "overlap": results.overlap(),
    }
    trained = sorted(set(results.cells["train_rung"]) - {0})
    if len(trained) > 1:
        found["transfer_summary"] = results.transfer_summary()
        found |= _compute_own_uar("uar_largest", results.trained_at(trained[-1]))
    if "spread" in found["grid"].attrs:
        found["seeds"] = results.seed_spread()
    # These two exist only for a table that was measured as the published ones were.
    with suppress(UsageError):
        found["uar_published"] = results.uar("published")
    with suppress(UsageError):
        found["ua2"] = results.ua2()
    return found


def _compute_own_uar(key: str, results: Results) -> dict[str, pd.DataFrame]:
    """`{key: table}` without the attacks that have one training size, or `{}` if no attack has several."""
    reference = results.ata()
    one_size_attacks = get_one_size_attacks(reference)
    if reference["attack"].isin(one_size_attacks).all():
        return {}
    return {key: results.uar().drop(columns=one_size_attacks)}


def plotted(results: Results) -> dict[str, pd.DataFrame]:
    """The tidy tables behind the curves."""
    return {
        "scores": results.scores(),
        "random": results.random(),
        "steps": results.steps(),
        "history": results.history(),
    }


def figures(
    results: Results, found: dict[str, pd.DataFrame], tidy: dict[str, pd.DataFrame]
) -> Iterator[tuple[str, Plot | str]]:
    """Each figure by file name, or the reason why there is none."""

    def matrix(draw: Callable[[pd.DataFrame], Plot], key: str, needs: str) -> Plot | str:
        return (
            draw(found[key])
            if found[key].notna().to_numpy().any()
            else f"{found[key].attrs['title']}. It needs {needs}."
        )

    yield "heat_map", plots.heat_map(found["grid_with_clean"])
    if "uar" in found:
        yield "uar", matrix(plots.heat_map, "uar", "finished rows that were trained against the attacks")
    yield from ((key, plots.heat_map(found[key])) for key in ("uar_largest", "uar_published") if key in found)
    yield "accuracy_against_eps", plots.accuracy_against_eps(results.cells)
    for key in ("transfer_small", "transfer_large"):
        yield (
            key,
            matrix(plots.correlation_map, key, "finished rows at three or more training sizes"),
        )
    for key in ("pooled_low", "pooled_high"):
        yield key, matrix(plots.correlation_map, key, "three or more rows, all finished, whose scores differ")
    scores, random, steps, history = (tidy[key] for key in ("scores", "random", "steps", "history"))
    paired = scores["attack"].nunique() > 1 and scores["train"].isin(scores["attack"]).any()
    yield (
        "transfer_paths",
        plots.transfer_paths(scores) if paired else "Transfer paths need two attacks, and a row trained against one.",
    )
    yield "overlap", matrix(plots.heat_map, "overlap", "attacks that have finished on every row")
    yield (
        "worst_against_random",
        plots.worst_against_random(random)
        if len(random)
        else "Accuracy under random points comes with the checks, which the standard protocol runs.",
    )
    if results.measured[0].table.columns[0].protocol["method"] == "autoattack":
        yield "accuracy_against_steps", "Accuracy against steps needs step counts, which AutoAttack does not report."
    else:
        yield (
            "accuracy_against_steps",
            plots.accuracy_against_steps(steps) if len(steps) else "Accuracy against steps needs a finished cell.",
        )
    trained = len(history) and history["train_robust"].notna().any()
    yield (
        "overfitting",
        plots.overfitting(history)
        if trained
        else "Robust accuracy during training needs an adversarially trained row.",
    )
    if strips := list(previews(results).values()):
        yield "gallery", plots.gallery([strips], "The distortions at each rung", notes=[RANDOM_EXTREMES])


def previews(results: Results) -> dict[str, Strip]:
    """By attack, for those whose pictures are in the folder."""
    strips = {}
    for column in results.measured[0].table.columns:
        with suppress(OSError), Image.open(results.folder.path / column.preview) as picture:
            pictures = np.stack(np.split(np.asarray(picture), len(column.ladder) + 1))
            strips[column.attack] = Strip.of_ladder(column.title, pictures, results.measured[0].ladder(column))
    return strips
