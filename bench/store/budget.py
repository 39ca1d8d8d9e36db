"""The step budget of a finished cell, computed from its record without PyTorch."""

from bench.store.records import Record

TRAINING_FACTOR = 10
"""A worst-case attack's `min_steps` is at least this multiple of the steps of the model's training attack."""


def compute_min_steps(protocol_min_steps: int, record: Record) -> int:
    """The `min_steps` that a worst-case attack had in the evaluation that `record` describes."""
    return max(protocol_min_steps, TRAINING_FACTOR * record["definition"].get("training_steps", 0))
