"""How figures look where the user's style does not say. Series differ in marker too, for print in grey."""

import io
import warnings
from collections.abc import Iterable
from itertools import cycle
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from bench.store.cells import NORMAL

TRUETYPE: dict[Any, Any] = {"pdf.fonttype": 42, "ps.fonttype": 42}
"""Publishers refuse matplotlib's Type 3 fonts."""
UNHINTED: dict[Any, Any] = {"text.hinting": "no_hinting"}
"""Hinting is slow, and at a screen's resolution it makes a line wider than the layout allows for."""
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "legend.frameon": False,
    **TRUETYPE,
}
FALLBACK_FONT = "DejaVu Sans"
"""Few others have ε and ∞."""
MARKERS = "os^vDP<>Xph*d"
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#882255", "#777777", "#999933", "#332288"]
"""Okabe and Ito's palette without its yellow, which vanishes in print, and three of Paul Tol's."""
WARNING = "#d55e00"
DPI, MOST_PIXELS = 150, 20_000
SMALL, SMALLEST_POINTS = 0.85, 6
LETTER = 0.62
"""The width of a letter, for a height of 1."""


def own_style() -> dict[Any, Any]:
    """The part of `STYLE` that the user has left at matplotlib's defaults."""
    return {key: value for key, value in STYLE.items() if mpl.rcParams[key] == mpl.rcParamsDefault[key]} | TRUETYPE


def plain() -> dict[str, Any]:
    """The properties of a text that may hold any character, as a name may."""
    families = list(dict.fromkeys([*mpl.rcParams["font.family"], FALLBACK_FONT]))
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def plain_style() -> dict[Any, Any]:
    """The same for all texts that are yet to be made."""
    return {"text.parse_math": False, "text.usetex": False, "font.family": plain()["fontfamily"]}


class Plot(Figure):
    """A figure that shows itself in a notebook without pyplot, and is saved in the style that it was drawn in."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.caption: list[str] = []
        """What was measured, and how to read the figure. It is here even if it is not drawn."""
        # Ticks are made as late as that, and take the style of the moment.
        kept = ("font.", "text.", "xtick.", "ytick.")
        self._style = {key: mpl.rcParams[key] for key in mpl.rcParams if key.startswith(kept)} | TRUETYPE | UNHINTED

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        with mpl.rc_context(self._style):
            super().savefig(*arguments, **keywords)

    def content(self, ending: str, dpi: float = DPI) -> bytes:
        stream = io.BytesIO()
        # Without a date, the same figure gives the same bytes.
        metadata = {"CreationDate": None} if ending == "pdf" else None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(
                stream, format=ending, dpi=min(dpi, MOST_PIXELS / max(self.get_size_inches())), metadata=metadata
            )
        return stream.getvalue()

    def _repr_png_(self) -> bytes:
        return self.content("png", dpi=90 if self.get_figwidth() > 5 else DPI)


def em() -> float:
    """The font's size in inches, in which layouts are measured."""
    return mpl.rcParams["font.size"] / 72


def small() -> float:
    """In points."""
    return max(SMALL * mpl.rcParams["font.size"], SMALLEST_POINTS)


def shortened(text: str, most: int = 40) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def text_inches(texts: Iterable[str], points: float | None = None) -> float:
    return LETTER * (points / 72 if points else em()) * max(map(len, texts), default=0) + 0.1


def ink() -> str:
    return mpl.rcParams["text.color"]


def looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    own = mpl.rcParams["axes.prop_cycle"]
    colours = COLOURS if own == mpl.rcParamsDefault["axes.prop_cycle"] else own.by_key().get("color", COLOURS)
    others = [name for name in dict.fromkeys(names) if name != NORMAL]
    pairs = zip(others, cycle(colours), cycle(MARKERS), strict=False)
    return {NORMAL: {"color": ink(), "marker": "x", "markeredgewidth": 1}} | {
        name: {"color": colour, "marker": marker, "markeredgewidth": 0} for name, colour, marker in pairs
    }
