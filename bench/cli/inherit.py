"""Commands on a folder take their data, columns and protocol from `out`, unless told otherwise."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from bench.cli.config import Run
from bench.data.folders import TEST_NAMES, list_test_splits
from bench.data.loading import load_data
from bench.data.source import DataSettings
from bench.errors import require, unknown
from bench.evaluation.ensemble import stored_protocol
from bench.extensions.manifests import Manifests
from bench.planning.fingerprints import is_same_test_split
from bench.planning.settings import Settings
from bench.preferences import with_preferences
from bench.shipped import option_files
from bench.store.catalogue import Catalogue
from bench.store.cells import SWEEP, Column, white_of
from bench.store.extension_history import Identity
from bench.store.folder import SweepFolder
from bench.store.plans import DIRECTORY_SOURCES
from bench.store.tables import Table
from bench.units import as_written


def chosen_tables(catalogue: Catalogue, name: str | None) -> list[Table]:
    """The latest last, and those that have no result yet first."""
    tables = sorted(catalogue.tables, key=lambda table: (not table.is_empty, table.last_plan))
    if name and name not in (names := [table.name for table in tables]):
        raise unknown("table", name, names)
    return [table for table in tables if name in (None, table.name)]


def list_tables_with_all_rows(catalogue: Catalogue, name: str | None) -> list[Table]:
    """As `chosen_tables`, with the rows that have weights but no cells. Their placeholder cells have no id."""
    placeholders = [] if name else catalogue.build_tables_without_cells()
    return [*placeholders, *catalogue.include_rows_without_cells(chosen_tables(catalogue, name))]


def inherited_settings(run: Run) -> Settings:
    """From the folder's latest table that has the wanted row, and that is of the wanted data if any is."""
    settings = run.settings()
    if settings.out is None:
        return settings
    catalogue = Catalogue(SweepFolder(settings.out), SWEEP)
    tables = (list_tables_with_all_rows if settings.row else chosen_tables)(catalogue, settings.table)
    if tables and settings.row:
        row = catalogue.row(settings.row)
        tables = [table for table in tables if any(each.id == row.id for each in table.rows)] or tables
    if not tables:
        return settings
    if names_data(run):
        fitting = [table for table in tables if is_of(run, catalogue, table)]
        if not fitting:
            return _inherit_for_other_data(run, catalogue, tables[-1])
        tables = fitting
    return settings_of(run, catalogue, tables[-1])


def _inherit_for_other_data(run: Run, catalogue: Catalogue, table: Table) -> Settings:
    """Return the table's protocol, columns and sizes, without the name, split and sample size of its data."""
    given = run.settings()
    dataset = replace(data_for(run, catalogue, table), name=given.dataset.name, split=given.dataset.split)
    settings = settings_of(run, catalogue, table, dataset)
    images = given.eval.images if {"dataset", "eval.images"} & {*run.keys} else None
    return replace(settings, dataset=dataset, eval=replace(settings.eval, images=images))


def names_data(run: Run) -> bool:
    return any(key.partition(".")[0] == "dataset" for key in run.keys)


def is_of(run: Run, catalogue: Catalogue, table: Table) -> bool:
    """Whether the table was measured on the run's data."""
    dataset = data_for(run, catalogue, table)
    if dataset.source == "shipped" and dataset.root:
        return False
    return is_same_test_split(table.columns[0].data, load_data(dataset), catalogue.all_plans)


def require_images_of(run: Run, catalogue: Catalogue, table: Table) -> None:
    dataset = data_for(run, catalogue, table)
    require(
        is_of(run, catalogue, table),
        f"the images at {dataset.root} are not those that {table.name} was measured on; "
        "give their place with dataset.root=DIR, or train on the present ones with `bench run`",
    )


def shown_range(run: Run, catalogue: Catalogue) -> int:
    """The folder's own, unless the command has chosen one or given sizes."""
    has_own = any(key == "pixel_range" or key.startswith("distortions.") for key in run.keys)
    return run.settings().pixel_range if has_own else catalogue.pixel_range


