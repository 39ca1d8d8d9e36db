"""Ids of rows and cells that several merged directories trained to different weights."""

COPY = "~"
"""Separates an id from the prefix of the weights digest that distinguishes the copy."""


def strip_copy_suffix(job_id: str) -> str:
    return job_id.partition(COPY)[0]


def get_copy_suffix(job_id: str) -> str:
    return job_id.removeprefix(strip_copy_suffix(job_id))
