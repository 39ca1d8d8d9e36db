"""What a finished job's record must be like. One that is not counts as damaged."""

import hashlib
import json
from typing import Any

Record = dict[str, Any]
SEALED = ("images", "clean", "survived", "flags", "random_survived", "passes", "weights_digest", "outcomes_digest")
PARQUET = b"PAR1"


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def seal_of(record: Record) -> str:
    return content_digest(json.dumps([record[key] for key in SEALED]).encode())


def is_model_record(record: Any) -> bool:
    kinds = {"definition": dict, "weights_digest": str, "weights_bytes": int}
    return isinstance(record, dict) and all(type(record.get(key)) is kind for key, kind in kinds.items())


def is_eval_record(record: Any) -> bool:
    """Format 1 has no seal, but its counts must at least agree with each other."""
    try:
        images, survived = record["images"], record["survived"]
        is_whole = {
            "definition",
            "run",
            "escalated_by",
            "random_images",
            "outcomes_bytes",
            *SEALED[:-1],
        } <= record.keys()
        if not is_whole or list(record["curve"].values())[-1] != survived:
            return False
        if "seal" in record:
            return record["seal"] == seal_of(record)
        counts = [record["clean"], *survived]
        in_range = all(type(each) is int and 0 <= each <= images for each in counts)
        return in_range and record["definition"].get("images", images) == images and type(record["flags"]) is list
    except (KeyError, IndexError, TypeError, AttributeError):
        return False


def are_outcomes_of(record: Record, content: bytes) -> bool:
    if "outcomes_digest" in record:
        return content_digest(content) == record["outcomes_digest"]
    return len(content) == record["outcomes_bytes"] and content[:4] == content[-4:] == PARQUET
