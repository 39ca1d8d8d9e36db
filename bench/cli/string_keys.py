"""The keys whose values are strings, so that `title: 1.10` and `account: 0123` are not parsed as numbers."""

import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cache
from typing import get_type_hints

from bench.planning.settings import Settings
from bench.yaml_loader import BOOLEANS, StringPredicate

UNTYPED_STRING_KEYS = re.compile(
    r"rows|columns|method|dataset|model|protocol|launcher|experiment|(\w+\.)?defaults(\..*)?|"
    r"(protocol\.)?distortions\.[^.]+\.(label|ladders)"
)
"""Names that the schema does not declare as strings. For a mapping such as `ladders`, its keys are the names."""
SBATCH_KEY = re.compile(r"launcher\.\w+\.sbatch\..+")
CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]*")


def _find_string_fields(schema: type, prefix: str = "") -> Iterator[str]:
    for name, annotation in get_type_hints(schema).items():
        if isinstance(annotation, type) and is_dataclass(annotation):
            yield from _find_string_fields(annotation, f"{prefix}{name}.")
        elif annotation in (str, str | None, list[str]):
            yield f"{prefix}{name}"


TYPED_STRING_KEYS = frozenset(_find_string_fields(Settings))


def is_string_value(key: str, text: str) -> bool:
    """Whether the unquoted scalar `text` stays a string under the dotted `key`."""
    if SBATCH_KEY.fullmatch(key):  # A boolean adds or removes an option; any other value must reach sbatch unchanged.
        return text not in BOOLEANS and not CANONICAL_INTEGER.fullmatch(text)
    key = re.sub(r"^methods\.[^.]+\.(?=train\.)", "", key)
    return key in TYPED_STRING_KEYS or bool(UNTYPED_STRING_KEYS.fullmatch(key))


@cache
def get_string_predicate(package: str, may_be_global: bool) -> StringPredicate:
    """`is_string_value` for a file whose keys are relative to `package` or, if `may_be_global`, to the root."""
    return lambda key, text: is_string_value(f"{package}.{key}", text) or (may_be_global and is_string_value(key, text))
