"""Scores that mean something only when a table was measured as a published one was."""

from typing import Any

import pandas as pd

from bench.errors import require
from bench.preferences import with_preferences
from bench.report import published, scores
from bench.resolution import is_small
from bench.shipped import option_files, read_yaml
from bench.store.cells import Column
from bench.store.tables import Table

UA_SUITE = ("ua_jpeg", "ua_elastic", "wood", "glitch", "kaleidoscope", "pixel", "ua_snow", "ua_gabor")
UA_LEVELS = {1: "low", 2: "medium", 3: "high"}


def _is_shipped(column: Column, ladders: str, preferred: dict[str, Any]) -> bool:
    """Whether the column is the shipped distortion of its name, with its own settings and its ladder for that data."""
    file = option_files("distortion").get(column.attack)
    entry = read_yaml(file) if file else {}
    if column.attack in preferred:
        entry = with_preferences({column.attack: entry}, {column.attack: preferred[column.attack]})[column.attack]
    settings = {key: value for key, value in column.distortion["settings"].items() if key != "allow_tiny"}
    return (
        column.distortion["target"] == entry.get("_target_")
        and settings.items() <= entry.items()
        and column.ladder == entry["ladders"].get(ladders)
    )


def published_ata(table: Table) -> pd.DataFrame:
    first = table.columns[0]
    require(first.benchmark, f"the published ATA is for the whole of cifar10 or imagenet100, not for {first.dataset}")
    require(
        first.protocol["name"] == "kang2019",  # A changed one has its changes in its name.
        "the published ATA can be compared only with protocol=kang2019, unchanged",
    )
    best = published.ata(first.benchmark)
    preferred = read_yaml(option_files("protocol")[first.protocol["name"]])["distortions"]
    matching = [column.attack for column in table.columns if _is_shipped(column, first.benchmark, preferred)]
    best = best[best["attack"].isin(matching)]
    require(len(best), "none of this table's ladders is a published one")
    return best


def ua2(table: Table, cells: pd.DataFrame) -> pd.DataFrame:
    """Kaufmann et al. 2023. The medium level is their headline."""
    ladders = "cifar10" if is_small(table.columns[0].data["shape"]) else "imagenet100"
    present = {column.attack for column in table.columns if _is_shipped(column, ladders, {})}
    absent = [name for name in UA_SUITE if name not in present]
    require(
        not absent, f"UA2 needs all eight ImageNet-UA columns at their published sizes; missing: {', '.join(absent)}"
    )
    suite = cells[cells["attack"].isin(UA_SUITE)]
    # Each level becomes a ladder of eight, so that one missing distortion makes the score a gap.
    return scores.grid(suite.assign(attack=suite["rung"].map(UA_LEVELS), rungs=len(UA_SUITE))).rename_axis(
        columns="level"
    )
