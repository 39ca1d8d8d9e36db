"""One table's part of the page, and what its parts share."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from bench.report.page.attachments import Attachments, Download
from bench.report.page.drawings import Drawing, traced
from bench.report.page.names import Names
from bench.report.plots.style import Plot
from bench.report.ranking import Criterion, ranking
from bench.report.results import Results
from bench.report.tidy import Measured
from bench.store.collapse import COLLAPSED


@dataclass
class Section:
    results: Results
    tables: dict[str, pd.DataFrame]
    plotted: dict[str, pd.DataFrame]
    drawings: dict[str, Drawing] = field(default_factory=dict)
    not_drawn: dict[str, str] = field(default_factory=dict)
    """The reasons."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Those of its tables and figures, by name."""
    _rankings: dict[Criterion, pd.DataFrame] = field(default_factory=dict)

    def add_figure(self, key: str, figure: Plot | str) -> None:
        """The figure itself is not kept, since it holds megabytes once it is drawn."""
        if isinstance(figure, str):
            self.not_drawn[key] = figure
            return
        self.files |= {f"{key}.{ending}": figure.content(ending) for ending in ("png", "pdf")}
        if figure.legends:  # Only figures of curves have one. The page lays out the others itself.
            self.drawings[key] = traced(figure)

    @property
    def measured(self) -> Measured:
        return self.results.measured[0]

    @cached_property
    def names(self) -> Names:
        return Names(self.measured)

    @cached_property
    def flags(self) -> dict[tuple[str, str], list[str]]:
        """By line and attack: those of all its seeds."""
        found: dict[tuple[str, str], list[str]] = {}
        for (model, attack), record in self.measured.records.items():
            if record["flags"]:
                key = self.names.line_of[model], attack
                found[key] = list(dict.fromkeys([*found.get(key, []), *record["flags"]]))
        return found

    @cached_property
    def transfer_broken(self) -> dict[tuple[str, str], list[list[int]]]:
        """By line and attack, for each seed and rung: the images that only another model's example broke."""
        found: dict[tuple[str, str], list[list[int]]] = {}
        for (model, attack), record in self.measured.records.items():
            if any(counts := record.get("transfer_broken", [])):
                found.setdefault((self.names.line_of[model], attack), []).append(counts)
        return found

    @cached_property
    def collapsed(self) -> set[str]:
        return {line for (line, _), flags in self.flags.items() if COLLAPSED in flags}

    def ranking(self, attacks: Iterable[str], rung: int | None = None, union: bool = False) -> pd.DataFrame:
        criterion = Criterion(tuple(attacks), rung, union)
        if criterion not in self._rankings:
            self._rankings[criterion] = ranking(self.measured, self.results._survival, criterion)
        return self._rankings[criterion]

    def downloads(self, key: str, attachments: Attachments) -> list[Download]:
        wanted = (f"{key}.{ending}" for ending in ("csv", "tex", "pdf"))
        return [attachments.download(name, self.files[name]) for name in wanted if name in self.files]
