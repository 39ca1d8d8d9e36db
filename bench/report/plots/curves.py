"""Figures with a panel per attack or per training distortion."""

import math
from collections.abc import Iterable
from typing import Any, Unpack

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from bench.errors import require
from bench.report import labels, scores
from bench.report.plots.panels import IN_DOUBT, Legend, log_axis, panels_on, ring
from bench.report.plots.sheet import Options, Sheet, styled
from bench.report.plots.style import Plot, looks
from bench.store.cells import NORMAL

MOST_LINES = 14
NOT_CONVERGED = "not_converged"
UNCONVERGED: dict[str, Any] = {"color": "0.5", "linestyle": "--"}
THICK = "A thick line was trained against the panel's attack."


def over_seeds(table: pd.DataFrame, keys: list[str], values: list[str]) -> pd.DataFrame:
    """Means over those seeds of a line that have the value."""
    doubtful = table["doubtful"] if "doubtful" in table else scores.in_doubt(table) if "flags" in table else False
    groups = table.assign(doubtful=doubtful).groupby(["line", *keys], sort=False)
    return (
        groups[values]
        .mean()
        .join(groups[["train", "method", "train_eps"]].first())
        .assign(doubtful=groups["doubtful"].any())
        .reset_index()
    )


def _some_lines(table: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The lines that a panel has room for, and a note if that is not all of them."""
    lines = table.drop_duplicates("line")
    if len(lines) <= MOST_LINES:
        return list(lines["line"]), []
    middle = [group["line"].iloc[len(group) // 2] for _, group in lines.groupby(["method", "train"], sort=False)][
        : 2 * MOST_LINES
    ]
    return middle, [f"{len(middle)} of {len(lines)} rows are drawn: each distortion at its middle training size."]


def _sheet(table: pd.DataFrame, title: str, options: Options) -> Sheet:
    require(len(table), f"{title}: the table has no line to draw")
    return Sheet.of(options, title, table.attrs.get("about", ""))


def _headings(table: pd.DataFrame, attacks: Iterable[str], with_units: bool = False) -> dict[str, str]:
    names, over_255 = list(dict.fromkeys(attacks)), table.attrs.get("in_grey_levels", ()) if with_units else ()
    titles = zip(names, labels.titles(table, "attack", names), strict=True)
    return {name: title + " (ε in 1/255)" * (name in over_255) for name, title in titles}


def _legend(table: pd.DataFrame, kind: str, names: list[str], look: Legend) -> Legend:
    return dict(zip(labels.titles(table, kind, names), (look[name] for name in names), strict=True))


def _weight(curve: pd.DataFrame) -> dict[str, Any]:
    """Thick for a row under the attack that it was trained against."""
    own, usual = curve["train"].iloc[0] == curve["attack"].iloc[0], mpl.rcParams["lines.linewidth"]
    return {"linewidth": usual * (1.7 if own else 0.75), "zorder": 3 if own else 2}


@styled
def accuracy_against_eps(cells: pd.DataFrame, **options: Unpack[Options]) -> Plot:
    """From `r.cells`."""
    sheet = _sheet(cells, "Accuracy against the attack's size", options)
    points = over_seeds(scores.attacked(scores.one_table(cells)), ["attack", "eps"], ["accuracy", "ci_low", "ci_high"])
    lines, omitted = _some_lines(points)
    points, look = points[points["line"].isin(lines)], looks(lines)
    notes = [f"Bands are 95% intervals over the images. {THICK}", *omitted]
    notes += [IN_DOUBT] if points["doubtful"].any() else []
    notes += ["Lines whose cells are missing are not drawn."] if points["accuracy"].isna().any() else []
    headings, legend = _headings(cells, points["attack"], with_units=True), _legend(cells, "line", lines, look)
    figure, panels = panels_on(sheet, headings, ("ε", "Accuracy (%)"), legend, notes)
    for (attack, line), curve in points.groupby(["attack", "line"], sort=False):
        axes = panels[attack]
        axes.plot(curve["eps"], curve["accuracy"], **_weight(curve), **look[line])
        # A band at a single size has no width but that of its edge.
        band: dict[str, Any] = {"alpha": 0.1, "linewidth": 0} if len(curve) > 1 else {"alpha": 0.2, "linewidth": 6}
        axes.fill_between(curve["eps"], curve["ci_low"], curve["ci_high"], color=look[line]["color"], **band)
        ring(axes, *(curve.loc[curve["doubtful"], key] for key in ("eps", "accuracy")))
    for attack, axes in panels.items():
        log_axis(axes, points.loc[points["attack"] == attack, "eps"])
    return figure


@styled
def accuracy_against_steps(steps: pd.DataFrame, **options: Unpack[Options]) -> Plot:
    """From `r.steps()`. Each seed has a curve of its own, since each attack ends at a step of its own."""
    sheet = _sheet(steps, "Accuracy against attack steps", options)
    keys = ["model", "line", "train", "method", "attack", "flags", "last_step", "steps"]
    points = scores.one_table(steps).groupby(keys, sort=False, dropna=False)["accuracy"].mean().reset_index()
    points["unconverged"] = points["flags"].str.contains(NOT_CONVERGED)
    points["is_last"] = points["steps"] >= points["last_step"]
    lines, omitted = _some_lines(points)
    others = [line for line in points.loc[points["unconverged"], "line"].unique() if line not in lines]
    points = points[points["line"].isin(lines) | points["unconverged"]]
    named = lines + others * (len(others) <= MOST_LINES // 2)
    look = looks(named)
    legend = _legend(steps, "line", named, look)
    notes = [
        "The mean over the ladder, had the attack on each image stopped there. Steps are summed over the sizes. A "
        "curve ends at the last step that its attack is known to have taken: its last break, or the steps that every "
        f"survivor gets. {THICK}",
        *omitted,
    ]
    if count := int((points["unconverged"] & points["is_last"]).sum()):
        legend["Not converged"] = UNCONVERGED
        notes.append(f"Every attack that had not converged is drawn, dashed: {count} in all.")
    doubtful = points[scores.in_doubt(points) & points["is_last"]]
    notes += [IN_DOUBT] if len(doubtful) else []
    figure, panels = panels_on(sheet, _headings(steps, points["attack"]), ("Steps", "Accuracy (%)"), legend, notes)
    for (attack, line, unconverged), curves in points.groupby(["attack", "line", "unconverged"], sort=False):
        # One artist for all the seeds, with a break after each.
        ends = np.flatnonzero(curves["is_last"])[:-1] + 1
        x, y = np.minimum(curves["steps"], curves["last_step"]), curves["accuracy"]
        own: dict[str, Any] = (
            look.get(line, UNCONVERGED) | _weight(curves) | ({"linestyle": "--", "zorder": 3.5} if unconverged else {})
        )
        panels[attack].plot(*(np.insert(each.to_numpy(float), ends, np.nan) for each in (x, y)), **own)
    for attack, axes in panels.items():
        ring(axes, *(doubtful.loc[doubtful["attack"] == attack, key] for key in ("last_step", "accuracy")))
        last = points.loc[points["attack"] == attack, "last_step"].max()
        log_axis(axes, [*(10**power for power in range(7) if 10**power < last / 2.2), last])
    return figure


@styled
def worst_against_random(random: pd.DataFrame, **options: Unpack[Options]) -> Plot:
    """From `r.random()`: normal training, and the row trained against each attack."""
    sheet = _sheet(random, "Worst-case against random perturbations", options)
    points = over_seeds(scores.one_table(random), ["attack", "eps"], ["random", "worst_case"])
    points, left_out = scores.of_one_method(points)
    look = looks(["own", "other"])
    kinds = {"worst_case": ("worst case", "-"), "random": ("random", ":")}
    rows = {NORMAL: "Normal", "own": "Trained against it", "other": "Another row"}
    drawn = []
    for attack, panel in points.groupby("attack", sort=False):
        chosen = {NORMAL: panel[panel["train"] == NORMAL], "own": panel[panel["train"] == attack]}
        for role, found in ({key: value for key, value in chosen.items() if len(value)} or {"other": panel}).items():
            lines = found["line"].unique()
            if role == "other":
                rows[role] = labels.titles(random, "line", lines[:1])[0]
            drawn.append((attack, role, found[found["line"] == lines[0 if role == "other" else len(lines) // 2]]))
    roles = dict.fromkeys(role for _, role, _ in drawn)
    legend = {
        f"{rows[role]}, {text}": look[role] | {"linestyle": dash} for role in roles for text, dash in kinds.values()
    }
    notes = [
        f"Random points of the same set. Both on the first {random['n'].max()} "
        "images. Of several training sizes, the middle one.",
        *left_out,
    ]
    notes += [IN_DOUBT] if any(curve["doubtful"].any() for _, _, curve in drawn) else []
    headings = _headings(random, points["attack"], with_units=True)
    figure, panels = panels_on(sheet, headings, ("ε", "Accuracy (%)"), legend, notes)
    for attack, role, curve in drawn:
        for value, (_, dash) in kinds.items():
            panels[attack].plot(curve["eps"], curve[value], linestyle=dash, **look[role])
        ring(panels[attack], *(curve.loc[curve["doubtful"], key] for key in ("eps", "worst_case")))
        log_axis(panels[attack], curve["eps"])
    return figure


@styled
def transfer_paths(model_scores: pd.DataFrame, **options: Unpack[Options]) -> Plot:
    """From `r.scores()`: for each pair of distortions, a path up the first one's training sizes."""
    sheet = _sheet(model_scores, "Transfer as the training size grows", options)
    points, left_out = scores.of_one_method(over_seeds(labels.bare(model_scores), ["attack"], ["score"]))
    attacks = list(points["attack"].unique())
    trains, look = [name for name in attacks if name in set(points["train"])], looks(attacks)
    legend = _legend(model_scores, "attack", attacks, look)
    notes = [
        "A panel's rows were trained against its title. Each path is one other attack; its markers grow with "
        "the training size, from normal training (the smallest, if there is such a row). Scores are ladder means.",
        *left_out,
    ]
    notes += [IN_DOUBT] if points["doubtful"].any() else []
    notes += ["Paths break at missing cells."] if points["score"].isna().any() else []
    axis_labels = ("Against its own attack (%)", "Against the other (%)")
    figure, panels = panels_on(sheet, _headings(model_scores, trains), axis_labels, legend, notes)
    for train, axes in panels.items():
        path = points[points["train"].isin([NORMAL, train])]
        score, doubtful = (
            path.pivot(index=["train_eps", "line"], columns="attack", values=key) for key in ("score", "doubtful")
        )
        areas = [6 + 26 * step / max(1, len(score) - 1) for step in range(len(score))]
        for attack in (name for name in attacks if name != train):
            axes.plot(score[train], score[attack], color=look[attack]["color"], linewidth=0.8)
            axes.scatter(
                score[train],
                score[attack],
                areas,
                color=look[attack]["color"],
                marker=look[attack]["marker"],
                linewidths=0,
            )
            marked = doubtful[train].eq(True) | doubtful[attack].eq(True)
            ring(axes, score.loc[marked, train], score.loc[marked, attack])
        top = min(100, 10 * math.ceil(points["score"].fillna(0).max() / 10 + 0.2))
        axes.set_ylim(-0.03 * top, 1.03 * top)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    return figure
