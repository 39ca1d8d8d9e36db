"""Annotated heat maps."""

from typing import Any, Unpack

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle

from bench.errors import require
from bench.report import labels
from bench.report.plots.sheet import Options, Sheet, inches_of, styled
from bench.report.plots.style import SMALLEST_POINTS, WARNING, Plot, em, plain, shortened, small, text_inches

CELL_WIDTH, CELL_HEIGHT, LOW_CELL = 4.5, 2.4, 1.6
"""In ems."""
DIGIT = 0.66
MOST_ROOMY_ROWS = 24
"""A longer table has lower cells, and no spreads, which would only crowd it."""
AXIS_LABELS = {
    "train": "Trained against",
    "attack": "Attacked with",
    "source": "Made on",
    "target": "Tried on",
    "class": "Class",
    "model": "",
    "column": "",
}


@styled
def heat_map(table: pd.DataFrame, **options: Unpack[Options]) -> Plot:
    """A grid, a UAR table, an overlap or a table for a paper, on a scale from 0 to 100."""
    return _matrix(table, "mako_r", Normalize(0, 100), 0, options)


@styled
def correlation_map(table: pd.DataFrame, **options: Unpack[Options]) -> Plot:
    return _matrix(table, "vlag_r", Normalize(-1, 1), 2, options)


def _wordings(table: pd.DataFrame, digits: int) -> list[list[list[str]]]:
    """The entries in full, and ever shorter. A spread has a decimal, since most would round to ±0."""
    values = table.astype(float)
    values.attrs = {key: value for key, value in table.attrs.items() if key != "spread"}
    plain = labels.entries(values, digits)
    if table.attrs.get("spread") and len(table) <= MOST_ROOMY_ROWS:
        return [labels.entries(table.astype(float), max(digits, 1)), plain]
    return [plain, [[text.replace("0.", ".") for text in line] for line in plain]] if digits else [plain]


def _turned(table: pd.DataFrame) -> pd.DataFrame:
    """With its columns as its lines, where they have no room side by side."""
    turned = labels.bare(table).T
    turned.attrs = table.attrs | {
        "rows": "line",
        "titles": {
            "line": dict(zip(table.columns, labels.titles(table, "attack", table.columns), strict=True)),
            "attack": dict(zip(table.index, labels.row_titles(table), strict=True)),
        },
        "spread": {pair[::-1]: value for pair, value in table.attrs.get("spread", {}).items()},
        **{kind: {pair[::-1] for pair in labels.marked(table, kind)} for kind in ("doubtful", "fewer_seeds")},
    }
    return turned


def _longest(entries: list[list[str]]) -> int:
    return max(len(text) for line in entries for text in line)


