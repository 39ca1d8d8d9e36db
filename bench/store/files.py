"""Files that are written whole or not at all, also on NFS."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from bench.errors import UsageError


class DamagedFile(UsageError):
    def __init__(self, file: Path | str) -> None:
        super().__init__(f"{file} is truncated or damaged")


def write_whole(file: Path, content: bytes, mode: int = 0o666) -> None:
    """`mode` has the permissions of the new file, less the umask."""
    draft = file.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, mode)) as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from error


def write_json(file: Path, content: Any) -> None:
    write_whole(file, json.dumps(content, ensure_ascii=False).encode() + b"\n")


def read_bytes(file: Path | str) -> bytes:
    with open(file, "rb", buffering=0) as stream:  # noqa: PTH123  # A Path takes longer to make than a record to read.
        return stream.read()


def read_json(file: Path | str) -> Any:
    """None if there is no such file."""
    try:
        return json.loads(read_bytes(file))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise DamagedFile(file) from error
