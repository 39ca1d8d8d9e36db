"""What travels inside the page and is unpacked only when it is wanted: downloads, long tables and each cell's data."""

import base64
import gzip
from typing import NamedTuple

import pandas as pd

from bench.report import export

FORMAT_TITLES = {"csv": "CSV", "tex": "LaTeX", "pdf": "PDF", "yaml": "YAML"}


class Download(NamedTuple):
    title: str
    file_name: str
    attachment: int


class Attachments:
    def __init__(self) -> None:
        self._places: dict[bytes, int] = {}

    def add(self, content: bytes | str) -> int:
        """Its place in `packed`."""
        return self._places.setdefault(content.encode() if isinstance(content, str) else content, len(self._places))

    def download(self, file_name: str, content: bytes | str) -> Download:
        return Download(FORMAT_TITLES[file_name.rpartition(".")[2]], file_name, self.add(content))

    def table(self, stem: str, table: pd.DataFrame) -> list[Download]:
        return [
            self.download(f"{stem}.csv", export.to_csv(table)),
            self.download(f"{stem}.tex", export.to_latex(table)),
        ]

    def packed(self) -> list[str]:
        # Without a date, the same folder gives the same page.
        return [base64.b64encode(gzip.compress(content, 4, mtime=0)).decode() for content in self._places]
