"""Tables for a paper. Their lines and columns carry the names that they are printed under."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from bench.errors import require
from bench.report import scores
from bench.report.chosen import Measure, Names, Sized, column_of, described, require_distinct, size_texts, with_names
from bench.report.per_image import Outcomes, Survival
from bench.report.tidy import Measured
from bench.store.collapse import COLLAPSED
from bench.store.folder import SweepFolder
from bench.store.outcome_files import read_outcome
from bench.store.transfers import SourceId

Score = tuple[float, bool]
"""A value, and whether it is in doubt."""
GAP: Score = np.nan, False


def survival_under(found: Mapping[str, Survival | None], measure: Measure) -> Survival | None:
    """One model's, with a single rung unless the measure is a mean over a ladder."""
    if not measure:
        first = next(filter(None, found.values()), None)
        return first and Survival(first.clean, first.clean[:, None])
    parts = [(each, rung) for attack, rung in measure if (each := found[attack])]
    if len(parts) < len(measure):
        return None
    survived = [each.survived if rung is None else each.survived[:, [rung]] for each, rung in parts]
    return Survival(parts[0][0].clean, np.logical_and.reduce(survived), any(each.doubtful for each, _ in parts))


def _accuracy(found: Survival | None, images: np.ndarray | slice = slice(None)) -> Score:
    return (100 * found.survived[images].mean(), found.doubtful) if found else GAP


def _line_names(measured: Measured) -> dict[str, str]:
    """By model."""
    titles = measured.titles()["line"]
    require_distinct(titles.values(), "rows")
    return {model: titles[line] for model, line in measured.lines().items()}


def _collapsed(measured: Measured) -> set[str]:
    return {model for (model, _), record in measured.records.items() if COLLAPSED in record["flags"]}


def _as_named(table: pd.DataFrame, rows: str = "model", columns: str = "column") -> pd.DataFrame:
    """So that no name is taken for a distortion's, and replaced by its label."""
    table.index.name, table.columns.name = rows, columns
    table.attrs["titles"] = {"line": {n: n for n in table.index}, "attack": {n: n for n in table.columns}}
    return table


def _over_seeds(measured: Measured, columns: Iterable[str], score: Callable[[str, str], Score]) -> pd.DataFrame:
    """`score` takes a model and a column. An entry that is in doubt is never among the `best`."""
    names, collapsed = _line_names(measured), _collapsed(measured)
    lines = [(model, name, column, *score(model, column)) for model, name in names.items() for column in columns]
    tidy = pd.DataFrame(lines, columns=["model", "line", "attack", "score", "doubtful"])
    table = scores.pivot(tidy.assign(doubtful=tidy["doubtful"] | tidy["model"].isin(collapsed)))
    best = set()
    for column in table if len(table) > 1 else ():
        sound = (
            table[column]
            .dropna()
            .drop([line for line, own in table.attrs["doubtful"] if own == column], errors="ignore")
        )
        best |= {(line, column) for line, value in sound.items() if f"{value:.1f}" == f"{sound.max():.1f}"}
    table.attrs["best"] = best
    return _as_named(table)


def accuracy_table(measured: Measured, outcomes: Outcomes, measures: dict[str, Measure]) -> pd.DataFrame:
    table = _over_seeds(
        measured, measures, lambda model, name: _accuracy(survival_under(outcomes[model], measures[name]))
    )
    if notes := [note for name, each in measures.items() for note in explained(measured, each, name)]:
        table.attrs["notes"].append(" ".join(notes))
    return table


def explained(measured: Measured, measure: Measure, name: str) -> list[str]:
    """What a heading cannot say, whatever the user has called it."""
    if len(measure) > 1:
        parts = ", ".join(described(measured, (each,)) for each in measure)
        return [f"{name}: the images that survive all of {parts}."]
    if measure and measure[0].rung is None:
        sizes = size_texts(measured, column_of(measured, measure[0].attack))
        return [f"{name}: the mean over {len(sizes)} sizes, from {sizes[0]} to {sizes[-1]}."]
    return []


def per_class(
    measured: Measured, folder: SweepFolder, outcomes: Outcomes, measure: Measure, classes: Sequence[str] | None
) -> pd.DataFrame:
    require(measured.records, "no evaluation has finished yet")
    cell = measured.table.cells[next(iter(measured.records))]
    images, labels, *_ = read_outcome(folder.outcomes(cell.id))
    count = cell.column.data["classes"]
    require(
        classes is None or len(classes) == count, f"the data has {count} classes, but {len(classes or [])} are named"
    )
    present, first, counts = np.unique(labels, return_index=True, return_counts=True)
    # An image of a folder has its class's name in its id.
    homes = [PurePosixPath(images[place]).parent.name for place in first]
    unnamed = homes if all(homes) and len(set(homes)) == len(homes) else list(map(str, present))
    names = unnamed if classes is None else [str(classes[label]) for label in present]
    require_distinct(names, "classes")
    members = {name: labels == label for name, label in zip(names, present, strict=True)}
    found = {model: survival_under(each, measure) for model, each in outcomes.items()}
    table = _over_seeds(measured, names, lambda model, name: _accuracy(found[model], members[name]))
    sizes = " to ".join(map(str, sorted({counts.min(), counts.max()})))
    absent = f" The sample has no image of {count - len(present)} of the {count} classes." * (len(present) < count)
    table.attrs["notes"] += [f"Each class has {sizes} images.{absent}"]
    table.attrs["notes"] += explained(measured, measure, described(measured, measure))
    return _as_named(table, columns="class")


