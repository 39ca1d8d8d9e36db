"""A table is a selection of like cells: one sample, protocol and way of training, and one ladder for each attack."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from bench.store.cells import NORMAL, OUTSIDE, Cell, Column, Row
from bench.store.copy_ids import COPY
from bench.store.identity import digest, slug

HASHES = ("fingerprint", "train_data", "attacks", "source", "start", "inputs", "optimiser_inputs")
NORMALIZATION_KEYS = ("mean", "std")


@dataclass(eq=False)
class Table:
    """A cell that no plan asks for is absent from `cells`."""

    name: str
    facets: dict[str, str]
    rows: list[Row]
    columns: list[Column]
    cells: dict[tuple[str, str], Cell]
    """By row name and attack."""

    @cached_property
    def last_plan(self) -> int:
        """Of its trained rows, if it has any, since an outside row joins many tables."""
        return max((bool(cell.row.setting), cell.plans[-1]) for cell in self.cells.values())[1]

    @cached_property
    def is_empty(self) -> bool:
        return not any(cell.record for cell in self.cells.values())

    @cached_property
    def _questions(self) -> set[tuple]:
        cells = [cell for cell in self.cells.values() if cell.row.setting] or self.cells.values()
        return {(cell.row.slot, cell.column.attack, cell.column.protocol["name"]) for cell in cells}

    def repeats(self, other: Table) -> bool:
        """Whether it asks for all of the other's cells again, later and with other settings."""
        return self.last_plan > other.last_plan and self._questions >= other._questions


def foremost(tables: list[Table]) -> Table | None:
    """The one that is meant when none is named: the only one with results, or the one that repeats all the others."""
    tables = [table for table in tables if not table.is_empty] or tables
    return next((table for table in tables if all(table is each or table.repeats(each) for each in tables)), None)


@dataclass
class _Sheet:
    """A table in the making."""

    threats: dict[str, str] = field(default_factory=dict)
    cells: dict[int, Cell] = field(default_factory=dict)

    def admits(self, threats: Mapping[str, str]) -> bool:
        return all(self.threats.get(attack, threat) == threat for attack, threat in threats.items())

    def add(self, other: _Sheet) -> None:
        self.threats |= other.threats
        self.cells |= other.cells

    def kinship(self, other: _Sheet) -> tuple[int, int]:
        rows = [{cell.row.id for cell in each.cells.values()} for each in (self, other)]
        return len(self.threats.keys() & other.threats), len(rows[0] & rows[1])


def tabulated(cells: list[Cell], outdated: bool = False) -> list[Table]:
    groups: dict[tuple, list[Cell]] = defaultdict(list)
    for cell in cells:
        groups[cell.column.measurement, cell.row.setting, _vintage(cell) if outdated else ""].append(cell)
    sheets = {key: _sheets(_still_wanted(group)) for key, group in groups.items()}
    # An outside row joins every table that was measured in the same way.
    for key in [key for key in sheets if not key[1] and not outdated]:
        hosts = [sheet for other, found in sheets.items() if other[1] and other[0] == key[0] for sheet in found]
        fitting = [(guest, [host for host in hosts if host.admits(guest.threats)]) for guest in sheets[key]]
        sheets[key] = []
        for guest, own in fitting:
            if not (own := [host for host in own if host.admits(guest.threats)]):
                sheets[key].append(guest)
            for host in own:
                host.add(guest)
    tables = [_table(list(sheet.cells.values())) for found in sheets.values() for sheet in found]
    _name(tables, "outdated" if outdated else "")
    return tables


def _vintage(cell: Cell) -> str:
    """Keeps apart the outdated cells that answer one question."""
    return digest([cell.column.version, cell.column.protocol, cell.outdated, cell.id.partition(".")[2]])


def _still_wanted(cells: list[Cell]) -> list[Cell]:
    """Without a row or column that got no result, and was then planned with other settings."""
    for question, answer in (
        (lambda cell: cell.row.slot, lambda cell: cell.row.id),
        (lambda cell: cell.column.attack, lambda cell: cell.column.threat),
    ):
        if all(cell.record for cell in cells):
            break
        last: dict[Any, int] = defaultdict(int)
        for cell in cells:
            last[question(cell)] = max(last[question(cell)], cell.plans[-1])
        kept = {answer(cell) for cell in cells if cell.record or cell.plans[-1] == last[question(cell)]}
        cells = [cell for cell in cells if answer(cell) in kept]
    return cells


def _sheets(cells: list[Cell]) -> list[_Sheet]:
    """One, unless an attack has several ladders or settings. Then what each plan asked for stays together."""
    threats = {(cell.column.attack, cell.column.threat) for cell in cells}
    if len(dict(threats)) == len(threats):
        return [_Sheet(dict(threats), {id(cell): cell for cell in cells})]
    asked: dict[int, list[_Sheet]] = defaultdict(list)
    for cell in cells:
        own = {cell.column.attack: cell.column.threat}
        for plan in cell.plans:
            if not (part := next((each for each in asked[plan] if each.admits(own)), None)):
                asked[plan].append(part := _Sheet())
            part.add(_Sheet(own, {id(cell): cell}))
    sheets: list[_Sheet] = []
    for part in (part for plan in sorted(asked) for part in asked[plan]):
        if fitting := [sheet for sheet in reversed(sheets) if sheet.admits(part.threats)]:
            max(fitting, key=part.kinship).add(part)
        else:
            sheets.append(part)
    return sheets


