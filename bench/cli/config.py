"""From a command line to typed settings, through Hydra."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import MISSING, Container, DictConfig, ListConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, OmegaConfBaseException

from bench.cli.config_files import GROUPS, REQUIRED_MARKER, ZOOS, ConfigFiles, leaves
from bench.cli.interpolation import limit_interpolation
from bench.cli.overrides import Override, choices, quoted
from bench.config_limits import MAX_ARGUMENT_VALUES, MAX_DEPTH, MAX_VALUE_COUNT, iterate_values
from bench.errors import UsageError, nearest, require, unknown
from bench.extensions.loading import make_importable
from bench.planning.settings import Settings
from bench.shipped import CONF

PLAIN_KEYS = {field.name for field in fields(Settings)} - {
    *GROUPS,
    "train",
    "eval",
    "calibrate",
    "gallery",
    "distortions",
    "attacks",
    "methods",
    "recipes",
}
OPEN_KEYS = r"distortions\.[^.]+\.(allow_tiny|pixel_range)|methods\.[^.]+\.train\.\w+|model\.args\..+"
MOST_RUNS = 1000
SHOWN_IN_TABLES = (
    *GROUPS[:-1],
    *(
        "seed",
        "rows",
        "columns",
        "train_rungs",
        "out",
        "name",
        "distortion",
        "pixel_range",
        "train.recipe",
        "dataset.root",
    ),
    *("dataset.name", "model.arch", "model.width", "model.factory", "model.weights"),
    *("method", "train.start_from", "model.weights_key"),
)
"""Sweeping any other key with -m makes a variant, with a table of its own."""


@dataclass
class Run:
    config: DictConfig
    keys: list[str]
    """What the command line or the experiment set."""
    files: ConfigFiles

    def settings(self) -> Settings:
        try:
            settings = OmegaConf.to_object(self.config)
        except OmegaConfBaseException as error:
            raise _explained(error, self.config) from error
        assert isinstance(settings, Settings)
        self.files.refuse_unused(vars(settings), settings.dataset.ladders)
        return replace(
            settings,
            method_files=self.files.plug_ins["methods"],
            out=_absolute(settings.out),
            title=_normalize_name(settings.title),
            name=_normalize_name(settings.name),
            row=_normalize_name(settings.row),
            dataset=replace(
                settings.dataset, name=_normalize_name(settings.dataset.name), root=_absolute(settings.dataset.root)
            ),
            model=replace(
                settings.model, weights=settings.model.weights and str(Path(settings.model.weights).expanduser())
            ),
        )


def _normalize_name(name: str | None) -> str | None:
    """Not for paths: most file systems distinguish the Unicode forms of a file name."""
    return name and unicodedata.normalize("NFC", name)


def _absolute(path: str | None) -> str | None:
    return str(Path(path).expanduser().absolute()) if path else None


class Composer:
    def __init__(self, config_dirs: list[str]) -> None:
        self.folders = [Path(folder).expanduser().absolute() for folder in config_dirs]
        for folder in self.folders:
            require(folder.is_dir(), f"--config-dir {folder} is not a folder")
        make_importable(self.folders)
        self.files = ConfigFiles(self.folders)

    def runs(self, arguments: list[str], multirun: bool) -> list[Run]:
        require(
            len(arguments) <= MAX_ARGUMENT_VALUES,
            f"the command has {len(arguments):,} overrides; the limit is {MAX_ARGUMENT_VALUES:,}",
        )
        swept, value_count = [], 0
        for argument in arguments:
            swept.append(choices(argument, multirun))
            value_count += argument.count(",") + 1
            require(
                value_count <= MAX_VALUE_COUNT,
                f"{swept[-1][0].key}: the overrides exceed the limit of {MAX_VALUE_COUNT:,} values in total",
            )
        require(
            prod(map(len, swept)) <= MOST_RUNS, f"-m makes {prod(map(len, swept)):,} runs; the most is {MOST_RUNS:,}"
        )
        shown = ("launcher.", "method.", "methods.", "model.args.")
        varied = {each[0].key for each in swept if len(each) > 1 and not each[0].key.startswith(shown)}
        methods = [
            name for each in swept for one in each if one.key == "method" for name in re.findall(r"[\w-]+", one.value)
        ]
        ConfigStore.instance().store("schema", Settings)
        with initialize_config_dir(str(CONF), version_base="1.3"):
            return [
                self._compose_with_limits(list(overrides), varied - set(SHOWN_IN_TABLES), methods)
                for overrides in product(*swept)
            ]

    def _compose_with_limits(self, overrides: list[Override], varied: set[str], methods: list[str]) -> Run:
        """Returns a run whose interpolations all resolve within the limits, and that has no `???` left."""
        try:
            with limit_interpolation():
                return self._run(overrides, varied, methods)
        except RecursionError as error:
            raise UsageError(f"an interpolation exceeds the limit of {MAX_DEPTH} levels of nesting") from error

    def _run(self, overrides: list[Override], varied: set[str], methods: list[str]) -> Run:
        expanded, experiments_keys = self._with_files(list(self._expanded(overrides, methods)))
        search = f"hydra.searchpath=[{','.join(quoted(f'file://{folder}') for folder in self.folders)}]"
        # Hydra would take `out=DIR` for a choice from a group if a config folder had a subfolder named out.
        plain = [each for each in expanded if each.key in PLAIN_KEYS and each.prefix != "~"]
        keys = [each.key for each in expanded]
        # Hydra copies its config again and again, so it gets only the plug-ins that are changed.
        changed, untouched = self.files.plug_ins_by_use(keys + experiments_keys)
        ConfigStore.instance().store("plug_ins", changed)
        try:
            config = compose("config", [search, *(str(each) for each in expanded if each not in plain)])
            for each in plain:
                OmegaConf.update(config, each.key, each.parsed(), merge=False)
            # Hydra lets `+key=value` add keys that the schema lacks, and nothing would read them.
            content = OmegaConf.to_container(config)
            config = OmegaConf.merge(Settings, untouched, content)  # type: ignore[assignment]
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            ConfigStore.instance().store("plug_ins", self.files.plug_ins)
            raise _explained(error, compose("config"), expanded) from error
        _check_values(config, [*leaves(content), *leaves(untouched)])
        config.variant = ",".join(f"{each.key}={each.value}" for each in overrides if each.key in varied)
        config.chosen = list(self._chosen(config, keys))
        return Run(config, keys + experiments_keys, self.files)

    def _with_files(self, overrides: list[Override]) -> tuple[list[Override], list[str]]:
        """With each group's choice as Hydra will find it, and the keys that the experiment sets."""
        typed = {each.key: each.value for each in overrides if each.key in GROUPS and each.prefix != "~"}
        others = [each for each in overrides if each.key not in typed]
        for each in others:
            if each.key == "dataset.source" and "dataset" not in typed:
                typed["dataset"] = self.files.dataset_of(each.parsed())
        experiment = typed.pop("experiment", "null")
        chosen = {group: self.files.option(group, name)[0] for group, name in typed.items()}
        keys: list[str] = []
        if experiment != "null":
            chosen["experiment"], keys = self.files.experiment(experiment, typed)
        return [*(Override("", group, name) for group, name in chosen.items()), *others], keys

    def _chosen(self, config: DictConfig, keys: list[str]) -> Iterator[str]:
        """What was typed, or differs from the distortion's own file."""
        listed = dict(leaves(self.files.plug_ins["distortions"]))
        for key, value in leaves(OmegaConf.to_container(config.distortions)):
            if listed.get(key) != value or any(f"distortions.{key}.".startswith(f"{each}.") for each in keys):
                yield key

    def _expanded(self, overrides: list[Override], methods: list[str]) -> Iterator[Override]:
        for override in overrides:
            source, slash, arch = override.value.partition("/")
            if override.key == "model" and slash and source in ZOOS:
                yield from (Override("", "model", source), Override("", "model.arch", quoted(arch)))
            elif override.key in GROUPS and override.prefix != "~":
                yield override._replace(prefix="")
            elif override.key.startswith("method."):
                yield from self._for_methods(override, methods)
            elif re.fullmatch(OPEN_KEYS, override.key) and not override.prefix:
                # No file need list these, and adding one there might change the ids of its finished jobs.
                yield override._replace(prefix="++")
            else:
                yield override

    def _for_methods(self, override: Override, methods: list[str]) -> Iterator[Override]:
        """`method.beta=3` is for those of the command's methods that have a beta."""
        key, files = override.key.removeprefix("method."), self.files.plug_ins["methods"]
        require(methods, f"{override.key} needs method=NAME on the command line too; or write methods.NAME.{key}")
        for name in set(methods) - files.keys():
            raise unknown("method", name, files)
        is_open = override.prefix or key.startswith("train.")
        owners = [name for name in dict.fromkeys(methods) if is_open or key in files[name]]
        if not owners:
            known = {each for name in methods for each in files[name]} - {"_target_"}
            raise unknown(f"setting of {' or '.join(dict.fromkeys(methods))}", key, known)
        yield from (Override("++", f"methods.{name}.{key}", override.value) for name in owners)


