"""Plain tables for a terminal. They never wrap or cut a number, and ten thousand cells print at once."""

import os
import sys
from collections.abc import Sequence

COLOURS = {"done": 32, "running": 36, "queued": 34, "failed": 31, "cancelled": 33, "blocked": 33}


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def print_table(header: Sequence[str], lines: Sequence[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are aligned to the left, and the others to the right."""
    table = [[printable(cell) for cell in line] for line in (header, *lines)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    colour = sys.stdout.isatty() and "NO_COLOR" not in os.environ
    for number, line in enumerate(table):
        cells = []
        for place, (cell, width) in enumerate(zip(line, widths, strict=True)):
            text = cell.ljust(width) if place < left else cell.rjust(width)
            code = COLOURS.get(cell) if number else 1
            cells.append(f"\x1b[{code}m{text}\x1b[0m" if colour and code else text)
        print("  ".join(cells).rstrip())
