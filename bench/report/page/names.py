"""What the page calls a table's rows, attacks and sizes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from bench.report.tidy import Measured
from bench.shipped import option_files, read_yaml
from bench.store.cells import Column, Row, white_of, whites_of
from bench.units import GREY_LEVELS


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(words: Iterable[str], most: int | None = None) -> str:
    words = list(words)
    if most and len(words) > most + 1:
        words = [*words[:most], f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def number(size: float) -> str:
    """In full, if that is short."""
    return exact if len(exact := f"{size:g}") <= 8 or size >= 1 else f"{size:.3g}"


class Names:
    def __init__(self, measured: Measured) -> None:
        self._measured = measured
        titles, self.line_of = measured.titles(), measured.lines()
        self.attacks = titles["attack"]
        self.columns = {column.attack: column for column in measured.table.columns}
        self.seeds: dict[str, list[Row]] = defaultdict(list)
        """By line, in the grid's order."""
        for row in measured.table.rows:
            self.seeds[self.line_of[row.name]].append(row)
        self.lines = {line: self._with_units(titles["line"][line], rows[0]) for line, rows in self.seeds.items()}
        self.models = {
            row.name: self.lines[line] + f", seed {row.seed or 0}" * (len(rows) > 1)
            for line, rows in self.seeds.items()
            for row in rows
        }
        self.in_figures = {titles["line"][line]: title for line, title in self.lines.items()}
        """The page's title for each that a figure prints."""
        self.sample = f"{counted(measured.table.columns[0].images, 'image')} of the {measured.describe_split()}"

    def _with_units(self, title: str, row: Row) -> str:
        sizes = "+".join(map(self._size, self._measured.train_eps(row), whites_of(row)))
        return re.sub(r"ε=\S+", f"ε={sizes}", title, count=1) if sizes else title

    def _size(self, eps: float, white: int | None) -> str:
        return number(eps) + f"/{GREY_LEVELS}" * (white == self._measured.pixel_range == GREY_LEVELS)

    def in_grey_levels(self, attack: str) -> bool:
        return white_of(self.columns[attack]) == self._measured.pixel_range == GREY_LEVELS

    def sizes(self, attack: str) -> list[str]:
        column = self.columns[attack]
        return [self._size(eps, white_of(column)) for eps in self._measured.ladder(column)]

    def size(self, attack: str, rung: int | None) -> str:
        """One size, or the range of the ladder."""
        sizes = self.sizes(attack)
        if rung or len(sizes) == 1:
            return sizes[(rung or 1) - 1]
        return f"{sizes[0]} to {sizes[-1]}"

    def with_rung(self, rung: int | None) -> list[str]:
        return [attack for attack, column in self.columns.items() if len(column.ladder) >= (rung or 1)]

    @property
    def in_union(self) -> list[str]:
        """The attacks whose ladders have the commonest length, since a union goes rung by rung."""
        lengths = {attack: len(column.ladder) for attack, column in self.columns.items()}
        ((usual, _),) = Counter(lengths.values()).most_common(1)
        return [attack for attack, length in lengths.items() if length == usual]

    def in_words(self, note: str) -> str:
        """A note of a table or a figure, which was written for someone at the command line."""
        note = re.sub(r"Set train_rungs=\S+", "Train at several sizes", note)
        methods = {row.method: row.method_title for row in self._measured.table.rows}
        note = re.sub(r"(?<=trained by )\S+(?= alone)", lambda found: methods.get(found[0], found[0]), note)
        note = note.replace("`bench transfer`", "an example from another model")
        if note.startswith(("Learnt nothing", "Images that survived")):
            titles = "|".join(map(re.escape, sorted(self.in_figures, key=len, reverse=True)))
            return re.sub(rf"(?<= )({titles})(?=[,.](?!\d)| \(| under)", lambda found: self.in_figures[found[0]], note)
        attacks = "|".join(map(re.escape, self.attacks))
        return re.sub(rf"(?<= )({attacks})(?=[,. ])", lambda found: self.attacks[found[0]], note)


def meaning_of_size(column: Column) -> str:
    """From the comment that opens a shipped distortion's YAML, less the scale, which the page gives itself."""
    file = option_files("distortion").get(column.attack)
    if not file or read_yaml(file).get("_target_") != column.distortion["target"]:
        return ""
    found = re.match(r"# (ε is .*?)(, with pixel values|, whose values|\.\s)", file.read_text("utf-8"))
    return f"{found[1]}." if found else ""
