"""Where a plot is drawn: on a figure of its own, under a title and above its notes, or in the user's axes."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple, TypedDict

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.errors import require, unknown
from bench.report.plots.style import Plot, em, own_style, plain, plain_style, small

NARROWEST = 2.0
WITH_FORMULAS: dict[str, Any] = {"parse_math": True}


class Options(TypedDict, total=False):
    """What every plot takes."""

    ax: Axes | Sequence[Axes] | np.ndarray | None
    """Draw there, and return its figure. A plot with panels takes one to divide, or one for each."""
    title: str | None
    """In place of the plot's own. An empty one leaves no room for it."""
    width: float | None
    """In inches. The layout changes to fit, and the type keeps its size."""
    caption: bool
    """Whether what was measured and the notes are drawn. They never are in `ax`."""


def styled[**Arguments](draw: Callable[Arguments, Plot]) -> Callable[Arguments, Plot]:
    """In the user's axes nothing is added to the user's style."""

    @wraps(draw)
    def in_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Plot:
        with mpl.rc_context((own_style() if kwargs.get("ax") is None else {}) | plain_style()):
            return draw(*args, **kwargs)

    return in_style


class Area(NamedTuple):
    """A drawing area, measured in inches from its top left corner."""

    figure: Any
    rectangle: Callable[[float, float, float, float], tuple[float, float, float, float]]
    """From left, top, width and height, to shares of the `host`."""
    host: Figure | Axes

    def axes(self, *place: float) -> Axes:
        add = self.host.inset_axes if isinstance(self.host, Axes) else self.host.add_axes
        return add(self.rectangle(*place))


@dataclass
class Sheet:
    given: list[Axes]
    title: str
    width: float | None
    """That of the user's axes, or what the user asked for."""
    about: str
    has_caption: bool
    is_own_title: bool
    """A title of the user's may hold formulas, as any in matplotlib."""

    @classmethod
    def of(cls, options: Options, title: str, about: str) -> "Sheet":
        for key in options.keys() - Options.__annotations__.keys():
            raise unknown("option", key, Options.__annotations__)
        ax, width, chosen = options.get("ax"), options.get("width"), options.get("title")
        given = [] if ax is None else list(np.ravel(np.array(ax, dtype=object)))
        require(
            ax is None or (given and all(isinstance(each, Axes) for each in given)),
            f"ax must be matplotlib axes, or a list of them, and not {ax!r}",
        )
        require(width is None or not given, "ax has a width of its own; give ax or width, not both")
        require(width is None or NARROWEST <= width <= 100, f"width={width} must be from {NARROWEST:g} to 100 inches")
        if given:
            return cls(given, chosen or "", inches_of(given[0])[0], about, False, True)
        return cls([], title if chosen is None else chosen, width, about, options.get("caption", True), bool(chosen))

    def only_axes(self) -> Axes:
        require(len(self.given) == 1, f"this plot has one panel, but ax has {len(self.given)}")
        axes = self.given[0]
        if self.title:
            axes.set_title(self.title, **plain() | WITH_FORMULAS)
        return axes

    def area(self, width: float, height: float, notes: Iterable[str]) -> Area:
        """Sizes are fixed in advance because automatic layout doubles the time that a report takes."""
        if self.given:
            host = self.only_axes()
            host.set_axis_off()
            return Area(host.get_figure(root=True), _shares(width, height, 0), host)
        notes, line = list(notes), 1.3 * small() / 72
        width = self.width or max(width, 0.77 * em() * len(self.title) + 0.3)
        wrap = textwrap.TextWrapper(int((width - 0.2) * 72 / (0.54 * small()))).wrap
        above, below = (
            [part for text in texts for part in wrap(text)] if self.has_caption else []
            for texts in ([self.about], notes)
        )
        # A formula must stay on one line.
        heading = (
            [self.title]
            if self.is_own_title and "$" in self.title
            else textwrap.wrap(self.title, int((width - 0.1) / (0.74 * em())))
        )
        title_height = 1.6 * em() * len(heading) + 0.1 * bool(heading)
        head = title_height + line * len(above) + 0.05 * bool(above)
        total = head + height + line * len(below) + 0.1 * bool(below)
        figure, left = Plot((width, total), layout="none"), 0.1 / width
        figure.caption = [*filter(None, [self.about]), *notes]
        bold = {"size": 1.15 * 72 * em(), "weight": "bold", "parse_math": self.is_own_title}
        figure.text(left, 1 - 0.08 / total, "\n".join(heading), bold, va="top")
        figure.text(left, 1 - (title_height + 0.03) / total, "\n".join(above), va="top", size=small(), alpha=0.75)
        figure.text(left, 0.06 / total, "\n".join(below), va="bottom", size=small(), alpha=0.75)
        return Area(figure, _shares(width, total, head), figure)


def _shares(width: float, height: float, head: float) -> Callable[..., tuple[float, float, float, float]]:
    return lambda left, top, across, down: (
        left / width,
        1 - (head + top + down) / height,
        across / width,
        down / height,
    )


def inches_of(axes: Axes) -> tuple[float, float]:
    return axes.bbox.width / axes.figure.dpi, axes.bbox.height / axes.figure.dpi
