"""Limits on the size of a configuration, in files and on the command line."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

MAX_FILE_BYTES = 2**20
MAX_VALUE_COUNT = 10_000
"""Scalars, lists and mappings, with aliases expanded. Mapping keys are not counted."""
MAX_DEPTH = 32
MAX_STRING_LENGTH = 16_384
MAX_INTEGER_DIGITS = 40
MAX_INCLUDED_FILES = 100
"""Files that one option reads through `defaults`, counted once per inclusion."""
MAX_ARGUMENT_VALUES = 1000
MAX_INTERPOLATIONS_PER_STRING = 32
MAX_INTERPOLATION_COUNT = 1000
MAX_INTERPOLATED_CHARACTERS = 100_000


def iterate_values(value: Any) -> Iterator[Any]:
    """Yields `value` and every value nested in it."""
    yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from iterate_values(child)


def count_values(value: Any) -> int:
    return sum(1 for _ in iterate_values(value))


def find_string_violation(text: str) -> str | None:
    """Describes the limit that `text` exceeds, if any."""
    if len(text) > MAX_STRING_LENGTH:
        return f"has {len(text):,} characters; the limit is {MAX_STRING_LENGTH:,}"
    if text.count("${") > MAX_INTERPOLATIONS_PER_STRING:
        return f"has {text.count('${'):,} interpolations; the limit is {MAX_INTERPOLATIONS_PER_STRING} per string"
    return find_nesting_violation(text) if "${" in text else None


def find_nesting_violation(text: str) -> str | None:
    """Describes the limit that the brackets in `text` exceed, if any."""
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[\[\]{}]", text))
    return f"exceeds the limit of {MAX_DEPTH} levels of nesting" if max(depths, default=0) > MAX_DEPTH else None


def find_integer_violation(text: str) -> str | None:
    """Describes the limit that the integer literal `text` exceeds, if any."""
    digit_count = sum(map(str.isalnum, text))
    if digit_count > MAX_INTEGER_DIGITS:
        return f"is an integer of {digit_count:,} digits; the limit is {MAX_INTEGER_DIGITS}"
    return None
