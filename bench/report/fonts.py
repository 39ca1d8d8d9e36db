"""Quicker type in the report's figures, of whose time it is the most."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fontTools import subset

LAYOUT_TABLES = ["GDEF", "GPOS", "GSUB", "kern"]


@contextmanager
def quick_fonts() -> Iterator[None]:
    """Drops the layout tables. A PDF places each glyph itself, and cutting them down is most of a small one's time.

    Matplotlib has no setting for this, so the options that it builds are changed while the block runs.
    """
    usual = subset.Options

    def options(**given: Any) -> Any:
        found = usual(**given)
        found.drop_tables = [*found.drop_tables, *LAYOUT_TABLES]
        return found

    subset.Options = options
    try:
        yield
    finally:
        subset.Options = usual
