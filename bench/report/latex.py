"""Text as LaTeX, and a table that fits the page: in smaller type, with stacked headings, and then in parts."""

import re
import textwrap
import unicodedata
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from bench.errors import require

POINTS_PER_INCH = 72.27
ARTICLE_WIDTH = 345.0
"""In points, as all lengths here."""
PAGE_HEIGHT = 515.0
"""An article's 550, less the room for a caption of two lines."""
RULES_HEIGHT = 14.0
GREEK = {
    **{
        unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}"): name
        for name in re.split(
            " ", "alpha beta gamma delta zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
        )
    },
    "ε": "varepsilon",
    "Δ": "Delta",
}
SYMBOLS = {"±": "pm", "×": "times", "≤": "leq", "≥": "geq", "ℓ": "ell", "∪": "cup", "→": "to", **GREEK}
ESCAPES = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{letter: f"$\\{name}$" for letter, name in SYMBOLS.items()},
    **{letter: f"$_{digit}$" for digit, letter in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    '"': "''",
    "∞": r"$_\infty$",
    "’": "'",
    "–": "--",
    "—": "---",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
}
NEEDS_T1_FONTS = set("«»ÐÞðþ")
LETTER_WIDTHS = {
    letter: ems
    for ems, letters in {
        0.28: ".,:;!'’`|il[]",
        0.34: " -fjI",
        0.4: "rst()",
        0.45: "cez†‡_",
        0.5: "0123456789ago/*–{}$εℓ",
        0.56: "bdhknpquvxyJS",
        0.7: "BEFLPZ",
        0.84: "mw%#∞",
        1.03: "MW—→",
    }.items()
    for letter in letters
}
"""In Computer Modern. No other letter is wider than `OTHER_LETTERS`."""
OTHER_LETTERS, BOLD = 0.79, 1.16


class TypeSize(NamedTuple):
    command: str
    em: float
    """Small type is wider than its size says."""
    line: float
    padding: float


TYPE_SIZES = [
    TypeSize("", 10.0, 12.0, 6),
    TypeSize(r"\small", 9.25, 11.0, 4),
    TypeSize(r"\footnotesize", 8.5, 9.5, 3),
    TypeSize(r"\scriptsize", 8.0, 8.0, 2.5),
]
# The widths above are those of a plain article. In another class TeX has the last word, if graphicx is there.
SHRUNK_TO_FIT = (
    r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\noindent\usebox0\par"
)


def _letter(one: str) -> str:
    known = one.isascii() or ("À" <= one <= "ÿ" and one not in NEEDS_T1_FONTS)
    return ESCAPES.get(one, one if known and one.isprintable() else f"{{[}}U+{ord(one):04X}]")


@cache
def escaped(text: str) -> str:
    return "".join(map(_letter, " ".join(text.split())))


@cache
def _ems(text: str) -> float:
    return sum(4.9 if "U+" in _letter(one) else LETTER_WIDTHS.get(one, OTHER_LETTERS) for one in text)


@cache
def _wrapped(text: str, ems: float) -> list[str]:
    lines, letters = [text], len(text)
    while letters > 1 and max(map(_ems, lines)) > ems:
        letters = min(letters - 1, int(letters * 0.9) + 1)
        lines = textwrap.wrap(text, letters) or [""]
    return lines


def _stacked(heading: str, ems: float) -> list[str]:
    """Broken between words alone, wherever a line would be wider than `ems`."""
    lines: list[str] = []
    for word in re.findall(r"[^ _-]*[ _-]|[^ _-]+", heading):
        if lines and _ems((lines[-1] + word).rstrip()) <= ems:
            lines[-1] += word
        else:
            lines.append(word)
    return [line.rstrip() for line in lines] or [""]


class _Column(NamedTuple):
    heading: list[str]
    cells: list[list[str]]
    """The lines of each, as LaTeX."""
    alignment: str
    width: float