def _matrix(table: pd.DataFrame, palette: str, scale: Normalize, digits: int, options: Options) -> Any:
    sheet, unit = Sheet.of(options, table.attrs.get("title", ""), table.attrs.get("about", "")), em()
    points = 72 * unit if sheet.width is None else small()
    if sheet.width and len(table.columns) > max(len(table), sheet.width * 72 / points / 2.4):
        table = _turned(table)
    most = 40 if sheet.width is None else max(14, int(sheet.width * 0.55 * 72 / points))
    rows, columns = (
        [shortened(each, most) for each in names]
        for names in (labels.row_titles(table), labels.titles(table, "attack", table.columns))
    )
    wordings = _wordings(table, digits)
    down_label = (
        AXIS_LABELS.get(table.index.name, "") if len(rows) > 4 and table.index.name != table.columns.name else ""
    )
    across_label = AXIS_LABELS.get(table.columns.name, "Attacked with")
    left = text_inches(rows, points) + 1.6 * unit * bool(down_label)
    cell = max(CELL_WIDTH, DIGIT * _longest(wordings[0]) + 0.3) * unit
    if sheet.given:
        cell, high = np.divide(inches_of(sheet.only_axes()), (len(columns), len(rows)))
    elif sheet.width:
        cell = min(1.5 * cell, (sheet.width - left - 0.05) / len(columns))
        high = LOW_CELL * unit
    else:
        high = (CELL_HEIGHT if len(rows) <= MOST_ROOMY_ROWS else LOW_CELL) * unit
    sizes = [min(72 * unit, 72 * high / 1.1, 72 * cell / (DIGIT * _longest(each) + 0.1)) for each in wordings]
    entries, size = next((each for each in zip(wordings, sizes, strict=True) if each[1] >= SMALLEST_POINTS), ([], 0))
    has_bar = not entries or (sheet.width is None and len(rows) > 3)
    angle = 0 if text_inches(columns, points) - 0.05 < cell else 40 if sheet.width is None else 90

    if sheet.given:
        axes = sheet.given[0]
        bar = axes.inset_axes((1.03, 0, 0.04, 1)) if has_bar else None
    else:
        cell -= 5 * unit / len(columns) if sheet.width and has_bar else 0
        require(
            cell >= 0.9 * points / 72,
            f"the names of {len(columns)} columns do not fit in {sheet.width} inches; give a larger width",
        )
        across, down = cell * len(columns), high * len(rows)
        top = max(1.6 * unit, np.sin(np.radians(angle)) * text_inches(columns, points)) + 2 * unit * bool(across_label)
        right = max(7 * unit, 0.77 * text_inches(columns[-1:]) * bool(angle))
        shown = table.copy(deep=False)
        shown.attrs = table.attrs | ({} if any("±" in text for line in entries for text in line) else {"spread": {}})
        area = sheet.area(max(left + across + right, 4.5), top + 0.05 + down + 0.1, labels.notes(shown))
        axes = area.axes(left, top + 0.05, across, down)
        bar = area.axes(left + across + 0.1, top + 0.05, 0.1, min(down, 2.7)) if has_bar else None

    mesh = _paint(axes, table, entries or None, size, palette, scale)
    axes.xaxis.tick_top()
    axes.xaxis.set_label_position("top")
    slant: dict[str, Any] = (
        {"rotation": angle, "ha": "left", "va": "center", "rotation_mode": "anchor"} if angle else {}
    )
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, size=points, **slant, **plain())
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows, size=points, **plain())
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0), xlabel=across_label, ylabel=down_label)
    axes.tick_params(which="both", length=0)
    axes.spines[:].set_visible(False)
    if bar:
        axes.figure.colorbar(mesh, bar).outline.set_visible(False)
    return axes.get_figure(root=True)


def _paint(
    axes: Axes, table: pd.DataFrame, entries: list[list[str]] | None, points: float, palette: str, scale: Normalize
) -> Any:
    """Gaps and doubts are marked even where there is no room for numbers."""
    values, colours = table.to_numpy(float), sns.color_palette(palette, as_cmap=True)
    axes.grid(False)
    mesh = axes.pcolormesh(
        np.ma.masked_invalid(values), cmap=colours, norm=scale, edgecolors=axes.get_facecolor(), linewidth=0.5
    )
    dark = colours(scale(np.nan_to_num(values)))[..., :3] @ [0.3, 0.59, 0.11] < 0.5
    doubtful, rows, columns = labels.marked(table, "doubtful"), list(table.index), list(table.columns)
    for (row, column), value in np.ndenumerate(values):
        if entries:
            ink = None if np.isnan(value) else "white" if dark[row, column] else "black"
            text = entries[row][column]
            axes.text(column + 0.5, row + 0.54, text, ha="center", va="center", color=ink, size=points, in_layout=False)
        if np.isnan(value):
            axes.add_artist(Rectangle((column, row), 1, 1, fill=False, hatch="////", edgecolor="0.8", linewidth=0))
        elif (rows[row], columns[column]) in doubtful:
            axes.add_artist(
                Rectangle((column + 0.04, row + 0.07), 0.92, 0.86, fill=False, edgecolor=WARNING, linewidth=1.2)
            )
    return mesh
