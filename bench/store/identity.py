"""A job's id is a hash of what defines its result."""

import hashlib
import json
import re
import unicodedata
from typing import Any

MAX_NAME_BYTES = 120


def digest(definition: Any) -> str:
    return hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()[:16]


def slug(text: str) -> str:
    """Text made safe for a file name."""
    return re.sub(r"[^A-Za-z0-9_.+-]+", "-", text).strip("-.")[:120] or "table"


def make_directory_name(title: str) -> str:
    """A readable directory name for a `title` in any script. It equals `slug(title)` for an ASCII title.

    A digest of the title is appended if the name omits any non-ASCII character or is truncated.
    """
    title = unicodedata.normalize("NFC", title)
    if title.isascii():
        return slug(title)
    visible_text = "".join(
        character if unicodedata.category(character).startswith(("L", "M", "N", "So")) or character.isascii() else " "
        for character in title
    )
    full_name = re.sub(r"[^A-Za-z0-9_.+\-\x80-\U0010ffff]+", "-", visible_text).strip("-.")
    name = full_name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    if visible_text == title and name == full_name:
        return name
    return f"{name or 'table'}-{digest(title)}"
