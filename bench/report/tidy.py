"""The store's records as tidy tables."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bench.report.intervals import binomial
from bench.report.per_image import Outcomes
from bench.store.budget import compute_min_steps
from bench.store.catalogue import Catalogue
from bench.store.cells import OUTSIDE, PGD, Column, Row, white_of, whites_of
from bench.store.collapse import COLLAPSED, is_at_chance, with_collapse
from bench.store.folder import SweepFolder
from bench.store.outcome import marks_up_to
from bench.store.outcome_files import checked_outcome
from bench.store.records import Record
from bench.store.tables import Table
from bench.store.transfers import Transfer, TransferReader, without_breaks
from bench.units import GREY_LEVELS, in_range

CLEAN = "clean"
MISSING, OUTDATED = "missing", "outdated"
CELL_COLUMNS = [
    *("model", "dataset", "arch", "recipe", "train", "train_eps", "seed", "attack", "rung", "eps", "protocol", "n"),
    *("accuracy", "ci_low", "ci_high", "flags", "rungs", "passes", "train_rung", "epochs", "line", "table"),
    *("method", "model_id", "cell_id", "outdated", "transfer_broken"),
]


@dataclass
class Measured:
    """A table with the records of its finished jobs."""

    table: Table
    models: dict[str, Record | None]
    """By row name."""
    records: dict[tuple[str, str], Record]
    """By row name and attack. What transfer broke is taken off `survived`, and counted in `transfer_broken`."""
    pixel_range: int = GREY_LEVELS
    transfers: dict[tuple[str, str], list[Transfer]] = field(default_factory=dict)
    """By the target's name and the attack."""
    names: dict[str, str] = field(default_factory=dict)
    """By row name, the titles that the user chose."""

    @classmethod
    def read(cls, catalogue: Catalogue, table: Table, pixel_range: int = GREY_LEVELS) -> "Measured":
        models = {row.name: catalogue.model(row.id) for row in table.rows}
        records = {key: cell.record for key, cell in table.cells.items() if cell.record}
        collapsed, seen = {name for (name, _), record in records.items() if COLLAPSED in record["flags"]}, set()
        for key in (key for key in list(records) if key[0] not in seen):  # One whole cell of each row.
            cell = table.cells[key]
            if not (found := checked_outcome(catalogue.folder, cell.id, records[key])):
                del records[key]
                continue
            seen.add(key[0])
            if is_at_chance(found.labels, found.outcome.clean, cell.column.data["classes"]):
                collapsed.add(key[0])
        flagged = {
            key: each | {"flags": with_collapse(each["flags"])} for key, each in records.items() if key[0] in collapsed
        }
        measured = cls(table, models, records | flagged, pixel_range)
        if catalogue.folder.transfers.exists():
            reader = TransferReader(catalogue)
            for key in records:
                measured._count_transfers(catalogue.folder, reader, key)
        return measured

    def _count_transfers(self, folder: SweepFolder, reader: TransferReader, key: tuple[str, str]) -> None:
        cell, record = self.table.cells[key], self.records[key]
        self.transfers[key] = transfers = reader.read_transfers(cell.id, record)
        if not any(each.breaks for each in transfers):
            return
        if not (found := cell.record and checked_outcome(folder, cell.id, cell.record)):
            del self.records[key]
            return
        survived = without_breaks(found.outcome.survived, transfers).sum(0)
        self.records[key] = record | {
            "survived": survived.tolist(),
            "transfer_broken": (record["survived"] - survived).tolist(),
            "flags": sorted({*record["flags"], *(flag for each in transfers for flag in each.flags)}),
        }

    def only(self, rows: list[Row]) -> "Measured":
        keys = [(row.name, column.attack) for row in rows for column in self.table.columns]
        records = {key: self.records[key] for key in keys if key in self.records}
        models = {row.name: self.models[row.name] for row in rows}
        return replace(self, table=replace(self.table, rows=rows), models=models, records=records)

    def describe_split(self) -> str:
        """The evaluated split. Legacy plans of an image directory do not record its name."""
        name = next((column.split for column in self.table.columns if column.split), "val or test")
        return f"{name} split"

    def ladder(self, column: Column) -> list[float]:
        """As it is shown."""
        return [in_range(eps, white_of(column), self.pixel_range) for eps in column.ladder]

    def train_eps(self, row: Row) -> list[float]:
        return [in_range(*each, self.pixel_range) for each in zip(row.train_eps, whites_of(row), strict=True)]

    def lines(self) -> dict[str, str]:
        """Each row's line in the grid. The size is left out where every distortion has just one."""
        trained = [row for row in self.table.rows if row.recipe != OUTSIDE]
        short = len({(row.family, *row.train_eps) for row in trained}) == len({row.family for row in trained})
        lines = {row.name: row.family + row.details if short else row.line for row in trained}
        taken = set(lines.values())
        return {
            row.name: lines.get(row.name) or row.line + " (outside)" * (row.line in taken) for row in self.table.rows
        }

    def titles(self) -> dict[str, dict[str, str]]:
        """What figures print for lines, training distortions and attacks."""
        lines, rows = self.lines(), self.table.rows
        digits, several = 3 if self.pixel_range == 1 else 6, any(row.method != PGD for row in rows)

        def title(row: Row) -> str:
            size = "+".join(f"{eps:.{digits}g}" for eps in self.train_eps(row))
            if row.method == PGD and not (several and size):
                return " ".join(filter(None, [row.title, size and f"ε={size}", row.details]))
            method = row.method_title if size else row.method_title.removeprefix("PGD + ")
            return " ".join(filter(None, [f"{method}: {row.title}", size and f"ε={size}", row.details]))

        return {
            "line": {lines[row.name]: self.names.get(row.name) or title(row) for row in rows},
            "train": {row.train: row.title for row in rows},
            "method": {row.method: row.method_title for row in rows},
            "attack": {each.attack: each.title for each in self.table.columns},
        }

    def finished(self) -> Iterator[tuple[dict[str, Any], Column, Record]]:
        lines = self.lines()
        for key, record in self.records.items():
            row, column = self.table.cells[key].row, self.table.cells[key].column
            yield (
                self._about(row, lines) | {"attack": column.attack, "flags": ";".join(record["flags"])},
                column,
                record,
            )

    def _about(self, row: Row, lines: dict[str, str]) -> dict[str, Any]:
        size = np.nan if row.recipe == OUTSIDE else next(iter(self.train_eps(row)), 0.0)
        return {
            "model": row.name,
            "line": lines[row.name],
            "train": row.train,
            "method": row.train if row.recipe == OUTSIDE else row.method,
            "train_eps": size,
            "table": self.table.name,
        }

    def cells(self) -> Iterator[dict[str, Any]]:
        """A line per model, attack and rung, also for those that are missing, so that no gap goes unseen."""
        lines, columns = self.lines(), self.table.columns
        for row in self.table.rows:
            about = self._about(row, lines) | {
                **{key: getattr(row, key) for key in ("dataset", "arch", "recipe", "seed", "train_rung", "epochs")},
                "protocol": self.table.facets["protocol"],
                "n": columns[0].images,
                "model_id": row.id,
            }
            records = [self.records.get((row.name, column.attack)) for column in columns]
            clean = next((record["clean"] for record in records if record), np.nan)
            collapsed = any(record and COLLAPSED in record["flags"] for record in records)
            flags = COLLAPSED if collapsed else "" if any(records) else MISSING
            cells = [self.table.cells.get((row.name, column.attack)) for column in columns]
            about |= {"outdated": next((cell.outdated for cell in cells if cell), ""), "cell_id": ""}
            about["transfer_broken"] = 0
            yield about | {"attack": CLEAN, "rung": 0, "eps": 0.0, "rungs": 1, "correct": clean, "flags": flags}
            for column, record, cell in zip(columns, records, cells, strict=True):
                result = {"attack": column.attack, "rungs": len(column.ladder), "flags": MISSING}
                result["cell_id"] = cell.id if cell else ""
                if record:
                    result |= {"flags": ";".join(record["flags"]), "passes": record["passes"] / record["images"]}
                for rung, eps in enumerate(self.ladder(column), 1):
                    counts = {"correct": record["survived"][rung - 1] if record else np.nan}
                    if record and "transfer_broken" in record:
                        counts["transfer_broken"] = record["transfer_broken"][rung - 1]
                    yield about | result | {"rung": rung, "eps": eps} | counts

    def steps(self, outcomes: Outcomes) -> Iterator[dict[str, Any]]:
        """Up to the first mark that is not before `last_step`, the last that the attack is known to have taken."""
        for about, column, record in self.finished():
            if not (found := outcomes[about["model"]][column.attack]):
                continue
            *_, at_the_end = record["curve"].values()
            # The search gives up on an image at any time after its `min_steps`; the others run to their end.
            protocol = column.protocol
            is_search = protocol["method"] == "search"
            promised = compute_min_steps(protocol["min_steps"], record) if is_search else protocol["steps"]
            last = max(1, found.last_break, promised if any(at_the_end) else 0)
            for steps in marks_up_to(last):
                robust = record["curve"].get(str(steps), at_the_end)
                for rung, (eps, count) in enumerate(zip(self.ladder(column), robust, strict=True), 1):
                    yield about | {
                        "rung": rung,
                        "eps": eps,
                        "steps": steps,
                        "last_step": last,
                        "accuracy": 100 * count / record["images"],
                    }

    def random(self, outcomes: Outcomes) -> Iterator[dict[str, Any]]:
        """The worst case is taken on the same few images as the random points."""
        for about, column, record in self.finished():
            if (sample := record["random_images"]) and (found := outcomes[about["model"]][column.attack]):
                counts = zip(
                    self.ladder(column), record["random_survived"], found.survived[:sample].sum(0), strict=True
                )
                for rung, (eps, random, worst) in enumerate(counts, 1):
                    result = {"n": sample, "random": 100 * random / sample, "worst_case": 100 * worst / sample}
                    yield about | {"rung": rung, "eps": eps, **result}

    def history(self) -> Iterator[dict[str, Any]]:
        lines = self.lines()
        for row in self.table.rows:
            model = self.models[row.name] or {}
            images = model.get("definition", {}).get("training", {}).get("monitor_images", np.nan)
            for epoch in model.get("history", []):
                values = {key: np.nan if value is None else value for key, value in epoch.items()}
                yield self._about(row, lines) | values | {"images": images}


def cell_frame(tables: list[Measured]) -> pd.DataFrame:
    cells = pd.DataFrame([line for table in tables for line in table.cells()], columns=[*CELL_COLUMNS, "correct"])
    correct, images = cells.pop("correct").to_numpy(float), cells["n"].to_numpy(float)
    cells["accuracy"] = 100 * correct / images
    cells["ci_low"], cells["ci_high"] = binomial(correct, images)
    if (outdated := cells["outdated"] != "").any():
        cells.loc[outdated, "flags"] = (cells.loc[outdated, "flags"] + f";{OUTDATED}").str.lstrip(";")
        cells = cells[~outdated | cells["accuracy"].notna()].reset_index(drop=True)
    return cells.astype({"seed": "Int64", "epochs": "Int64"})
