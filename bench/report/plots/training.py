"""Robust accuracy while the rows were trained."""

import math
import re
from typing import Unpack

import pandas as pd
import seaborn as sns
from matplotlib.ticker import MaxNLocator

from bench.report import labels, scores
from bench.report.plots.curves import over_seeds
from bench.report.plots.panels import Legend, panels_on
from bench.report.plots.sheet import Options, Sheet, inches_of, styled
from bench.report.plots.style import MARKERS, SMALLEST_POINTS, Plot, ink, text_inches
from bench.store.cells import PGD

CURVES = ["train_robust", "held_out_robust"]


@styled
def overfitting(history: pd.DataFrame, **options: Unpack[Options]) -> Plot:
    """From `r.history()`: robust accuracy on training images and on held-out ones, by epoch."""
    sheet = Sheet.of(options, "Robust accuracy during training", history.attrs.get("about", ""))
    measured = scores.one_table(history).dropna(subset=CURVES, how="all")
    points = over_seeds(measured, ["epoch"], CURVES)
    points["panel"] = points["method"].astype(object) + ":" + points["train"].astype(object)
    firsts, several = points.drop_duplicates("panel"), (points["method"] != PGD).any()
    titles = zip(*(labels.titles(history, kind, firsts[kind]) for kind in ("method", "train")), strict=True)
    headings = [f"{method}: {train}" if several else train for method, train in titles]
    legend: Legend = {"Training images": {"color": ink()}, "Held-out images": {"color": ink(), "linestyle": ":"}}
    counts = " or ".join(f"{each:,.0f}" for each in sorted(set(measured["images"].dropna())))
    notes = [
        "Under the short attack of training, untargeted and at the row's full size, on other images than the grid's. "
        + f"Each curve rests on at most {counts} images. " * bool(counts)
        + "The numbers are training sizes."
    ]
    figure, panels = panels_on(
        sheet, dict(zip(firsts["panel"], headings, strict=True)), ("Epoch", "Robust accuracy (%)"), legend, notes
    )
    for name, panel in points.groupby("panel", sort=False):
        axes, curves = panels[name], [curve for _, curve in panel.groupby(["train_eps", "line"])]
        sizes = [labels.titles(history, "line", curve["line"][:1])[0].rpartition("ε=")[2] for curve in curves]
        sizes = [re.sub(r"^0\.\d+", lambda number: f"{float(number[0]):.3g}", size) for size in sizes]
        handles = []
        for number, (curve, colour) in enumerate(zip(curves, sns.color_palette("crest_r", len(curves)), strict=True)):
            look = {
                "color": colour,
                "marker": MARKERS[number % len(MARKERS)],
                "markersize": 3,
                "markevery": math.ceil(len(curve) / 8),
            }
            handles += axes.plot(curve["epoch"], curve["train_robust"], **look)
            axes.plot(curve["epoch"], curve["held_out_robust"], linestyle=":", **look)
        if earlier := axes.get_legend():
            earlier.set_loc("lower right")
            axes.add_artist(earlier)
        width, height = inches_of(axes)
        columns = max(1, min(3, int(width / (text_inches(sizes, SMALLEST_POINTS) + 0.05))))
        # The curves stay under the sizes.
        share = min(0.5, (1.2 * math.ceil(len(sizes) / columns) + 1) * SMALLEST_POINTS / 72 / height)
        axes.set_ylim(top=max(103, panel[CURVES].max(axis=None) / (1 - share)))
        axes.legend(
            handles,
            sizes,
            fontsize=SMALLEST_POINTS,
            ncols=columns,
            loc="upper left",
            handlelength=1,
            columnspacing=0.6,
            handletextpad=0.3,
            borderaxespad=0,
            labelspacing=0.1,
        )
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return figure
