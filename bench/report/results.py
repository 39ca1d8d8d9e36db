"""`bench.load`: a sweep folder as pandas tables. It needs neither PyTorch nor the weights."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.errors import UsageError, require, unknown
from bench.report import chosen, correlations, paper, per_image, references, scores, selection, table_notes
from bench.report.comparison import compared
from bench.report.per_image import Survival
from bench.report.tidy import CLEAN, Measured, cell_frame
from bench.store.catalogue import Catalogue
from bench.store.cells import named_row, white_of
from bench.store.folder import SweepFolder
from bench.store.outcome_files import checked_outcome, read_outcome
from bench.store.tables import foremost
from bench.store.transfers import without_breaks
from bench.units import GREY_LEVELS, checked_range


def load(
    path: Path | str, study: str | None = None, *, outdated: bool = False, pixel_range: int = GREY_LEVELS
) -> "Results":
    """`study="calibration"` opens the models that `bench calibrate` trained in a folder that also has a sweep.

    `outdated=True` opens the tables of the cells whose code or data has since changed, instead of the current ones.
    `pixel_range=1` gives sizes for pixels from 0 to 1, so that L∞ 8 is 0.0314.
    """
    return opened(Catalogue(SweepFolder.existing(path), study), pixel_range, outdated)


def opened(catalogue: Catalogue, pixel_range: int = GREY_LEVELS, outdated: bool = False) -> "Results":
    checked_range(pixel_range)
    tables = catalogue.tables
    # A try that came to nothing, and was then repeated with other settings, holds no number.
    tables = [table for table in tables if not (table.is_empty and any(each.repeats(table) for each in tables))]
    current, past = (
        [Measured.read(catalogue, table, pixel_range) for table in each] for each in (tables, catalogue.outdated_tables)
    )
    require(past or not outdated, f"{catalogue.folder.path} has no outdated cell")
    return Results(catalogue, past) if outdated else Results(catalogue, current, outdated=past)


class Results:
    """Where a folder holds several tables, every score needs a selector: see `tables`, and `select`."""

    def __init__(
        self,
        catalogue: Catalogue,
        measured: list[Measured],
        whole: "Results | None" = None,
        outdated: Sequence[Measured] = (),
        candidates: Sequence[Measured] = (),
    ) -> None:
        self.folder, self.catalogue, self.measured, self.outdated = catalogue.folder, catalogue, measured, outdated
        self._whole = whole
        """The table that these rows were taken from, if they are not all of it."""
        self._candidates = candidates or measured
        """All tables that matched the selector. `select` may have chosen one of them by default."""
        self._selected: dict[tuple[str, ...], Results] = {}

    def __repr__(self) -> str:
        return f"<Results {self.folder.path.name}: {', '.join(each.table.name for each in self.measured)}>"

    @cached_property
    def cells(self) -> pd.DataFrame:
        """A line per model, attack and rung. An unfinished cell has a NaN accuracy and the flag `missing`.

        Every finished cell is here. `outdated` says what has changed since it was measured, if anything.
        """
        return self._titled(cell_frame([*self.measured, *self.outdated]))

    @property
    def tables(self) -> pd.DataFrame:
        return pd.DataFrame(map(selection.get_selector_values, self.measured), columns=selection.TABLE_COLUMNS)

    @property
    def has_one_rung(self) -> bool:
        """Whether every attack was measured at a single size."""
        return all(len(column.ladder) == 1 for each in self.measured for column in each.table.columns)

    def select(self, **selector: Any) -> "Results":
        """The one table with these values of `table`, `dataset`, `arch`, `recipe`, `protocol` or `variant`.

        Of several that fit, a table is meant if it alone has results, or asked for all the others' cells again.
        The methods for a paper do not accept the second default: they raise until one table with results matches.
        """
        require(self.measured, f"{self.folder.path} holds no cell yet")
        fitting = selection.filter_tables(self.measured, selector)
        if (table := foremost([each.table for each in fitting])) is None:
            tables = self.tables
            telling = [key for key in tables.columns[1:] if tables[key].nunique() > 1]
            keys = ["table"] if not telling or tables.duplicated(telling).any() else telling
            choices = "; ".join(", ".join(f"{key}={line[key]!r}" for key in keys) for _, line in tables.iterrows())
            raise UsageError(f"{len(fitting)} of the folder's {len(tables)} tables fit; choose one with: {choices}")
        if len(self.measured) == 1 and not self.outdated:
            return self
        one = Results(self.catalogue, [each for each in fitting if each.table is table], candidates=fitting)
        return self._selected.setdefault(tuple(each.table.name for each in fitting), one)

    def _select_unambiguous(self, selector: Mapping[str, Any]) -> "Results":
        """As `select`, but raises if `selector` matches several tables with results."""
        matches = selection.filter_nonempty(selection.filter_tables(self._candidates, selector))
        if len(matches) > 1:
            choices = selection.describe_choices(matches, "table={!r}")
            raise UsageError(f"{len(matches)} tables with results fit; choose one with: {choices}")
        return self.select(**selector)

    def trained_at(self, rung: int, **selector: Any) -> "Results":
        """Normal training, outside rows, and each distortion at one training rung. The ATA stays that of all rows."""
        one = self.select(**selector)
        (measured,) = one.measured
        rungs = sorted({row.train_rung for row in measured.table.rows} - {0})
        require(rung in rungs, f"no row was trained at rung {rung!r}; the table has the rungs {rungs}")
        rows = [row for row in measured.table.rows if row.train_rung in (0, rung)]
        return Results(self.catalogue, [measured.only(rows)], one._whole or one, candidates=one._candidates)

    def with_rows(self, rows: chosen.Names | None, **selector: Any) -> "Results":
        """These lines alone, in this order. With a mapping, every table and figure shows them under its names."""
        one = self._select_unambiguous(selector)
        if rows is None:
            return one
        (measured,) = one.measured
        named = [(row, name) for each, name in chosen.with_names(rows) for row in chosen.seeds_of(measured, str(each))]
        require(named, "rows is empty; name at least one")
        chosen.require_distinct((row.name for row, _ in named), "rows")
        names = measured.names | {row.name: name for row, name in named if name}
        narrowed = replace(measured.only([row for row, _ in named]), names=names)
        return Results(self.catalogue, [narrowed], one._whole or one)

    def paper_table(
        self, columns: chosen.Names | None = None, rows: chosen.Names | None = None, **selector: Any
    ) -> pd.DataFrame:
        """Clean accuracy, then columns such as `linf@8/255`, `linf@8+l2@160` or `union`, as means over the seeds."""
        one = self.with_rows(rows, **selector)
        (measured,) = one.measured
        table = paper.accuracy_table(measured, one._survival, chosen.named_measures(measured, columns))
        return one._for_a_paper(table, "Accuracy (%)")

    def per_class(
        self,
        column: Any = CLEAN,
        rows: chosen.Names | None = None,
        classes: Sequence[str] | None = None,
        **selector: Any,
    ) -> pd.DataFrame:
        """Lines × classes, under one column of `paper_table`. `classes` names them, in the order of their labels."""
        one = self.with_rows(rows, **selector)
        (measured,) = one.measured
        measure = chosen.measure_of(measured, column)
        table = paper.per_class(measured, self.folder, one._survival, measure, classes)
        return one._for_a_paper(table, f"Accuracy per class, {chosen.described(measured, measure)} (%)")

    def breaking_size(
        self, attacks: chosen.Names | None = None, rows: chosen.Names | None = None, **selector: Any
    ) -> pd.DataFrame:
        """Lines × attacks: the median size at which an image breaks, `above` one rung and `at_most` the next."""
        one = self.with_rows(rows, **selector)
        (measured,) = one.measured
        names = attacks or [each.attack for each in measured.table.columns]
        return one._for_a_paper(paper.breaking_sizes(measured, one._survival, names), "Median breaking size")

    def transfer_matrix(self, column: Any, rows: chosen.Names | None = None, **selector: Any) -> pd.DataFrame:
        """Sources × targets: what `bench transfer` found under one attack, at one size or over its ladder."""
        one = self.with_rows(rows, **selector)
        (measured,) = one.measured
        measure = chosen.measure_of(measured, column)
        require(len(measure) == 1, f"a transfer matrix is of one attack, such as linf@8, and not of {column}")
        table = paper.transfer_matrix(measured, one._survival, measure[0])
        return one._for_a_paper(table, f"Accuracy under transfer, {chosen.described(measured, measure)} (%)")

    def grid(self, rung: scores.Rung = None, *, clean: bool = False, **selector: Any) -> pd.DataFrame:
        """Training distortions × attacks: mean accuracy over the ladder, or accuracy at a rung."""
        one = self.select(**selector)
        what = "Mean accuracy over the ladder (%)" if rung is None else f"Accuracy at rung {rung} (%)"
        what = "Accuracy at each attack's one size (%)" if one.has_one_rung else what
        return one._titled(scores.grid(one.cells, rung, clean), what, one._row_notes())

    def full_grid(self, **selector: Any) -> pd.DataFrame:
        one = self.select(**selector)
        return one._titled(scores.full_grid(one.cells), "Accuracy at every size (%)", one._row_notes())

    def clean(self, **selector: Any) -> pd.DataFrame:
        return scores.clean_accuracy(self.select(**selector).cells)

    def scores(self, rung: scores.Rung = None, **selector: Any) -> pd.DataFrame:
        """Tidy: a line per model and attack."""
        one = self.select(**selector)
        return one._titled(scores.attacked(scores.per_model(one.cells, rung)))

    def seed_spread(self, rung: int | str | None = None, **selector: Any) -> pd.DataFrame:
        one = self.select(**selector)
        return one._noted(scores.seed_spread(one.cells, rung))

    def ata(self, **selector: Any) -> pd.DataFrame:
        one = self.select(**selector)
        whole = one._whole or one
        table = scores.ata(whole.cells)
        table.attrs = {"notes": whole._collapse_notes()}
        return whole._noted(table)

    def uar(self, reference: str = "own", **selector: Any) -> pd.DataFrame:
        """Against the table's `own` ATA, or the `published` one where data, ladder and protocol match it."""
        one = self.select(**selector)
        if reference not in ("own", "published"):
            raise unknown("reference", reference, ("own", "published"))
        best = references.published_ata(one.measured[0].table) if reference == "published" else one.ata()
        whose = "published" if reference == "published" else "table’s own"
        whole = one._whole or one
        notes = scores.weak_ata_notes(whole.cells) + whole._collapse_notes() if reference == "own" else []
        return one._titled(scores.uar(one.cells, best), f"UAR against the {whose} ATA", notes)

    def ua2(self, **selector: Any) -> pd.DataFrame:
        """The mean accuracy under the eight ImageNet-UA distortions, at each of their three levels."""
        one = self.select(**selector)
        table = one.measured[0].table
        return one._titled(references.ua2(table, one.cells), f"UA2 under protocol={table.facets['protocol']} (%)")

    def competitiveness(self, **selector: Any) -> pd.DataFrame:
        one = self.select(**selector)
        return one._noted(scores.competitiveness(one.cells, one.ata()))

    def transfer_correlation(self, sizes: str = "all", **selector: Any) -> pd.DataFrame:
        one = self.select(**selector)
        table = correlations.transfer_correlation(one._learnt_scores(), sizes)
        return one._titled(table, f"Transfer correlation, {sizes} training sizes", one._collapse_notes())

    def transfer_summary(self, **selector: Any) -> pd.DataFrame:
        """At small and at large training sizes: the mean transfer correlation, its interval, and the negative pairs."""
        one = self.select(**selector)
        tidy = one._learnt_scores()
        found = [one._survival[model][attack] for model, attack in zip(tidy["model"], tidy["attack"], strict=True)]
        resampled = per_image.resampled_means(found, one.measured[0].table.columns[0].images)
        return one._titled(
            correlations.transfer_summary(tidy, resampled),
            "Transfer correlation between distortions",
            one._collapse_notes(),
        )

    def pooled_correlation(self, rung: int | str | None = None, **selector: Any) -> pd.DataFrame:
        one = self.select(**selector)
        where = "ladder mean" if rung is None else f"{rung} rung" if isinstance(rung, str) else f"rung {rung}"
        return one._titled(
            correlations.pooled_correlation(one._learnt_scores(rung)),
            f"Pooled correlation over all rows, {where}",
            one._collapse_notes(),
        )

    def outcomes(self, name: str, attack: str, **selector: Any) -> pd.DataFrame:
        """Per image: its id (the index), its label, whether it is correct clean, and whether it survived each ε."""
        holders = [each for each in self.measured if any(name in row.names for row in each.table.rows)]
        if not holders:
            raise unknown("row", name, {row.name for each in self.measured for row in each.table.rows})
        holders = [each for each in holders if any(one.attack == attack for one in each.table.columns)] or holders
        # An outside row stands in several tables, with the same outcomes in each.
        cells = {
            cell.id
            for each in holders
            for key, cell in each.table.cells.items()
            if key[1] == attack and name in cell.row.names
        }
        (one,) = (
            Results(self.catalogue, holders[:1] if len(cells) < 2 and not selector else holders)
            .select(**selector)
            .measured
        )
        name = named_row(one.table.rows, name).name
        attacks = [column.attack for column in one.table.columns]
        if attack not in attacks:
            raise unknown("attack", attack, attacks)
        require((name, attack) in one.records, f"{name} has no finished result under {attack}")
        cell = one.table.cells[name, attack]
        images, classes, outcome, _ = read_outcome(self.folder.outcomes(cell.id))
        robust = without_breaks(outcome.survived, one.transfers.get((name, attack), []))
        survived: dict[Any, np.ndarray] = dict(zip(one.ladder(cell.column), robust.T, strict=True))
        return pd.DataFrame({"label": classes, "clean": outcome.clean, **survived}, pd.Index(images, name="image"))

    def intervals(self, **selector: Any) -> pd.DataFrame:
        one = self.select(**selector)
        return one._noted(per_image.ladder_intervals(one._survival))

    def union(self, attacks: chosen.Names | None = None, **selector: Any) -> pd.DataFrame:
        """The share of images that survive all the attacks at each rung. By default, those of the usual length.

        With sizes, as in `["linf@8/255", "l2@0.5"]` or `{"linf": "8/255", "l2": 0.5}`, it is taken at those alone.
        """
        one = self.select(**selector)
        wanted = [attacks] if isinstance(attacks, str | Mapping) else None if attacks is None else list(attacks)
        if any(not isinstance(each, str) or {"@", "+"} & {*each} for each in wanted or ()):
            return self._select_unambiguous(selector)._union_at_sizes(wanted or ())
        lengths = {column.attack: len(column.ladder) for column in one.measured[0].table.columns}
        commonest = Counter(lengths.values()).most_common(1)[0][0]
        names = [name for name in lengths if lengths[name] == commonest] if wanted is None else list(map(str, wanted))
        for name in set(names) - lengths.keys():
            raise unknown("attack", name, lengths)
        require(
            len({lengths[name] for name in names}) == 1,
            "a union needs attacks whose ladders are equally long, or a size for each, as in linf@8",
        )
        outcomes = {model: {name: found[name] for name in names} for model, found in one._survival.items()}
        table = per_image.union_accuracy(outcomes, lengths[names[0]])
        return one._titled(table, "Union accuracy (%)", [f"Over {', '.join(names)}."])

    def _union_at_sizes(self, wanted: Iterable[Any]) -> pd.DataFrame:
        (measured,) = self.measured
        measure = chosen.union_of(measured, (part for each in wanted for part in chosen.measure_of(measured, each)))
        outcomes = {model: {"": paper.survival_under(found, measure)} for model, found in self._survival.items()}
        table = per_image.union_accuracy(outcomes, 1).drop(columns="rung")
        return self._titled(table, "Union accuracy (%)", [f"Over {chosen.described(measured, measure)}."])

    def compare(self, first: str, second: str, **selector: Any) -> pd.DataFrame:
        """Two rows, lines or methods on the same images: the difference of their ladder means, and how sure it is."""
        one = self.select(**selector)
        return compared(one.measured[0], one._survival, first, second)

    def overlap(self, rung: int | str = "middle", **selector: Any) -> pd.DataFrame:
        one = self.select(**selector)
        rungs = scores.attacked(scores.at_rung(one.cells, rung)).groupby("attack", sort=False)["rung"].first().to_dict()
        where = f"{rung} rung" if isinstance(rung, str) else f"rung {rung}"
        # An unfinished seed leaves no gap where its line has a finished one.
        lines, whole = one.measured[0].lines(), {name for name, each in one._survival.items() if all(each.values())}
        whole_lines = {lines[name] for name in whole}
        outcomes = {
            name: each for name, each in one._survival.items() if name in whole or lines[name] not in whole_lines
        }
        return one._titled(per_image.overlap(outcomes, rungs), f"Images broken by both attacks (% of either), {where}")

    def steps(self, **selector: Any) -> pd.DataFrame:
        """Tidy: accuracy had each image's attack stopped after `steps` steps, summed over the sizes.

        `last_step` is a lower bound on the longest attack: its latest break, or the steps that each survivor gets.
        """
        one = self.select(**selector)
        return one._titled(pd.DataFrame(one.measured[0].steps(one._survival)))

    def random(self, **selector: Any) -> pd.DataFrame:
        """Tidy: accuracy under the checks' random points, beside the worst case."""
        one = self.select(**selector)
        return one._titled(pd.DataFrame(one.measured[0].random(one._survival)), on_the_sample=False)

    def history(self, **selector: Any) -> pd.DataFrame:
        """Tidy: clean and robust accuracy after each epoch, on training images and on held-out ones."""
        one = self.select(**selector)
        return one._titled(pd.DataFrame(one.measured[0].history()), on_the_sample=False)

    @cached_property
    def _survival(self) -> per_image.Outcomes:
        (one,) = self.measured
        return {
            row.name: {c.attack: self._read(one, row.name, c.attack) for c in one.table.columns}
            for row in one.table.rows
        }

    def _read(self, one: Measured, name: str, attack: str) -> Survival | None:
        if (name, attack) not in one.records:
            return None
        cell = one.table.cells[name, attack]
        if not (found := cell.record and checked_outcome(self.folder, cell.id, cell.record)):
            return None
        outcome, flags = found.outcome, one.records[name, attack]["flags"]
        survived = without_breaks(outcome.survived, one.transfers.get((name, attack), []))
        return Survival(outcome.clean, survived, bool(flags), int(outcome.broken_at.max()))

    def _learnt_scores(self, rung: "int | str | None" = None) -> pd.DataFrame:
        """The scores that a correlation may use."""
        tidy, cells = self.scores(rung), self.cells
        return tidy[~tidy["model"].isin(cells.loc[scores.is_collapsed(cells), "model"])]

    def _collapse_notes(self) -> list[str]:
        return table_notes.of_collapse(self.measured[0], self.cells)

    def _row_notes(self) -> list[str]:
        return table_notes.of_epochs(self.measured[0]) + self._collapse_notes()

    @cached_property
    def _transfer_notes(self) -> list[str]:
        return table_notes.of_transfer(self.measured)

    def _noted(self, table: pd.DataFrame) -> pd.DataFrame:
        if self._transfer_notes:
            table.attrs["notes"] = [*table.attrs.get("notes", []), *self._transfer_notes]
        return table

    def _for_a_paper(self, table: pd.DataFrame, title: str) -> pd.DataFrame:
        own_titles = table.attrs["titles"]
        self._titled(table, title, self._row_notes()).attrs["titles"] = own_titles
        return table

    def _titled(
        self, table: pd.DataFrame, title: str = "", notes: Iterable[str] = (), on_the_sample: bool = True
    ) -> pd.DataFrame:
        """With what a figure or an exported table needs in order to explain itself."""
        attrs: dict[str, Any] = {"title": title, "notes": [*table.attrs.get("notes", []), *notes]}
        if len(self.measured) == 1:
            (one,) = self.measured
            dataset = f"{one.table.facets['dataset']} ({one.describe_split()})"
            facets = ", ".join(dict.fromkeys(filter(None, [dataset, *map(one.table.facets.get, ("arch", "variant"))])))
            recipe, protocol = (one.table.facets[key] for key in ("recipe", "protocol"))
            images = f", {one.table.columns[0].images:,} images" * on_the_sample
            scale = ", sizes for pixels from 0 to 1" if one.pixel_range == 1 else ""
            draws = next((row.training.get("random_eps") for row in one.table.rows if row.train_eps), None)
            sizes = "" if draws is None else " with sizes from U(0, ε)" if draws else " at the full ε"
            attrs |= {
                "titles": one.titles(),
                "in_grey_levels": [each.attack for each in one.table.columns if white_of(each) == one.pixel_range != 1],
                "about": f"{facets}, recipe {recipe}{sizes}, protocol {protocol}{images}{scale}",
            }
        table.attrs = table.attrs | attrs
        return self._noted(table)
