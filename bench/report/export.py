"""Any of the tables as CSV, Markdown or LaTeX (booktabs). A name stays text in all three, whatever it holds."""

import re

import pandas as pd

from bench.report import labels, latex

CORNERS = {"train": "Trained against", "source": "Made on"}


def with_doubts(table: pd.DataFrame) -> pd.DataFrame:
    """With last columns that name each line's doubtful entries, and those of fewer seeds, if the table has any."""
    marks = {name: labels.marked(table, kind) for name, kind in (("in_doubt", "doubtful"), ("fewer_seeds",) * 2)}
    table = labels.bare(table)
    return table.assign(
        **{
            name: [";".join(str(column) for column in table if (row, column) in marked) for row in table.index]
            for name, marked in marks.items()
            if marked
        }
    )


def to_csv(table: pd.DataFrame) -> str:
    """With an apostrophe before any text that a spreadsheet would take for a formula."""
    table = with_doubts(table).assign(**_deviations(table))
    flat = table.reset_index(drop=table.index.names == [None], allow_duplicates=True)
    for place, kind in enumerate(flat.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            column = flat.iloc[:, place]
            if formulas := {each: safe for each in column.unique() if (safe := _not_a_formula(each)) is not each}:
                flat.isetitem(place, column.astype(object).replace(formulas))
        elif pd.api.types.is_float_dtype(kind) and flat.columns[place] not in labels.EXACT:
            flat.isetitem(place, flat.iloc[:, place].round(4))
    return flat.rename(columns=_not_a_formula).to_csv(index=False, lineterminator="\n")


def _deviations(table: pd.DataFrame) -> dict[str, list[float]]:
    """A table for a paper has no seeds.csv beside it, and so carries the spread of its seeds in columns."""
    spread = table.attrs.get("spread", {}) if "best" in table.attrs else {}
    return {
        f"{column} (std)": [spread.get((row, column), float("nan")) for row in table.index]
        for column in (table.columns if spread else ())
    }


def _best(table: pd.DataFrame) -> set[tuple[int, int]]:
    """By their places among the printed lines."""
    return {
        (table.index.get_loc(row), table.columns.get_loc(column) + 1) for row, column in labels.marked(table, "best")
    }


def _bold_notes(table: pd.DataFrame) -> list[str]:
    sound = f", among the entries without {labels.DOUBT}" * bool(labels.marked(table, "doubtful"))
    return [f"Bold is the highest of its column{sound}."] if _best(table) else []


def _not_a_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def printed(table: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """The header and the lines, as a reader sees them."""
    if table.columns.name is None:
        flat = table.reset_index(drop=table.index.names == [None])
        return [str(column) for column in flat.columns], labels.entries(flat)
    header = [CORNERS.get(table.index.name, ""), *labels.titles(table, "attack", table.columns)]
    return header, [[title, *line] for title, line in zip(labels.row_titles(table), labels.entries(table), strict=True)]


def _caption(table: pd.DataFrame) -> list[str]:
    heading = ": ".join(filter(None, (table.attrs.get("title"), table.attrs.get("about"))))
    return [*([f"{heading}."] if heading else []), *_bold_notes(table), *labels.notes(table)]


def _numeric(lines: list[list[str]], width: int) -> list[bool]:
    return [all(re.fullmatch(r"[-–\d.e+†* ±]*", line[place]) for line in lines) for place in range(width)]


def to_markdown(table: pd.DataFrame) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(text.split()))

    header, lines = printed(table)
    rule = "|" + "|".join("---:" if right else ":---" for right in _numeric(lines, len(header))) + "|"
    cells = [list(map(escaped, line)) for line in (header, *lines)]
    for line, place in _best(table):
        cells[line + 1][place] = f"**{cells[line + 1][place]}**"
    first, *rest = (f"| {' | '.join(line)} |" for line in cells)
    return "\n".join([first, rule, *rest, "", *map(escaped, _caption(table))]).rstrip() + "\n"


def to_latex(table: pd.DataFrame, width: float | None = None) -> str:
    """For `\\input` inside your own `table`. It needs `booktabs`, and fits an article or `width` inches."""
    header, lines = printed(table)
    numeric = _numeric(lines, len(header))
    keys = 1 + (table.columns.name is None and header[1:2] in (["attack"], ["rung"]))
    tabular = latex.Tabular(header, lines, numeric, _best(table), keys, _bold_notes(table) + labels.notes(table))
    comment = [f"% {latex.escaped(line)}" for line in _caption(table)[:1]]
    return "\n".join([*comment, *tabular.fitted(width), ""])
