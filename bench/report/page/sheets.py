"""Tables as the page lays them out."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench.report import labels
from bench.report.page.names import Names
from bench.store.collapse import COLLAPSED

HEADINGS = {
    "model": "Model",
    "line": "Row",
    "train": "Row",
    "eps": "ε",
    "n": "Images",
    "ci_low": "Interval from",
    "ci_high": "to",
    "behind": "Behind the best",
    "behind_low": "Interval from",
    "behind_high": "to",
    "std": "Standard deviation",
    "min": "Lowest",
    "max": "Highest",
    "ata": "ATA",
    "sizes": "Training sizes",
}
_ENTRY = re.compile(rf"(?P<text>.*?)(?P<spread> ±[\d.]+)?(?P<marks>[{labels.FEWER}{labels.DOUBT}]*)")


@dataclass(slots=True)
class Entry:
    text: str
    spread: str = ""
    marks: str = ""
    shade: float | None = None
    """From −1 to 1."""
    kinds: str = ""
    """Its classes in the style sheet."""
    flag: str = ""
    """The flag that its † links to. Without one, it links to them all."""


class Head(NamedTuple):
    title: str
    below: str = ""
    marks: Mapping[str, Any] = {}
    """Attributes of its element, for the page's script."""


class Line(NamedTuple):
    title: str
    entries: list[Entry]
    marks: Mapping[str, Any] = {}
    badge: str = ""


@dataclass
class Sheet:
    corner: str
    heads: list[Head]
    lines: list[Line]
    notes: list[str] = field(default_factory=list)
    scale: tuple[float, float] | None = None
    """The values at the two ends of its colours."""


def numbers(table: pd.DataFrame, top: float | None = None) -> list[list[Entry]]:
    """With the text of the exported files, and shaded up to `top`."""
    found = []
    for texts, values in zip(labels.entries(table), table.to_numpy(float).tolist(), strict=True):
        line = []
        for text, value in zip(texts, values, strict=True):
            parts = _ENTRY.fullmatch(text)
            assert parts
            shade = None if top is None or math.isnan(value) else round(max(-1, min(1, value / top)), 2)
            line.append(
                Entry(parts["text"], parts["spread"] or "", parts["marks"], shade, "gap" if math.isnan(value) else "")
            )
        found.append(line)
    return found


def top_of(table: pd.DataFrame) -> float:
    """A round end for the colours, since a scale to 100 would leave most robust accuracies pale."""
    return 10 * math.ceil(max(np.nanmax(table.to_numpy(float), initial=0), 1) / 10)


def notes(table: pd.DataFrame, names: Names) -> list[str]:
    own = table.attrs.get("notes", [])
    return [names.in_words(note) if note in own else note.replace("line", "row") for note in labels.notes(table)]


def matrix(table: pd.DataFrame, names: Names, corner: str, scale: tuple[float, float], own: bool = True) -> Sheet:
    """`own` is whether it was measured here."""
    titles = [names.in_figures.get(title, title) for title in labels.row_titles(table)]
    lines = [Line(*each) for each in zip(titles, numbers(table, scale[1]), strict=True)]
    heads = [Head(title[:1].upper() + title[1:]) for title in labels.titles(table, "attack", table.columns)]
    return Sheet(corner, heads, lines, notes(table, names) if own else labels.notes(table), scale)


def listing(table: pd.DataFrame, names: Names, flag_titles: Mapping[str, str]) -> Sheet:
    """A tidy table, with titles in place of ids."""
    flat = labels.bare(table).reset_index(drop=table.index.names == [None])
    if "eps" in flat:
        flat["eps"] = [names.size(attack, rung) for attack, rung in zip(flat["attack"], flat["rung"], strict=True)]
        flat = flat.rename(columns={"eps": "ε"})
    attacks = names.attacks | {"clean": "Clean"}
    for key, known in {"model": names.models, "line": names.lines, "train": names.lines, "attack": attacks}.items():
        if key in flat:
            flat[key] = [known.get(each, each) for each in flat[key]]
    if "flags" in flat:
        flat["flags"] = [", ".join(flag_titles.get(name, name) for name in each.split(";")) for each in flat["flags"]]
    flat = flat.drop(columns=[key for key in ("in_doubt", "flags") if key in flat and not flat[key].astype(bool).any()])
    flat.attrs = {"digits": table.attrs.get("digits", 1)}
    kinds = ["" if pd.api.types.is_numeric_dtype(kind) else "words" for kind in flat.dtypes][1:]
    corner, *headings = (HEADINGS.get(key) or key.replace("_", " ").capitalize().replace("Ε", "ε") for key in flat)
    lines = [
        Line(
            title,
            [
                Entry("", marks=text) if text == labels.DOUBT else Entry(text, kinds=kind)
                for text, kind in zip(texts, kinds, strict=True)
            ],
        )
        for title, *texts in labels.entries(flat)
    ]
    heads = [Head(title, marks={"class": kind or None}) for title, kind in zip(headings, kinds, strict=True)]
    return Sheet(corner, heads, lines, notes(table, names))


def set_aside(sheet: Sheet, titles: set[str]) -> None:
    """Marks these lines as collapsed, so that no sorting brings them to the top."""
    sheet.lines = [
        line._replace(marks={"class": COLLAPSED}, badge=COLLAPSED) if line.title in titles else line
        for line in sheet.lines
    ]