def data_for(run: Run, catalogue: Catalogue, table: Table) -> DataSettings:
    dataset = _updated(run, _data(run, catalogue, table)).dataset
    if (
        "dataset.split" in run.keys
        or dataset.split not in (None, *TEST_NAMES)
        or dataset.source not in DIRECTORY_SOURCES
    ):
        return dataset
    # A table of formats 1 and 2 has no split name, and used the first. A moved data set may have renamed its split.
    splits = list_test_splits(Path(dataset.root or ""))
    return replace(
        dataset, split=table.columns[0].split if table.columns[0].split in splits else next(iter(splits), None)
    )


def _data(run: Run, catalogue: Catalogue, table: Table) -> dict[str, Any]:
    if "dataset" in run.keys:
        return {}
    first, folder = table.columns[0], catalogue.folder
    stored = [each["dataset"] for each in catalogue.plan_of(table).settings if each["dataset"]["name"] == first.dataset]
    channels, height, _ = first.data["shape"]
    stored.sort(
        key=lambda data: (
            data.get("split") == first.split,
            data["size"] in (None, height),
            data["channels"] == channels,
        )
    )
    roots = folder.read(folder.data_roots) or {}
    root = roots.get(first.place) or roots.get(first.dataset)
    require(
        stored[-1]["source"] == "shipped" or root or "dataset.root" in run.keys,
        f"{folder.path} was measured on {first.dataset}, but does not record where that is; add dataset.root=DIR",
    )
    return {"dataset": stored[-1] | {"root": root and root.replace("${", "\\${")}}


def settings_of(run: Run, catalogue: Catalogue, table: Table, dataset: DataSettings | None = None) -> Settings:
    """Those under which a new cell joins the table, or measures another `dataset` in the same way."""
    first = table.columns[0]
    found = {"eval.images": first.images, "eval.seed": first.seed, "columns": [each.attack for each in table.columns]}
    protocol, attacks = stored_protocol(first.protocol, catalogue.folder)
    if "protocol" not in run.keys:
        found |= {"protocol": asdict(protocol)} | {f"attacks.{name}": entry for name, entry in attacks.items()}
    settings = replace(_updated(run, found), dataset=dataset or data_for(run, catalogue, table))
    usual, chosen = with_preferences(settings.distortions, protocol.preferences), list(settings.chosen)
    for column in table.columns:
        found[f"distortions.{column.attack}"], keys = _entry(run, catalogue, column, settings, usual)
        chosen += keys
    return replace(_updated(run, found), dataset=settings.dataset, chosen=chosen)


def _entry(
    run: Run, catalogue: Catalogue, column: Column, settings: Settings, usual: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The column's YAML, and the keys of it that the user chose."""
    name, target, keys = column.attack, column.distortion["target"], []
    stored_settings = Manifests(catalogue.folder).read_settings(Identity.from_dict(column.distortion))
    own = {"_target_": target, **stored_settings, "label": column.title, "ladder": column.ladder}
    data, ladders = load_data(settings.dataset), usual.get(name, {}).get("ladders", {})
    # A default ladder is calibrated for one kind of image. Other images, or another dataset.ladders, get their own.
    has_own_ladder = list(data.shape) != column.data["shape"] or "dataset.ladders" in run.keys
    if has_own_ladder and column.ladder in ladders.values() and data.ladders in ladders:
        own |= {"ladder": None if name not in option_files("distortion") else ladders[data.ladders], "ladders": ladders}
    if name in option_files("distortion") and usual[name]["_target_"] == target:
        # What the folder's protocol chose is no choice of the user's, and must not pass to another protocol.
        expected = usual[name] | {"ladder": ladders.get(data.ladders)}
        own = {key: value for key, value in own.items() if value != expected.get(key)}
        keys, own = [f"{name}.{key}" for key in own], settings.distortions[name] | own
    if own.get("ladder") == column.ladder:
        own["ladder"] = as_written(column.ladder, white_of(column))
    return own, keys


def _updated(run: Run, found: dict[str, Any]) -> Settings:
    """The run's settings with what was found, except where the command line or the experiment has its own."""
    config = OmegaConf.create(OmegaConf.to_container(run.config))
    for key, value in found.items():
        if key not in run.keys:
            OmegaConf.update(config, key, value, merge=False)
    for key in run.keys:
        if "." in key:
            OmegaConf.update(config, key, OmegaConf.select(run.config, key), merge=False)
    return replace(run, config=OmegaConf.merge(Settings, config)).settings()  # type: ignore[arg-type]
