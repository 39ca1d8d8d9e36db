"""Small panels with one legend, and the axes and marks that they share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from bench.errors import require
from bench.report.plots.sheet import WITH_FORMULAS, Sheet, inches_of
from bench.report.plots.style import LETTER, WARNING, em, plain, shortened, small, text_inches

PANEL_WIDTH, NARROWEST_PANEL, TALLEST_PANEL = 16.5, 8.0, 17.0
"""In ems, as are the margins."""
LEFT, BETWEEN, HEADING, TICKS, LABEL = 4.6, 1.5, 1.8, 2.5, 1.5
MOST_INSIDE = 5
IN_DOUBT = "A ring marks a point that rests on a cell that failed a check."
RING: dict[str, Any] = {
    "linestyle": "none",
    "marker": "o",
    "markersize": 7,
    "markerfacecolor": "none",
    "markeredgecolor": WARNING,
    "markeredgewidth": 0.7,
}
Legend = dict[str, dict[str, Any]]


def panels_on(
    sheet: Sheet, headings: dict[str, str], axis_labels: tuple[str, str], legend: Legend, notes: Sequence[str]
) -> tuple[Any, dict[str, Axes]]:
    """The figure, and a panel for each key of `headings`."""
    if IN_DOUBT in notes and not sheet.has_caption:
        legend = legend | {"Failed a check": RING}
    if sheet.given and len(sheet.given) >= len(headings):
        figure, axes = sheet.given[0].get_figure(root=True), sheet.given[: len(headings)]
        for each in axes:
            each.set_xlabel(axis_labels[0], **plain())
            each.set_ylabel(axis_labels[1], **plain())
        _legend_for_given(sheet.given[0], legend)
    else:
        require(len(sheet.given) < 2, f"this plot has {len(headings)} panels, but ax has {len(sheet.given)}")
        figure, axes = _grid(sheet, len(headings), axis_labels, legend, notes)
    for each, heading in zip(axes, headings.values(), strict=True):
        each.set_title(
            shortened(heading, max(8, int(1.2 * inches_of(each)[0] / (LETTER * em())))), y=1, pad=3, **plain()
        )
        each.set(ylim=(-3, 103), yticks=[0, 25, 50, 75, 100] if inches_of(each)[1] > 6 * em() else [0, 50, 100])
    if sheet.given and sheet.title and len(sheet.given) >= len(headings):
        first = sheet.given[0]
        (first.set_title if len(axes) == 1 else first.figure.suptitle)(sheet.title, **plain() | WITH_FORMULAS)
    return figure, dict(zip(headings, axes, strict=True))


def _compact() -> dict[str, Any]:
    return {"fontsize": small(), "handlelength": 1.6, "columnspacing": 0.8, "handletextpad": 0.4, "labelspacing": 0.3}


def _legend_shape(legend: Legend, width: float) -> tuple[int, float]:
    """Its columns, and its height in inches."""
    columns = max(1, int((width - 0.1) / (text_inches(map(shortened, legend), small()) + 1.6 * small() / 72)))
    return columns, 1.42 * small() / 72 * math.ceil(len(legend) / columns) + 0.1


def _legend_for_given(axes: Axes, legend: Legend) -> None:
    """A long one would hide the curves, so it goes under them."""
    if len(legend) <= MOST_INSIDE:
        _add_legend(axes, legend, **_compact())
        return
    (width, height), figure = inches_of(axes), axes.get_figure(root=True)
    assert figure
    columns, key_height = _legend_shape(legend, width + 2 * em())
    below = offset_copy(axes.transAxes, figure, y=-(TICKS + LABEL) * em())
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below, "borderaxespad": 0}
    _add_legend(axes, legend, ncols=columns, **place, **_compact())
    if figure.get_layout_engine() is None:
        left, bottom, across, down = axes.get_position().bounds
        taken = down * min(0.6, (key_height + LABEL * em()) / height)
        axes.set_position((left, bottom + taken, across, down - taken))


def _grid(
    sheet: Sheet, count: int, axis_labels: tuple[str, str], legend: Legend, notes: Sequence[str]
) -> tuple[Figure, list[Axes]]:
    """The legend stands beside the panels, or under them where the width is given."""
    unit, columns = em(), min(max(count, 1), 3 if count <= 9 else 4)
    entries = [shortened(text) for text in legend]
    if sheet.width is None:
        across, key_columns, key_height = PANEL_WIDTH * unit, 1, 0.0
        width = LEFT * unit + columns * (across + BETWEEN * unit) + text_inches(entries) + 3.5 * unit
    else:
        width, room = sheet.width, sheet.width - LEFT * unit
        columns = max(1, min(columns, int(room / ((NARROWEST_PANEL + BETWEEN) * unit))))
        across = room / columns - BETWEEN * unit
        key_columns, key_height = _legend_shape(legend, width)
    rows = max(1, math.ceil(count / columns))
    down = min(0.7 * across, TALLEST_PANEL * unit)
    if sheet.given:
        down = (inches_of(sheet.given[0])[1] - key_height - LABEL * unit) / rows - (HEADING + TICKS) * unit
        require(down > 2 * unit, f"ax is too low for {count} panels; make it taller, or plot fewer attacks")
    pitch = down + (HEADING + TICKS) * unit
    bottom = rows * pitch + LABEL * unit
    beside = 1.55 * unit * (len(entries) + 2) if sheet.width is None else 0
    area, panels = sheet.area(width, max(bottom + key_height, beside), notes), []
    for number in range(count):
        row, column = divmod(number, columns)
        axes = area.axes(LEFT * unit + column * (across + BETWEEN * unit), row * pitch + HEADING * unit, across, down)
        axes.tick_params(labelleft=not column)
        axes.set_xlabel(axis_labels[0] if number + columns >= count and across > 12 * unit else "")
        panels.append(axes)
    host, place = area.host, area.rectangle
    shares = host.transAxes if isinstance(host, Axes) else host.transFigure
    look = {"transform": shares, "ha": "center", "va": "center", "color": mpl.rcParams["axes.labelcolor"]}
    host.text(*place(0.8 * unit, bottom / 2 - unit, 0, 0)[:2], axis_labels[1], look, rotation=90)
    if across <= 12 * unit:
        host.text(*place((width + (LEFT - BETWEEN) * unit) / 2, bottom - 0.8 * unit, 0, 0)[:2], axis_labels[0], look)
    if sheet.width is None:
        corner = place(LEFT * unit + columns * (across + BETWEEN * unit), unit, 0, 0)[:2]
        _add_legend(host, legend, loc="upper left", bbox_to_anchor=corner, borderaxespad=0)
    else:
        corner = place(width / 2, bottom, 0, 0)[:2]
        _add_legend(
            host, legend, loc="upper center", bbox_to_anchor=corner, borderaxespad=0, ncols=key_columns, **_compact()
        )
    return area.figure, panels


def _add_legend(host: Figure | Axes, legend: Legend, **placement: Any) -> None:
    handles = [Line2D([], [], **look) for look in legend.values()]
    # Set afterwards, because a legend leaves out labels that start with an underscore.
    key = host.legend(handles, ["x"] * len(handles), **placement)
    for text, entry in zip(key.get_texts(), legend, strict=True):
        text.set_text(shortened(entry))


def log_axis(axes: Axes, ticks: Iterable[float]) -> None:
    """A tick at every value, and a label wherever there is room for one."""
    values = sorted(set(ticks))
    if values[0] > 0:
        axes.set_xscale("log")
    if len(values) == 1 and values[0] > 0:
        axes.set_xlim(values[0] / 2, values[0] * 2)
    places = [math.log(value) if values[0] > 0 else value for value in values]
    inches = 0.9 * inches_of(axes)[0] / (places[-1] - places[0] or 1)
    texts, taken = [], -math.inf
    for value, place in zip(values, places, strict=True):
        text = f"{value / 1000:.3g}k" if value >= 10_000 else f"{value:.{4 if value >= 1 else 3}g}"
        reach = small() / 72 * (0.32 * len(text) + 0.2)
        fits = place * inches - reach >= taken
        texts.append(text if fits else "")
        taken = place * inches + reach if fits else taken
    axes.set_xticks(values, texts, size=small())
    axes.minorticks_off()


def ring(axes: Axes, x: pd.Series, y: pd.Series) -> None:
    if len(x):
        axes.plot(x, y, zorder=4, **RING)
