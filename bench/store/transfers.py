"""What one row's adversarial examples did to another row. Each such try is a fact beside the cell that it bears on."""

import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.store.catalogue import Catalogue
from bench.store.cells import OUTSIDE, Row
from bench.store.copy_ids import strip_copy_suffix
from bench.store.files import write_json
from bench.store.folder import SweepFolder
from bench.store.identity import digest, slug
from bench.store.records import Record, content_digest

TRANSFER_STRONGER = "transfer_stronger"


class SourceId(NamedTuple):
    """Identifies a source. Models may share weights, and retraining gives one model id new weights."""

    model_id: str
    """Without the suffix that a merge adds, so that it is the same in every sweep directory."""
    weights_digest: str

    @classmethod
    def from_row(cls, row: Row, record: Record) -> "SourceId":
        """`record` is that of the row's model, or of one of its cells."""
        return cls(strip_copy_suffix(row.id), record["weights_digest"])


@dataclass(frozen=True)
class Transfer:
    source: str
    """The name of the row that the examples were made on."""
    source_weights: str
    steps: int
    """Of the attack that made them."""
    survived: list[int]
    """Per rung, the target's images that are correct clean and on the examples up to that rung."""
    breaks: list[list[int]]
    """For each image that fell earlier than in the cell: its place in the sample, and that rung. Both count from 0."""
    flags: list[str]
    source_model: str = ""
    """`SourceId.model_id`. Legacy files lack it; `TransferReader` infers it from `source` and `source_weights`."""

    @property
    def source_id(self) -> SourceId:
        return SourceId(self.source_model, self.source_weights)

    def save(self, file: Path) -> None:
        write_json(file, asdict(self) | {"seal": _seal(asdict(self))})


def _seal(content: dict[str, Any]) -> str:
    return content_digest(json.dumps(content, sort_keys=True).encode())


def transfers_home(folder: SweepFolder, cell_id: str, record: Record) -> Path:
    """By the weights, and not by what a merge or a new training adds to the cell's id."""
    return folder.transfers / f"{re.sub(r'(-[0-9a-f]{16})[~.].*', r'\1', cell_id)}-{slug(record['weights_digest'])}"


def transfer_file(
    folder: SweepFolder, cell_id: str, record: Record, source_weights: str, steps: int, source_model: str = ""
) -> Path:
    """Each result of the target cell has its own file. An empty `source_model` gives the legacy path."""
    result = record.get("outcomes_digest", record["survived"])
    key = [source_weights, steps, result, *([source_model] if source_model else [])]
    return transfers_home(folder, cell_id, record) / f"{digest(key)}.json"


def store_transfer(folder: SweepFolder, cell_id: str, record: Record, transfer: Transfer) -> None:
    """Also deletes a damaged legacy file for the same source weights and steps, which nothing would overwrite."""
    key = folder, cell_id, record, transfer.source_weights, transfer.steps
    transfer.save(transfer_file(*key, transfer.source_model))
    if read_transfer(folder, legacy_file := transfer_file(*key)) is None:
        legacy_file.unlink(missing_ok=True)


def read_transfer(folder: SweepFolder, file: Path) -> Transfer | None:
    content = folder.read(file)
    if isinstance(content, dict) and content.pop("seal", None) == _seal(content):
        return Transfer(**content)
    if content is not None:
        folder.report_damage(file)
    return None


class TransferReader:
    """Reads the transfers onto a target cell, each with its `source_model` unless that is ambiguous."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._legacy_models: dict[tuple[str, str], str] = {}

    def read_transfers(self, cell_id: str, record: Record) -> list[Transfer]:
        return self._read_files(transfers_home(self._catalogue.folder, cell_id, record), "*.json")

    def has_transfer(self, cell_id: str, record: Record, source: SourceId, steps: int) -> bool:
        key = self._catalogue.folder, cell_id, record, source.weights_digest, steps
        return any(
            transfer.source_id == source
            for file in (transfer_file(*key, source.model_id), transfer_file(*key))
            # A merge appends a suffix to the second of two different files with one name.
            for transfer in self._read_files(file.parent, f"{file.stem}*.json")
        )

    def _read_files(self, directory: Path, pattern: str) -> list[Transfer]:
        transfers = [read_transfer(self._catalogue.folder, file) for file in sorted(directory.glob(pattern))]
        return [self._add_source_model(transfer) for transfer in transfers if transfer]

    def _add_source_model(self, transfer: Transfer) -> Transfer:
        if transfer.source_model:
            return transfer
        if (key := (transfer.source, transfer.source_weights)) not in self._legacy_models:
            self._legacy_models[key] = self._infer_model_id(*key)
        return replace(transfer, source_model=self._legacy_models[key])

    def _infer_model_id(self, row_name: str, weights_digest: str) -> str:
        """The id of the only model that matches `row_name` and `weights_digest`, or else an empty string."""
        catalogue = self._catalogue
        # Plans also list removed rows. Tables rename rows whose names collide, and those names change over time.
        rows = [row for plan in catalogue.plans for row in plan.rows]
        rows += [row for table in catalogue.tables for row in table.rows]
        model_ids = set()
        for row in [row for row in rows if row.name == row_name] or rows:
            record = catalogue.model(row.id)
            # A removed imported model has no record, and may have had these weights.
            if record["weights_digest"] == weights_digest if record else row.recipe == OUTSIDE:
                model_ids.add(strip_copy_suffix(row.id))
        return model_ids.pop() if len(model_ids) == 1 else ""


def without_breaks(survived: np.ndarray, transfers: list[Transfer]) -> np.ndarray:
    """Images × rungs. A break counts at its rung and above."""
    survived = survived.copy(order="F")
    for place, rung in (each for transfer in transfers for each in transfer.breaks):
        survived[place, rung:] = False
    return survived