@dataclass(frozen=True)
class Bracket:
    """A size that is known only to lie between two rungs."""

    above: float
    at_most: float
    text: str

    def __repr__(self) -> str:
        return self.text


def breaking_sizes(measured: Measured, outcomes: Outcomes, attacks: Names) -> pd.DataFrame:
    """The seeds of a line are pooled."""
    names, columns = _line_names(measured), [(column_of(measured, each), name) for each, name in with_names(attacks)]
    require_distinct(headings := [name or column.title for column, name in columns], "columns")
    table = pd.DataFrame(np.nan, list(dict.fromkeys(names.values())), headings, dtype=object)
    marks: dict[str, set] = {"doubtful": set(), "fewer_seeds": set()}
    for line in table.index:
        models = [model for model, name in names.items() if name == line]
        for (column, _), heading in zip(columns, headings, strict=True):
            if not (found := [each for model in models if (each := outcomes[model][column.attack])]):
                continue
            robust = np.concatenate([np.column_stack([each.clean, each.survived]) for each in found])
            held = int((np.logical_and.accumulate(robust, axis=1).mean(0) > 0.5).sum())
            table.at[line, heading] = _bracket(held, measured.ladder(column), size_texts(measured, column))
            marks["doubtful"] |= {(line, heading) for each in found if each.doubtful}
            marks["fewer_seeds"] |= {(line, heading)} if len(found) < len(models) else set()
    note = (
        "Only the ladder's sizes were tried, so the median is given as (a, b]: more than half of the images survive a, "
        "and at least half are broken at b. An image that is misclassified as it is breaks at 0."
    )
    table.attrs = {**marks, "notes": [note]}
    return _as_named(table)


def _bracket(held: int, ladder: list[float], texts: list[str]) -> Bracket:
    """`held` counts the sizes that most images survive, and 0 is the first of them."""
    if held == 0:
        return Bracket(0.0, 0.0, "0")
    if held > len(ladder):
        return Bracket(ladder[-1], np.inf, f"> {texts[-1]}")
    low, high = ["0", *texts][held - 1 : held + 1]
    number, slash, unit = high.partition("/")
    is_shared = slash and (low == "0" or low.endswith(slash + unit))
    text = f"({low.partition('/')[0]}, {number}]/{unit}" if is_shared else f"({low}, {high}]"
    return Bracket([0.0, *ladder][held - 1], ladder[held - 1], text)


WHITE_BOX = "All attacks"


def transfer_matrix(measured: Measured, outcomes: Outcomes, sized: Sized) -> pd.DataFrame:
    """Sources × targets, with a line for each model, since what passes between seeds is part of the answer."""
    attack, rung = sized
    lines, rows = _line_names(measured), {row.name: row for row in measured.table.rows}
    several = len(set(lines.values())) < len(lines)
    names = {model: name + f", seed {rows[model].seed or 0}" * several for model, name in lines.items()}
    source_ids = {model: record and SourceId.from_row(rows[model], record) for model, record in measured.models.items()}
    tried = {target: measured.transfers.get((target, attack), []) for target in names}
    sources = [m for m in names if any(each.source_id == source_ids[m] for own in tried.values() for each in own)]
    require(sources, f"no examples of {attack} were tried on these rows; run `bench transfer columns={attack} out=DIR`")
    targets, images = [model for model in names if tried[model]], column_of(measured, attack).images

    def accuracy(source: str, target: str) -> float:
        own = [each.survived for each in tried[target] if each.source_id == source_ids[source]]
        return min((100 * np.mean(each if rung is None else each[rung]) / images for each in own), default=np.nan)

    overall = [_accuracy(survival_under(outcomes[target], (sized,))) for target in targets]
    require_distinct(index := [*(names[source] for source in sources), WHITE_BOX], "rows")
    values = [[accuracy(source, target) for target in targets] for source in sources]
    table = pd.DataFrame([*values, [value for value, _ in overall]], index, [names[target] for target in targets])
    steps = " or ".join(map(str, sorted({each.steps for own in tried.values() for each in own})))
    table.attrs = {
        "doubtful": {(WHITE_BOX, name) for name, (_, doubtful) in zip(table.columns, overall, strict=True) if doubtful},
        "notes": [
            f"The accuracy of each column's model on examples that {steps} steps of an untargeted attack made on each "
            f"line's model. {WHITE_BOX} is the column's accuracy in the other tables.",
            *explained(measured, (sized,), described(measured, (sized,))),
        ],
    }
    return _as_named(table, "source", "target")
