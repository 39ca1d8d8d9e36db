"""The grid, in a view for the ladder mean, for each rung and for each attack."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench.report import labels
from bench.report.page import sheets
from bench.report.page.answer import Verdict
from bench.report.page.section import Section
from bench.report.page.sheets import Head, Line, Sheet
from bench.report.tidy import CLEAN
from bench.store.cells import NORMAL, OUTSIDE, Row
from bench.store.collapse import COLLAPSED
from bench.store.identity import slug

MEAN, UNION = "mean of attacks", "union of attacks"
TRANSFER = "‡"
MARKS = ("doubtful", "fewer_seeds")


class _Column(NamedTuple):
    key: str
    head: Head
    source: pd.DataFrame
    name: str
    """Its column in the source."""
    attack: str = ""
    rung: int | None = None


class View(NamedTuple):
    stem: str
    rung: int | None
    attack: str
    """If it shows one attack at every size."""
    table: pd.DataFrame
    sheet: Sheet
    verdicts: dict[str, Verdict]


def views(section: Section) -> Iterator[View]:
    names = section.names
    rungs = range(1, max(len(column.ladder) for column in names.columns.values()) + 1)
    for rung in (None, *rungs) if len(rungs) > 1 else (1,):
        yield _of_all_attacks(section, rung)
    for attack in names.attacks if len(rungs) > 1 else ():
        yield _of_one_attack(section, attack)


def filters(section: Section) -> dict[str, dict[str, Any]]:
    """For each way to narrow the rows that would make a difference: its title and its choices."""
    rows = [seeds[0] for seeds in section.names.seeds.values()]
    trained = [row for row in rows if row.train_rung]
    found = {
        "train": ("Trained against", [_kind(row) for row in rows]),
        "size": ("Training size", [f"Rung {rung}" for rung in sorted({row.train_rung for row in trained})]),
        "method": ("Method", [row.method_title for row in trained]),
    }
    return {
        key: {"title": title, "choices": list(dict.fromkeys(choices))}
        for key, (title, choices) in found.items()
        if 1 < len(set(choices)) < len(rows)
    }


def _kind(row: Row) -> str:
    return "Imported" if row.recipe == OUTSIDE else "Nothing (normal)" if row.train == NORMAL else row.title


def _of_all_attacks(section: Section, rung: int | None) -> View:
    names = section.names
    attacks = names.with_rung(rung)
    columns = [_attacked(section, attack, rung, names.attacks[attack], names.size(attack, rung)) for attack in attacks]
    verdicts = {"mean": Verdict.of(section, section.ranking(attacks, rung))}
    summaries = []
    if len(attacks) > 1:
        summaries.append(_summary(section, MEAN, Head("Mean", f"of {len(attacks)}"), section.ranking(attacks, rung)))
    if len(united := names.in_union) > 1 and set(united) <= set(attacks):
        ranking = section.ranking(united, rung, union=True)
        summaries.append(_summary(section, UNION, Head("Union", f"of {len(united)}"), ranking))
        verdicts["union"] = Verdict.of(section, ranking)
    title = f"Accuracy at rung {rung} (%)" if rung else "Mean accuracy over the ladder (%)"
    stem = f"accuracy_rung{rung}" if rung else "accuracy_ladder_mean"
    return View(stem, rung, "", *_laid_out(section, title, [*summaries, *columns]), verdicts)


def _of_one_attack(section: Section, attack: str) -> View:
    title = section.names.attacks[attack]
    columns = [
        _attacked(section, attack, rung, size, title) for rung, size in enumerate(section.names.sizes(attack), 1)
    ]
    columns.append(_attacked(section, attack, None, "Ladder mean", title))
    verdicts = {"mean": Verdict.of(section, section.ranking([attack]))}
    laid_out = _laid_out(section, f"Accuracy under {title} (%)", columns)
    return View(f"accuracy_{slug(attack)}", None, attack, *laid_out, verdicts)


def _attacked(section: Section, attack: str, rung: int | None, title: str, below: str) -> _Column:
    key = f"{attack}-{section.measured.ladder(section.names.columns[attack])[rung - 1]:g}" if rung else attack
    marks = {"data-attack": list(section.names.attacks).index(attack), "data-rung": rung}
    source = section.tables[f"grid_rung{rung}" if rung else "grid"]
    return _Column(key, Head(title, below, marks), source, attack, attack, rung)


def _summary(section: Section, key: str, head: Head, ranking: pd.DataFrame) -> _Column:
    table = ranking[["accuracy"]]
    table.attrs = {
        "doubtful": {(line, "accuracy") for line in ranking.index[ranking["in_doubt"]]},
        "fewer_seeds": {
            (line, "accuracy") for line, seeds in ranking["seeds"].items() if seeds < len(section.names.seeds[line])
        },
        "spread": {(line, "accuracy"): spread for line, spread in ranking["std"].dropna().items()},
    }
    return _Column(key, head._replace(marks={"class": "summary"}), table, "accuracy")


def _joined(section: Section, title: str, columns: list[_Column]) -> pd.DataFrame:
    """With the marks and spreads of its sources."""
    table = pd.DataFrame(
        {each.key: labels.bare(each.source)[each.name] for each in columns},
        pd.Index(section.names.lines, name="train"),
    ).rename_axis(columns="attack")
    grid = section.tables["grid"].attrs
    attrs: dict[str, Any] = {key: grid[key] for key in ("about", "notes", "seeds") if key in grid}
    attrs |= {"title": title, "spread": {}, **{kind: set() for kind in MARKS}}
    for key, _, source, name, *_ in columns:
        attrs["spread"] |= {
            (line, key): each for (line, own), each in source.attrs.get("spread", {}).items() if own == name
        }
        for kind in MARKS:
            attrs[kind] |= {(line, key) for line, own in source.attrs.get(kind, ()) if own == name}
    headings = {each.key: f"{each.head.title} {each.head.below}" if each.rung else each.head.title for each in columns}
    table.attrs = attrs | {"titles": {"line": section.names.lines, "attack": headings}}
    return table


def _lost_to_transfer(section: Section, line: str, column: _Column) -> bool:
    counts = section.transfer_broken.get((line, column.attack), [])
    return any(each[column.rung - 1] if column.rung else any(each) for each in counts)


def _laid_out(section: Section, title: str, columns: list[_Column]) -> tuple[pd.DataFrame, Sheet]:
    names = section.names
    columns = [_Column(CLEAN, Head("Clean"), section.tables["grid_with_clean"], CLEAN), *columns]
    table = _joined(section, title, columns)
    plain = labels.bare(table)
    learnt = plain[~plain.index.isin(section.collapsed)].round(9)
    top = sheets.top_of(learnt.iloc[:, 1:])
    doubtful = table.attrs["doubtful"]
    sound = learnt.mask(
        np.array([[(line, key) in doubtful for key in learnt] for line in learnt.index], bool).reshape(learnt.shape)
    )
    is_best = (sound.eq(sound.max()) & (sound > 0) & (learnt.count() > 1)).reindex(plain.index, fill_value=False)
    lines = []
    for place, (line, entries, wins) in enumerate(
        zip(plain.index, sheets.numbers(table, top), is_best.to_numpy(), strict=True)
    ):
        collapsed, row = line in section.collapsed, names.seeds[line][0]
        for column, entry, won in zip(columns, entries, wins, strict=True):
            entry.kinds += " best" * bool(won) + " summary" * (column.key in (MEAN, UNION))
            entry.shade = None if collapsed or column.key == CLEAN else entry.shade
            entry.marks += TRANSFER * _lost_to_transfer(section, line, column)
            entry.flag = next(iter(section.flags.get((line, column.attack), [COLLAPSED] * collapsed)), "")
        marks = {
            "class": COLLAPSED if collapsed else None,
            "data-line": place,
            "data-train": _kind(row),
            "data-size": f"Rung {row.train_rung}" if row.train_rung else None,
            "data-method": row.method_title if row.train_rung else None,
        }
        lines.append(Line(names.lines[line], entries, marks, COLLAPSED * collapsed))
    notes = sheets.notes(table, names)
    if any(TRANSFER in entry.marks for line in lines for entry in line.entries):
        notes.append(f"{TRANSFER} counts as broken some images that only an example from another model broke.")
    return table, Sheet("Trained against", [each.head for each in columns], lines, notes, (0, top))
