"""Matches selectors against a sweep's tables, and describes the choices when several match."""

from collections.abc import Mapping, Sequence
from typing import Any

from bench.errors import unknown
from bench.report.tidy import Measured

TABLE_COLUMNS = ["table", "dataset", "arch", "recipe", "protocol", "variant"]


def get_selector_values(measured: Measured) -> dict[str, str]:
    return {"table": measured.table.name, **measured.table.facets}


def filter_tables(tables: Sequence[Measured], selector: Mapping[str, Any]) -> list[Measured]:
    for key in selector.keys() - {*TABLE_COLUMNS}:
        raise unknown("selector", key, TABLE_COLUMNS)
    return [measured for measured in tables if selector.items() <= get_selector_values(measured).items()]


def filter_nonempty(tables: Sequence[Measured]) -> list[Measured]:
    return [measured for measured in tables if not measured.table.is_empty]


def describe_choices(tables: Sequence[Measured], name_format: str) -> str:
    """Each table's name in `name_format`, followed by the values in which `tables` differ."""
    values = [
        {key: f"{key}={value!r}" for key, value in measured.table.facets.items()} | {"split": measured.describe_split()}
        for measured in tables
    ]
    keys = [key for key in values[0] if len({table_values[key] for table_values in values}) > 1]
    return "; ".join(
        name_format.format(measured.table.name) + f" ({', '.join(table_values[key] for key in keys)})" * bool(keys)
        for measured, table_values in zip(tables, values, strict=True)
    )