@dataclass
class Tabular:
    header: Sequence[str]
    lines: Sequence[Sequence[str]]
    numeric: Sequence[bool]
    bold: Container[tuple[int, int]]
    """By line and column."""
    keys: int
    """How many of the first columns name a line, and are repeated in every part."""
    notes: Sequence[str]

    def fitted(self, inches: float | None) -> list[str]:
        """In the largest type that needs no more parts than the smallest does."""
        require(inches is None or inches >= 2, f"a table needs a width of at least 2 inches, not {inches}")
        width = ARTICLE_WIDTH if inches is None else inches * POINTS_PER_INCH
        notes = sum(9.5 * (1 + 8.5 * _ems(note) // (0.85 * width)) for note in self.notes)
        options = []
        for size in reversed(TYPE_SIZES):
            parts = list(self._parts(size, width, max(PAGE_HEIGHT - notes, PAGE_HEIGHT / 2)))
            height = notes + sum(RULES_HEIGHT + size.line * (len(part) - 5) for part in parts)
            options.append((height > PAGE_HEIGHT, len(parts), -size.em, size, parts))
            if options[-1][:2] > options[0][:2]:
                break
        is_long, _, _, size, parts = min(options)
        opening = ["% Longer than a page: \\input it outside a float, so that its parts can go on several."] * is_long
        opening.append(rf"\begingroup{size.command}\setlength{{\tabcolsep}}{{{size.padding:g}pt}}")
        body = [line for part in parts for line in (r"\sbox0{%", *part, "}" + SHRUNK_TO_FIT + r"\smallskip")]
        # The notes are part of the table, so that a mark is never pasted without its meaning.
        below = [rf"{{\footnotesize\raggedright\noindent {_breakable(note)}\par}}" for note in self.notes]
        return [*opening, *body, *below, r"\endgroup"]

    def _column(self, place: int, size: TypeSize, width: float) -> _Column:
        most = (0.5 / self.keys if place < self.keys else 0.4) * width / size.em - 1
        texts = [[line[place]] if self.numeric[place] else _wrapped(line[place], most) for line in self.lines]
        bold = [(number, place) in self.bold for number in range(len(texts))]
        ems = max(
            (_ems(each) * BOLD**heavy for cell, heavy in zip(texts, bold, strict=True) for each in cell), default=0
        )
        words = [self.header[place]] if size is TYPE_SIZES[0] else _stacked(self.header[place], ems)
        if len(words) > 3:
            words = _stacked(self.header[place], _ems(self.header[place]) / 2)
        heading = [line for each in words for line in _wrapped(each, most)]
        cells = [
            [_in_bold(each) if heavy else escaped(each) for each in cell]
            for cell, heavy in zip(texts, bold, strict=True)
        ]
        across = size.em * max(ems, *map(_ems, heading)) + 2 * size.padding
        return _Column(list(map(escaped, heading)), cells, "r" if self.numeric[place] else "l", across)

    def _parts(self, size: TypeSize, width: float, height: float) -> Iterator[list[str]]:
        columns = [self._column(place, size, width) for place in range(len(self.header))]
        keys, others = columns[: self.keys], columns[self.keys :]
        room = width - sum(each.width for each in keys) + 2 * size.padding
        for group in _runs(others, [each.width for each in others], room):
            shown = [*keys, *group]
            depth = max(len(each.heading) for each in shown)
            heading = _physical([[""] * (depth - len(each.heading)) + each.heading for each in shown])
            lines = [_physical(cells) for cells in zip(*(each.cells for each in shown), strict=True)]
            for run in _runs(lines, list(map(len, lines)), (height - RULES_HEIGHT) / size.line - depth):
                yield [
                    rf"\begin{{tabular}}{{@{{}}{''.join(each.alignment for each in shown)}@{{}}}}",
                    *(r"\toprule", *heading, r"\midrule", *(each for line in run for each in line), r"\bottomrule"),
                    r"\end{tabular}%",
                ]


def _runs[Item](items: list[Item], sizes: Sequence[float], room: float) -> list[list[Item]]:
    """As few as fit the room, and about equally full."""

    def filled(limit: float) -> list[list[Item]]:
        runs: list[list[Item]] = [[]]
        used = 0.0
        for item, size in zip(items, sizes, strict=True):
            if runs[-1] and used + size > limit:
                runs.append([])
                used = 0.0
            runs[-1].append(item)
            used += size
        return runs

    fullest = filled(room)
    even = filled(min(room, sum(sizes) / len(fullest) + max(sizes, default=0)))
    return even if len(even) == len(fullest) else fullest


def _physical(cells: Sequence[list[str]]) -> list[str]:
    """A line of the table, as many lines of type as its longest cell has."""
    return [
        " & ".join(cell[number] if number < len(cell) else "" for cell in cells) + r" \\"
        for number in range(max(map(len, cells)))
    ]


def _in_bold(entry: str) -> str:
    number, space, spread = entry.partition(" ")
    return rf"\textbf{{{escaped(number)}}}{space}{escaped(spread)}"


def _breakable(note: str) -> str:
    """A long name has no place at which TeX would break it."""
    return " ".join(r"\allowbreak{}".join(map(escaped, _wrapped(word, 12))) for word in note.split())
