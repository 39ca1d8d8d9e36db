"""Why a task failed, kept for `bench status`."""

import traceback
from contextlib import suppress
from pathlib import Path

from bench.errors import UsageError
from bench.store.files import write_json, write_whole
from bench.store.folder import SweepFolder


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, UsageError) else f"{type(error).__name__}: {text}"[:500]


def record_failure(folder: SweepFolder, key: str, error: BaseException, log: Path | None = None) -> str:
    """Returns the cause. Without a log of the launcher's own, the traceback is saved as one."""
    cause = one_line(error)
    # The cause may be a full disk, and it must still reach the user.
    with suppress(UsageError):
        if log is None:
            log = folder.scratch / "logs" / f"{key}.log"
            write_whole(log, "".join(traceback.format_exception(error)).encode(errors="backslashreplace"))
        write_json(folder.failure(key), {"cause": cause, "log": str(log)})
    return cause


def forget_failure(folder: SweepFolder, key: str) -> None:
    folder.failure(key).unlink(missing_ok=True)