def _table(cells: list[Cell]) -> Table:
    row, column = cells[0].row, cells[0].column
    facets = {
        "dataset": column.dataset,
        "arch": OUTSIDE if row.recipe == OUTSIDE else row.arch,
        "recipe": row.recipe,
        "protocol": column.protocol["name"],
        "variant": column.variant,
    }
    planned = {(cell.row.name, cell.row.id): cell.row for cell in cells}
    shown = dict(zip(planned, _told_apart(list(planned.values())), strict=True))
    cells = [
        cell if (own := shown[cell.row.name, cell.row.id]) is cell.row else cell._replace(row=own) for cell in cells
    ]
    families = [NORMAL, *(row.family for row in shown.values())]
    order = {family: place for place, family in enumerate(dict.fromkeys(families))}
    rows = sorted(shown.values(), key=lambda row: (order[row.family], row.train_eps, row.details, row.seed or 0))
    columns = {cell.column.attack: cell.column for cell in cells}
    return Table(
        "", facets, rows, list(columns.values()), {(cell.row.name, cell.column.attack): cell for cell in cells}
    )


def _told_apart(rows: list[Row]) -> list[Row]:
    """So that a line has only rows that differ in nothing but their seeds, and a name only one row."""
    lines: dict[tuple, list[int]] = defaultdict(list)
    # The row whose id has no copy suffix keeps the plain name, as in `Catalogue.rows`.
    indices = sorted(range(len(rows)), key=lambda index: COPY in rows[index].id)
    for index in indices:
        lines[rows[index].recipe == OUTSIDE, rows[index].line].append(index)
    rows, names = list(rows), set()
    for (is_outside, _), places in lines.items():
        line_rows = [rows[place] for place in places]
        definitions = describe_networks(line_rows) if is_outside else [row.definition for row in line_rows]
        labels = [[]] * len(places) if len(places) == 1 else _differences(definitions)
        taken: Counter[tuple] = Counter()
        for place, label in zip(places, labels, strict=True):
            taken[key := (*label, rows[place].seed or 0)] += 1
            if label := label + [f"copy={taken[key]}"] * (taken[key] > 1):
                rows[place] = replace(rows[place], details=f"({','.join(label)})")
    for place in indices:
        if (row := rows[place]).name in names:
            name = row.name + row.details
            rows[place] = replace(row, name=f"{name}-{row.id[-6:]}" if name in names else name)
        names.add(rows[place].name)
    return rows


def describe_networks(rows: list[Row]) -> list[dict[str, Any]]:
    """Return one description per imported row. Only rows with equal descriptions may be averaged as seeds."""
    configs = [
        {key: value for key, value in row.definition.get("model", {}).items() if key not in NORMALIZATION_KEYS}
        for row in rows
    ]
    # A plan of format 1 has no definitions.
    known = {(row.arch, digest(config)) for row, config in zip(rows, configs, strict=True) if config}
    is_ambiguous = len(dict(known)) < len(known)
    return [
        {"arch": row.arch} | ({"config": digest(config)[:6]} if is_ambiguous else {})
        for row, config in zip(rows, configs, strict=True)
    ]


def _differences(definitions: list[dict[str, Any]], whole_keys: bool = False) -> list[list[str]]:
    """For each, its `key=value` wherever they do not all agree. An empty one is unknown, and has none."""
    if all(each == definitions[0] for each in definitions):
        return [[] for _ in definitions]
    flat = [dict(_leaves(each)) for each in definitions]
    known = [each for each in flat if each]
    keys = [
        key
        for key in dict.fromkeys(k for each in known for k in each)
        if any(e.get(key) != known[0].get(key) for e in known)
    ]
    ends = Counter(key.rpartition(".")[2] for key in keys)

    def shown(key: str, value: Any) -> str:
        end = key.rpartition(".")[2]
        text = digest(value)[:6] if end in HASHES else str(value).replace(" ", "")
        return f"{key if whole_keys or ends[end] > 1 else end}={text}"

    return [[shown(key, each[key]) for key in keys if key in each] for each in flat]


def _leaves(node: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, list) and value and isinstance(value[0], dict) and key not in HASHES:
            value = dict(enumerate(value))
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]


def _name(tables: list[Table], prefix: str) -> None:
    """Where tables agree on every facet, the settings that do differ become their variant."""
    alike: dict[tuple, list[Table]] = defaultdict(list)
    for table in tables:
        alike[tuple(table.facets.values())].append(table)
    for group in (each for each in alike.values() if len(each) > 1):
        contested = _contested(column for table in group for column in table.columns)
        settings = [_settings(table, contested) for table in group]
        for table, telling in zip(group, _differences(settings, whole_keys=True), strict=True):
            table.facets["variant"] = ",".join(filter(None, [table.facets["variant"], *telling]))
    seen: Counter[str] = Counter()
    for table in tables:
        name = slug("_".join(dict.fromkeys(value for value in (prefix, *table.facets.values()) if value)))
        seen[name] += 1
        table.name = name if seen[name] == 1 else f"{name}_{seen[name]}"


def _contested(columns: Iterable[Column]) -> set[str]:
    counts = Counter(attack for attack, _ in {(column.attack, column.threat) for column in columns})
    return {attack for attack, count in counts.items() if count > 1}


def _settings(table: Table, contested: set[str]) -> dict[str, Any]:
    first, training = table.columns[0], next((row.training for row in table.rows if row.training), {})
    attacks = [{**each, "version": 0, "source": 0} for each in first.protocol.get("attacks", []) if each["settings"]]
    measured = {
        "images": first.images,
        "seed": first.seed,
        "split": first.split,
        **first.data,
        **first.protocol,
        "attacks": attacks,
    }
    threats = {
        column.attack: {"ladder": f"[{','.join(f'{eps:g}' for eps in column.ladder)}]", **column.distortion["settings"]}
        for column in table.columns
        if column.attack in contested
    }
    return {"train": training, "eval": measured, "distortions": threats}
