"""A figure's panels, traced from matplotlib so that the page shows what its PDF does.

A picture of the whole figure would be too small on a phone, and white in the dark scheme.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.colors import to_hex, to_rgba
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path

from bench.report.plots.style import Plot

WIDTH, HEIGHT = 236, 140
"""Of a panel's axes, in the units of its SVG."""
UNITS_PER_POINT = 1.45
DASHES = {":": "1.5 3", "--": "6 3", "-.": "6 2 1.5 2"}


class Stroke(NamedTuple):
    path: str
    colour: str
    width: float = 0
    """Without one it is filled."""
    dash: str = ""
    opacity: float = 1


class Key(NamedTuple):
    title: str
    strokes: list[Stroke]


class Panel(NamedTuple):
    title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    strokes: list[Stroke]
    keys: list[Key]


class Drawing(NamedTuple):
    panels: list[Panel]
    keys: list[Key]
    notes: list[str]


def traced(figure: Plot) -> Drawing:
    panels = [_panel(axes) for axes in figure.axes if axes.axison]
    # A caption opens with what was measured, which the page has said already.
    return Drawing(panels, [key for legend in figure.legends for key in _keys(legend)], figure.caption[1:])


def _keys(legend: Legend | None) -> list[Key]:
    if legend is None:
        return []
    ends = np.array([[1.0, 7], [13, 7], [25, 7]])
    return [
        Key(text.get_text(), _line(handle, ends, ends[1:2]))
        for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True)
        if isinstance(handle, Line2D)
    ]


def _panel(axes: Axes) -> Panel:
    axes.get_xlim(), axes.get_ylim()  # Settles any automatic limits.
    to_axes = axes.transScale + axes.transLimits

    def placed(points: Any) -> np.ndarray:
        points = np.ma.filled(np.ma.asarray(points, dtype=float), np.nan).reshape(-1, 2)
        return to_axes.transform(points) * [WIDTH, -HEIGHT] + [0, HEIGHT]

    def ticks(axis: Any, along: int, length: int) -> list[tuple[float, str]]:
        values = axis.get_majorticklocs()
        places = placed(np.column_stack([values, values]))[:, along]
        texts = axis.get_major_formatter().format_ticks(values)
        return [(round(place, 1), text) for place, text in zip(places, texts, strict=True) if -1 <= place <= length + 1]

    strokes: list[Stroke] = []
    for artist in sorted([*axes.collections, *axes.lines], key=lambda each: each.get_zorder()):
        if isinstance(artist, Line2D):
            points, every = placed(artist.get_xydata()), artist.get_markevery()
            strokes += _line(artist, points, points[:: every if isinstance(every, int) else 1])
        elif isinstance(artist, PathCollection):
            shape, widths = artist.get_paths()[0], np.sqrt(artist.get_sizes())
            strokes.append(
                Stroke(_markers(shape, placed(artist.get_offsets()), widths), _colour(artist.get_facecolor()))
            )
        elif isinstance(artist, PolyCollection):
            outline = "".join(_path(placed(each.vertices)) for each in artist.get_paths())
            strokes.append(Stroke(outline, _colour(artist.get_facecolor()), opacity=artist.get_alpha() or 1))
    return Panel(
        axes.get_title(),
        ticks(axes.xaxis, 0, WIDTH),
        ticks(axes.yaxis, 1, HEIGHT),
        [stroke for stroke in strokes if stroke.path],
        _keys(axes.get_legend()),
    )


def _line(line: Line2D, points: np.ndarray, marked: np.ndarray) -> list[Stroke]:
    colour, strokes = _colour(line.get_color()), []
    if line.get_linestyle() != "None":
        width = round(line.get_linewidth() * UNITS_PER_POINT, 1)
        strokes.append(Stroke(_path(points), colour, width, DASHES.get(str(line.get_linestyle()), "")))
    if len((marker := MarkerStyle(line.get_marker())).get_path()):
        shapes = _markers(marker.get_path().transformed(marker.get_transform()), marked, [line.get_markersize()])
        if marker.is_filled() and to_rgba(line.get_markerfacecolor())[3]:
            strokes.append(Stroke(shapes, _colour(line.get_markerfacecolor())))
        else:
            strokes.append(Stroke(shapes, _colour(line.get_markeredgecolor()), 1.2))
    return strokes


def _colour(colour: Any) -> str:
    """Black and near-black become the colour of the text."""
    rgba = to_rgba(colour[0] if np.ndim(colour) == 2 else colour)
    return "var(--ink)" if max(rgba[:3]) <= 0.25 else to_hex(rgba)


def _path(points: np.ndarray) -> str:
    """Broken wherever a point is missing."""
    parts, command = [], "M"
    for (x, y), is_known in zip(points.tolist(), np.isfinite(points).all(1), strict=True):
        parts.append(f"{command}{x:.1f} {y:.1f}" if is_known else "")
        command = "L" if is_known else "M"
    return "".join(parts)


def _markers(shape: Path, centres: np.ndarray, widths: Iterable[float]) -> str:
    corners, codes = np.asarray(shape.vertices), _codes(shape)
    parts = []
    for centre, width in zip(centres, np.resize(np.array(widths) * UNITS_PER_POINT, len(centres)), strict=True):
        if not np.isfinite(centre).all():
            continue
        if Path.CURVE4 in codes:
            parts.append(f"M{centre[0]:.1f} {centre[1] - width / 2:.1f}a{width / 2:.1f} {width / 2:.1f} 0 1 0 .01 0z")
        else:
            for (x, y), code in zip((centre + corners * [width, -width]).tolist(), codes, strict=True):
                parts.append("z" if code == Path.CLOSEPOLY else f"{'M' if code == Path.MOVETO else 'L'}{x:.1f} {y:.1f}")
    return "".join(parts)


def _codes(shape: Path) -> Any:
    return [Path.MOVETO, *[Path.LINETO] * (len(shape) - 1)] if shape.codes is None else shape.codes
