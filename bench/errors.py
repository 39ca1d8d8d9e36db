"""The error for anything that the user can put right."""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

LIBRARY_FOLDERS = {"site-packages", "dist-packages", "torch"}


class UsageError(ValueError):
    """Bad input. The message is one line that names the cause and the fix; commands print it with no traceback."""


def nearest(name: str, choices: Iterable[str]) -> str:
    return next(iter(get_close_matches(name, list(choices), n=1, cutoff=0)), "")


def unknown(kind: str, name: str, choices: Iterable[str]) -> UsageError:
    valid = sorted(choices)
    return UsageError(f"unknown {kind} '{name}'; did you mean '{nearest(name, valid)}'? Choices: {', '.join(valid)}")


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def located(error: BaseException) -> str:
    """The error in one line, with the innermost place in the user's own code, or else in ours."""
    frames = traceback.extract_tb(error.__traceback__)
    package = Path(__file__).parent
    ours = [frame for frame in frames if package in Path(frame.filename).parents]
    users = [frame for frame in frames if frame not in ours and not LIBRARY_FOLDERS & set(Path(frame.filename).parts)]
    place = (users or [frame for frame in ours if "devices" not in Path(frame.filename).parts] or frames)[-1]
    return f"{type(error).__name__}: {first_line(error)} (in {place.name}, {Path(place.filename).name}:{place.lineno})"