def _check_values(config: DictConfig, unresolved_values: list[tuple[str, Any]]) -> None:
    """Rejects `???`, and resolves `config` once if any value is an interpolation."""
    has_interpolation = False
    for key, value in unresolved_values:
        strings = [item for item in iterate_values(value) if isinstance(item, str)]
        if {MISSING, REQUIRED_MARKER} & {*strings}:
            raise UsageError(f"{key} is {MISSING} in a config file; give it a value there, or add {key}=VALUE")
        has_interpolation |= any("${" in text for text in strings)
    try:
        if has_interpolation:
            _check_resolution(config)
    except OmegaConfBaseException as error:
        raise _explained(error, config) from error


def _check_resolution(node: Container, depth: int = 1) -> None:
    """Resolves every value. The depth is tracked here because interpolated containers can refer to each other."""
    for key in node if isinstance(node, DictConfig) else range(len(cast("ListConfig", node))):
        if isinstance(child := node[key], Container):
            if depth > MAX_DEPTH:
                full_key = node._get_full_key(key)[:120]
                raise UsageError(f"{full_key} is recursive, or exceeds the limit of {MAX_DEPTH} levels of nesting")
            _check_resolution(child, depth + 1)


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")


def _explained(error: BaseException, defaults: DictConfig, overrides: list[Override] | None = None) -> UsageError:
    valid = [*_keys(OmegaConf.to_container(defaults)), *GROUPS]
    while isinstance(error, HydraException) and (cause := error.__cause__ or error.__context__):
        error = cause
    key = getattr(error, "full_key", None)
    strangers = [each.key for each in overrides or [] if each.key not in valid and not each.prefix]
    if stranger := next(iter(strangers), key if isinstance(error, ConfigKeyError) else None):
        if stranger.rpartition(".")[0].endswith(("sbatch", "ladders")) or stranger.startswith(
            ("protocol.attacks.", "protocol.distortions.")
        ):
            return UsageError(f"'{stranger}' is a new entry, so write it with a plus: +{stranger}=...")
        # `epochs=1` is far more likely to mean train.epochs than any key that is spelt like it.
        deeper = [name for name in valid if name.endswith(f".{stranger}")]
        return UsageError(f"unknown key '{stranger}'; did you mean '{next(iter(deeper), nearest(stranger, valid))}'?")
    message = str(error).strip().partition("\n")[0]
    return UsageError(f"{key}: {message}" if key else message)
