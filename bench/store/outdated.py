"""Which cells rest on code or data that has since changed. A folder learns of a change from its next plan."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from bench.store.cells import OUTSIDE, Cell, Column, Row
from bench.store.plans import StoredPlan

Stamp = tuple[int, list[str]]
"""A version, and the digests of the user's files."""
EVALUATOR = "the evaluator"


def holds_since_version_1(network_source: str | None, distortion: dict[str, Any]) -> bool:
    """Version 2 of the evaluator mended L1 balls and users' own models and distortions. Other cells keep their ids."""
    return network_source == "builtin" and not distortion["source"] and distortion["settings"].get("norm") != "l1"


def _plug_ins(identities: Iterable[dict[str, Any]]) -> Iterator[tuple[str, Stamp]]:
    return ((each["target"], (each["version"], each["source"])) for each in identities)


def _code_of_row(row: Row) -> Iterator[tuple[str, Stamp]]:
    definition = row.definition
    yield from _plug_ins([*definition.get("distortions", []), *definition.get("method", [])])
    if "trainer" in row.training:
        yield "the trainer", (row.training["trainer"], [])
    if definition.get("source"):
        yield row.arch, (0, definition["source"])


def _code_of_column(column: Column) -> Iterator[tuple[str, Stamp]]:
    yield from _plug_ins([column.distortion, *column.protocol.get("attacks", [])])
    yield EVALUATOR, (column.version, [])


def _title(row: Row, column: Column) -> tuple:
    return row.train, row.variant, row.seed or 0, column.dataset, column.data["fingerprint"]


class Latest:
    """The code and the data as the folder last saw them."""

    def __init__(self, plans: Iterable[StoredPlan]) -> None:
        self._code: dict[str, Stamp] = {}
        self._outside: dict[tuple, str] = {}
        self._contents: dict[tuple[str, str], str] = {}
        self._names: dict[str, set[str]] = defaultdict(set)
        """For the contents of a split, the fingerprints that stand for them in ids."""
        self._places: dict[str, str] = {}
        """For the fingerprints of format 1, whose plans have no places."""
        self._reasons: dict[tuple, str] = {}
        for plan in plans:
            self._see(plan)

    def _see(self, plan: StoredPlan) -> None:
        for stamps in (*map(_code_of_row, plan.rows), *map(_code_of_column, plan.columns)):
            for name, stamp in stamps:
                # Our own versions only rise, in whatever order folders were merged.
                self._code[name] = stamp if stamp[1] else max(stamp, self._code.get(name, stamp))
        for _, row, column in plan.cells if any(row.recipe == OUTSIDE for row in plan.rows) else ():
            if plan.rows[row].recipe == OUTSIDE:
                self._outside[_title(plan.rows[row], plan.columns[column])] = plan.rows[row].id
        for each in (entry for settings in plan.settings for entry in settings.get("fingerprints", [])):
            self._contents[each["place"], each["split"]] = each["contents"]
            self._names[each["contents"]].add(each["used"])
            self._places[each["listing"]] = each["place"]

    def change(self, row: Row, column: Column) -> str:
        """What has changed for this cell, if anything."""
        key = id(row), column.place, column.data["fingerprint"], column.dataset
        if key not in self._reasons:
            self._reasons[key] = self.get_row_change(row, column)
        holds = column.version == 1 and holds_since_version_1(row.training.get("model"), column.distortion)
        if (id(column), holds) not in self._reasons:
            code = dict(_code_of_column(column))
            if holds and self._code[EVALUATOR][0] == 2:
                del code[EVALUATOR]
            changed = self._changed_code(code.items()) or self._changed_data(
                column.place, "test", column.data["fingerprint"]
            )
            self._reasons[id(column), holds] = changed
        return self._reasons[key] or self._reasons[id(column), holds]

    def get_row_change(self, row: Row, column: Column) -> str:
        if changed := self._changed_code(_code_of_row(row)):
            return changed
        if row.recipe == OUTSIDE:
            return "another model has taken its name" if self._outside[_title(row, column)] != row.id else ""
        return self._changed_data(column.place, "train", row.training.get("train_data", ""))

    def _changed_code(self, stamps: Iterable[tuple[str, Stamp]]) -> str:
        return next((f"the code of {name} has changed" for name, stamp in stamps if self._code[name] != stamp), "")

    def _changed_data(self, place: str, split: str, fingerprint: str) -> str:
        contents = self._contents.get((place or self._places.get(fingerprint, ""), split))
        is_current = contents is None or fingerprint in (contents, *self._names[contents])
        return (
            "" if is_current else f"the {'training' if split == 'train' else split} images, or their sampling, changed"
        )


def outdated_notes(cells: Iterable[Cell]) -> list[str]:
    reasons = Counter(reason for _, reason in {(cell.id, cell.outdated) for cell in cells if cell.outdated})
    return [
        f"{count} finished {'evaluation is' if count == 1 else 'evaluations are'} outdated and in no table, because "
        f"{reason}. cells.csv has the numbers."
        for reason, count in sorted(reasons.items())
    ]
