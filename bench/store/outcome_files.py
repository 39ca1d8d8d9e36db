"""Per-image outcomes as Parquet: a line per image, and the rest of the outcome in the file's metadata."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.store.files import DamagedFile, write_whole
from bench.store.folder import SweepFolder
from bench.store.outcome import Outcome
from bench.store.records import Record, content_digest, seal_of


class StoredOutcome(NamedTuple):
    images: list[str]
    labels: np.ndarray
    outcome: Outcome
    run: dict[str, Any]


def _summary(outcome: Outcome) -> dict[str, Any]:
    return {name: value for name, value in vars(outcome).items() if not isinstance(value, np.ndarray)}


def write_outcome(
    file: Path, images: Sequence[str], labels: np.ndarray, outcome: Outcome, run: dict[str, Any]
) -> bytes:
    """Returns the file's content."""
    rungs = {f"fell_at_{rung}": steps for rung, steps in enumerate(outcome.broken_at.T.astype(np.int32), 1)}
    table = pa.table(
        {"image": images, "label": labels.astype(np.int32), "clean": outcome.clean, **rungs},
        metadata={"outcome": json.dumps(_summary(outcome)), "run": json.dumps(run)},
    )
    stream = pa.BufferOutputStream()
    pq.write_table(table, stream, compression="zstd", write_statistics=False, use_dictionary=False)
    content = stream.getvalue().to_pybytes()
    write_whole(file, content)
    return content


def store_evaluation(
    folder: SweepFolder, eval_id: str, definition: Record, model: Record, result: StoredOutcome
) -> None:
    """The record repeats the counts, so that the grid loads without opening any outcomes."""
    images, labels, outcome, run = result
    folder.make_way(eval_id, model)
    content = write_outcome(folder.outcomes(eval_id), images, labels, outcome, {})
    record = {
        "definition": definition,
        "weights_digest": model["weights_digest"],
        "outcomes_bytes": len(content),
        "outcomes_digest": content_digest(content),
        "images": len(images),
        "clean": int(outcome.clean.sum()),
        "survived": outcome.survived.sum(0).tolist(),
        "curve": outcome.curve(),
        **_summary(outcome),
        "run": run,
    }
    folder.finish(folder.evaluation(eval_id), record | {"seal": seal_of(record)})


def checked_outcome(folder: SweepFolder, eval_id: str, record: Record) -> StoredOutcome | None:
    """None, with the damage reported, unless the images' outcomes add up to the record's counts."""
    try:
        found = read_outcome(folder.outcomes(eval_id), with_images=False)
    except DamagedFile:
        folder.report_damage(folder.outcomes(eval_id))
        return None
    outcome = found.outcome
    counted = len(outcome.clean), outcome.clean.sum(), outcome.survived.sum(0).tolist(), outcome.flags
    if counted == (record["images"], record["clean"], record["survived"], record["flags"]):
        return found
    folder.report_damage(folder.evaluation(eval_id) / "record.json")
    return None


def is_finished(folder: SweepFolder, eval_id: str, model: Record | None) -> bool:
    """A record of format 1 has no seal, so it is held against its outcomes."""
    record = folder.eval_record(eval_id, model)
    return record is not None and ("seal" in record or checked_outcome(folder, eval_id, record) is not None)


def read_outcome(file: Path, *, with_images: bool = True) -> StoredOutcome:
    try:
        source = pq.ParquetFile(pa.BufferReader(file.read_bytes()))
        names = source.schema_arrow.names
        table = source.read(names if with_images else names[1:], use_threads=False)
        summary, run = (json.loads(source.schema_arrow.metadata[key]) for key in (b"outcome", b"run"))
    except FileNotFoundError:
        raise
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise DamagedFile(file) from error
    broken_at = np.column_stack([table[name].to_numpy() for name in names if name.startswith("fell_at_")])
    outcome = Outcome(table["clean"].to_numpy(), broken_at, **summary)
    images = table["image"].to_pylist() if with_images else []
    return StoredOutcome(images, table["label"].to_numpy(), outcome, run)
