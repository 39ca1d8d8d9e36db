"""A claim is a file that says "I am doing this", so that no job runs twice. It lapses when its holder is gone."""

import fcntl
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bench.store.folder import SweepFolder

RENEW_SECONDS = 10
EXPIRY_SECONDS = 90
"""Longer than NFS caches a file's times."""


def claim_file(folder: SweepFolder, key: str) -> Path:
    return folder.scratch / "claims" / key


def _holder() -> dict[str, str | None]:
    job, restart = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_RESTART_COUNT")
    return {"host": socket.gethostname(), "slurm_job": job, "restart": restart}


def is_held(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            if time.time() - os.fstat(stream.fileno()).st_mtime > EXPIRY_SECONDS:
                return False
            holder, me = json.loads(stream.read()), _holder()
            if holder["slurm_job"] == me["slurm_job"] and holder["restart"] != me["restart"]:
                return False  # This very job, before it was requeued.
            if holder["host"] != me["host"]:
                return True
            # On one host the kernel's lock tells at once whether the holder still lives.
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return False
    except FileNotFoundError:
        return False
    except (OSError, ValueError):
        return True


def held_jobs(folder: SweepFolder) -> set[str]:
    """The ids of the jobs that are at work."""
    return {file.name.partition("@")[0] for file in claim_file(folder, "").glob("*") if is_held(file)}


@contextmanager
def claim(folder: SweepFolder, key: str, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Waits for the claim, calling `waiting` meanwhile, and renews it until the block ends."""
    file = claim_file(folder, key)
    file.parent.mkdir(parents=True, exist_ok=True)
    announced = False
    while (stream := _take(file)) is None:
        waiting()
        if not announced:
            print(f"waiting for another process, which holds {file}", file=sys.stderr)
            announced = True
        time.sleep(0.2)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(OSError):
                os.utime(file)

    with stream:
        try:
            with suppress(OSError):  # Some cluster file systems have no locks; there a claim only expires.
                fcntl.flock(stream, fcntl.LOCK_EX)
            stream.write(json.dumps(_holder()).encode())
            threading.Thread(target=renew, daemon=True).start()
            yield
        finally:
            released.set()
            file.unlink(missing_ok=True)


def _take(file: Path) -> BinaryIO | None:
    with suppress(FileNotFoundError):
        found = file.stat()
        if is_held(file):
            return None
        # Not if another waiter has replaced the lapsed claim with its own in the meantime.
        if found.st_mtime_ns == file.stat().st_mtime_ns:
            file.unlink()
    try:
        return file.open("xb", buffering=0)
    except FileExistsError:
        return None
