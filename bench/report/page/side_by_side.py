"""Protocols that attacked the same models on the same images."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from bench.report import labels, scores
from bench.report.page import setting, sheets
from bench.report.page.attack_budget import describe_attacks, describe_total_steps
from bench.report.page.names import listed
from bench.report.page.section import Section
from bench.report.page.sheets import Entry, Head, Line, Sheet
from bench.store.identity import digest

CELL = ["row", "attack", "sizes", "threat"]


class View(NamedTuple):
    rung: int | None
    table: pd.DataFrame
    sheet: Sheet
    means: dict[str, float]
    """By protocol, lowest first, over the lines that all of them have."""
    shared: int


def comparisons(sections: list[Section]) -> Iterator[dict[str, Any]]:
    samples: dict[str, list[Section]] = defaultdict(list)
    for section in sections:
        first = section.measured.table.columns[0]
        samples[digest([first.dataset, first.data, first.images, first.seed])].append(section)
    for group in samples.values():
        if len({each.measured.table.facets["protocol"] for each in group}) < 2:
            continue
        by_rung = _paired(_tidy(group)).groupby("rung")
        if views := [_view(tidy, int(rung) or None) for rung, tidy in by_rung]:
            by_protocol: dict[str, list[Section]] = defaultdict(list)
            for section in group:
                by_protocol[setting.protocol_title(section.measured.table.facets["protocol"])].append(section)
            protocols = {
                title: f"{describe_attacks(tables)}. {describe_total_steps(tables)}".strip()
                for title, tables in by_protocol.items()
            }
            yield {
                "data": setting.describe_data(group[0].measured),
                "images": group[0].measured.table.columns[0].images,
                "protocols": {
                    title: words for title, words in protocols.items() if any(title in view.table for view in views)
                },
                "views": views,
                "unlike": _unlike(group),
            }


def _unlike(group: list[Section]) -> str:
    """The attacks whose ladders or settings differ between the tables."""
    threats = defaultdict(set)
    for column in (column for each in group for column in each.measured.table.columns):
        threats[column.title].add(column.threat)
    return listed(title for title, found in threats.items() if len(found) > 1)


def _threats(section: Section) -> pd.DataFrame:
    """By attack and rung, where rung 0 is the whole ladder. One size is the same threat on any ladder."""
    names = section.names
    return pd.DataFrame(
        [
            (
                attack,
                rung,
                column.title,
                names.size(attack, rung),
                digest([column.distortion, sizes]),
                len(column.ladder),
            )
            for attack, column in names.columns.items()
            for rung, sizes in enumerate([column.ladder, *column.ladder])
            if rung or len(column.ladder) > 1
        ],
        columns=["attack", "rung", "title", "sizes", "threat", "length"],
    )


def _tidy(group: list[Section]) -> pd.DataFrame:
    """A line per model, threat and protocol. A size has the rung that the longest ladder gives it."""
    # Rows of several networks or recipes have the same titles, and must not be taken for each other's seeds.
    settings = {row.setting: each.measured for each in group for row in each.measured.table.rows if row.setting}
    suffixes = {key: f" ({number})" for number, key in enumerate(settings, 1) if len(settings) > 1}
    if len(set(titles := setting.table_titles(list(settings.values())))) == len(settings) > 1:
        suffixes = {key: f" ({title})" for key, title in zip(settings, titles, strict=True)}
    parts = []
    row_titles: dict[str, str] = {}
    for section in group:
        names, rows = section.names, {row.name: row for row in section.measured.table.rows}
        for name, row in rows.items():
            row_titles.setdefault(row.id, names.lines[names.line_of[name]] + suffixes.get(row.setting, ""))
        cells = labels.bare(section.results.cells)
        at_sizes = cells.assign(score=cells["accuracy"], doubtful=scores.in_doubt(cells))
        found = pd.concat([labels.bare(section.plotted["scores"]).assign(rung=0), at_sizes]).dropna(subset="score")
        found = found[["model", "attack", "rung", "score", "doubtful"]].merge(_threats(section))
        ids = found["model"].map({name: row.id for name, row in rows.items()})
        protocol = setting.protocol_title(section.measured.table.facets["protocol"])
        parts.append(found.assign(model=ids, row=ids.map(row_titles), attack=found["title"], protocol=protocol))
    tidy = pd.concat(parts, ignore_index=True).drop_duplicates(["model", "threat", "attack", "protocol"])
    longest_first = tidy.sort_values("length", ascending=False, kind="stable")
    return tidy.assign(rung=longest_first.groupby("threat")["rung"].transform("first"))


def _paired(tidy: pd.DataFrame) -> pd.DataFrame:
    """Only the seeds that all of a cell's protocols attacked, so that no difference comes from the models."""
    in_cell = tidy.groupby(CELL)["protocol"].transform("nunique")
    in_model = tidy.groupby([*CELL, "model"])["protocol"].transform("nunique")
    return tidy[(in_cell > 1) & (in_model == in_cell)]


def _view(tidy: pd.DataFrame, rung: int | None) -> View:
    cells = pd.MultiIndex.from_frame(tidy[CELL].drop_duplicates())
    groups = tidy.groupby([*CELL, "protocol"])
    table, doubts = (
        each.unstack().reindex(index=cells, columns=tidy["protocol"].unique())
        for each in (groups["score"].mean(), groups["doubtful"].any())
    )
    top, is_lowest = sheets.top_of(table), table.round(9).eq(table.min(axis=1).round(9), axis=0)
    lines = []
    for (row, attack, sizes, _), entries, lowest, doubtful in zip(
        cells, sheets.numbers(table, top), is_lowest.to_numpy(), doubts.eq(True).to_numpy(), strict=True
    ):
        for entry, low, doubt in zip(entries, lowest, doubtful, strict=True):
            entry.kinds, entry.marks = entry.kinds + " best" * bool(low), labels.DOUBT * bool(doubt)
        lines.append(Line(row, [Entry(attack, f" {sizes}", kinds="words"), *entries]))
    heads = [Head("Attack", marks={"class": "words"}), *map(Head, table.columns)]
    shared = table.dropna()
    means = shared.mean().sort_values().to_dict() if len(shared) else {}
    flagged = [";".join(doubts.columns[each]) for each in doubts.eq(True).to_numpy()]
    exported = table.droplevel("threat").rename_axis(columns=None)
    exported = exported.assign(flagged=flagged) if any(flagged) else exported
    return View(rung, exported, Sheet("Row", heads, lines, scale=(0, top)), means, len(shared))
