"""The YAML files that ship and those in --config-dir. Whatever a user wrote there is used, or refused by name."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, AnyNode, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bench.cli.string_keys import get_string_predicate
from bench.config_limits import (
    MAX_FILE_BYTES,
    MAX_INCLUDED_FILES,
    MAX_VALUE_COUNT,
    count_values,
    iterate_values,
)
from bench.errors import UsageError, first_line, require, unknown
from bench.shipped import CONF, option_files, read_config_text, read_yaml
from bench.store.cells import NORMAL

GROUPS = ("dataset", "model", "protocol", "launcher", "experiment")
PLUG_INS = {"distortion": "distortions", "attack": "attacks", "method": "methods", "recipe": "recipes"}
"""For each folder, the key under which all its files are."""
OUR_KEYS = {"rows", "columns", "train_rungs", "distortions", "protocol", "launcher"}
ZOOS = ("timm", "torchvision", "hf")
NAMING_KEYS = {"model": {"source", "arch", "factory"}, "dataset": {"source"}}
"""With one of these an experiment describes a whole model or data set, and not a change to any."""
REQUIRED_MARKER = "${oc.select:???,null}"
"""Replaces `???`, which a merge ignores. An interpolation is valid for any type, and remains until overridden."""
PACKAGE_HEADER = re.compile(r"^[^\w\n]*@package[ \t]+([\w.]+)", re.MULTILINE)


@dataclass
class _ReadCounter:
    """Applies the limits to the total of several files."""

    description: str
    file_count: int = 0
    value_count: int = 0

    def add_content(self, file: Path, content: dict[str, Any]) -> None:
        self.value_count += count_values(content)
        require(
            self.value_count <= MAX_VALUE_COUNT,
            f"{file}: {self.description} exceed the limit of {MAX_VALUE_COUNT:,} values in total",
        )

    def read_option(self, file: Path, group: str, ancestors: tuple[Path, ...]) -> dict[str, Any]:
        """Reads a file that `ancestors` include through their `defaults`."""
        require(file not in ancestors, f"{file} extends itself")
        self.file_count += 1
        require(
            self.file_count <= MAX_INCLUDED_FILES,
            f"{(*ancestors, file)[0]} exceeds the limit of {MAX_INCLUDED_FILES} files included through `defaults`",
        )
        content = _mapping(file, group)
        self.add_content(file, content)
        require(
            isinstance(content.get("defaults") or [], list),
            f"{file}: `defaults` must be a list, with a dash before each entry",
        )
        return _mark_required(content)


class ConfigFiles:
    def __init__(self, folders: list[Path]) -> None:
        self.config_directories = folders
        self.options = {group: _options(group, folders) for group in (*GROUPS, *PLUG_INS)}
        for folder in folders:
            self._refuse_strays(folder)
        counter = _ReadCounter("the distortion, attack, method and recipe files")
        self.plug_ins = {
            key: {name: _plug_in(group, name, file, counter) for name, file in self.options[group].items()}
            for group, key in PLUG_INS.items()
        }

    def plug_ins_by_use(self, keys: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Those that any of the keys reach into, and the others."""
        starts = {tuple(key.split(".")[:2]) for key in keys}
        parts: dict[bool, dict[str, Any]] = {used: {key: {} for key in self.plug_ins} for used in (True, False)}
        for key, entries in self.plug_ins.items():
            for name, entry in entries.items():
                parts[bool(starts & {(key,), (key, name)})][key][name] = entry
        return parts[True], parts[False]

    def _refuse_strays(self, folder: Path) -> None:
        """Files that look as if they would take effect, and are where nothing reads them."""
        for name, file in {} if folder.samefile(CONF) else option_files("", folder).items():
            homes = [group for group, options in self.options.items() if name in options and name != "small"]
            homes = [group for group in homes if self.options[group][name].is_relative_to(CONF)]
            require(
                not homes,
                f"{file} has a shipped file's name, but is not read; give it a new one, in {''.join(homes[:1])}/",
            )
            if name == "config":
                with file.open(errors="replace") as stream:
                    keys = set(re.findall(r"^\W?(\w+):", stream.read(MAX_FILE_BYTES), re.MULTILINE))
                is_for_us = keys & OUR_KEYS or keys <= {*GROUPS, "train", "eval", "seed", "out", "defaults"}
                require(not is_for_us, f"{file} is not read; move it to experiment/NAME.yaml, and add experiment=NAME")
        for group in self.options:
            for name, file in option_files(f"{group}s", folder).items():
                is_shipped = name in option_files(group)
                require(
                    not is_shipped, f"{file} has a shipped file's name, but is not read; give it a new one, in {group}/"
                )

    def option(self, group: str, name: str) -> tuple[str, dict[str, Any]]:
        """The name by which Hydra finds it, and its content."""
        file = self._file(group, name)
        if file.is_relative_to(CONF):
            return file.stem, _mapping(file, group)
        return self._store_option(group, file, (), _ReadCounter(f"{file.name} and the files that it includes"))

    def _store_option(
        self, group: str, file: Path, ancestors: tuple[Path, ...], counter: _ReadCounter
    ) -> tuple[str, dict[str, Any]]:
        """Stores a user's file and those that it includes, so that Hydra's own YAML loader reads none of them."""
        content = counter.read_option(file, group, ancestors)
        if group == "protocol" and "attacks" in content and not ancestors:
            content.setdefault("name", file.stem)

        def store_included(subgroup: str, name: Any) -> Any:
            """Returns the stored name for a user's file, and any other `name` unchanged."""
            if isinstance(name, list):
                return [store_included(subgroup, item) for item in name]
            if not isinstance(name, str) or name == "_self_":
                return name
            require("${" not in name, f"{file}: `defaults` has the interpolation {name}; write the option's name")
            path = posixpath.normpath(posixpath.join("/", group, subgroup, re.sub(r"\.ya?ml$", "", name)))
            included_group, _, stem = path.lstrip("/").rpartition("/")
            for directory in (CONF, *self.config_directories):
                if included_file := option_files(included_group, directory).get(stem):
                    if directory == CONF:
                        break
                    stored_name, _ = self._store_option(included_group, included_file, (*ancestors, file), counter)
                    return posixpath.join(posixpath.dirname(name), stored_name)
            return name

        for index, entry in enumerate(content.get("defaults") or []):
            if isinstance(entry, str):
                name, at_sign, package = entry.partition("@")
                content["defaults"][index] = store_included("", name) + at_sign + package
            elif isinstance(entry, dict):  # A key has the form `[override|optional] GROUP[@PACKAGE]`.
                content["defaults"][index] = {
                    key: store_included(str(key).rpartition(" ")[2].partition("@")[0], name)
                    for key, name in entry.items()
                }
        # Hydra reads the package from a first line, which is easily left out, or hidden by a byte-order mark.
        header = PACKAGE_HEADER.search(read_config_text(file))
        header_package = header[1] if header and (ancestors or header[1].startswith("_global_")) else None
        return _stored(group, file.stem, content, "_global_" if group in content else header_package), content

    def _file(self, group: str, name: str) -> Path:
        name = re.sub(r"\.ya?ml$", "", name.strip("'\""))
        if name not in self.options[group]:
            raise unknown(group, name, self.options[group])
        return self.options[group][name]

    def experiment(self, name: str, typed: dict[str, str]) -> tuple[str, list[str]]:
        """The name by which Hydra finds it, and the keys that it sets. It yields to the groups that were `typed`."""
        choices, content = self._merge_experiments(name)
        for group in GROUPS[:-1]:
            if isinstance(content.get(group), str):
                source, slash, arch = content.pop(group).partition("/")
                choices[group] = source if source in ZOOS else source + slash + arch
                content |= {group: {"arch": arch}} if source in ZOOS and arch else {}
            section = content.get(group) or {}
            require(isinstance(section, dict), f"the experiment '{name}' must have a name or keys under {group}")
            if group == "dataset" and "source" in section:
                choices[group] = self.dataset_of(section["source"])
            if group in typed:
                own = self.option(group, typed[group])[1]
                is_whole = group == "protocol" or section.keys() & NAMING_KEYS.get(group, set())
                keeps_all = group == "dataset" and section.get("source") == own.get(group, own).get("source")
                content[group] = section if keeps_all else {} if is_whole else _without(section, own.get(group, own))
        defaults = [{f"override /{group}": self.option(group, option)[0]} for group, option in choices.items()]
        keys = [*choices, *(key for key, _ in leaves(content)), *["protocol"] * bool(content.get("protocol"))]
        return _stored("experiment", name, {"defaults": [*defaults, "_self_"], **content}, "_global_"), keys

    def dataset_of(self, source: str) -> str:
        """The option that has the ladders and the sample for that `dataset.source`."""
        return "fashion-mnist" if source == "shipped" else self._file("dataset", str(source)).stem

    def _merge_experiments(self, name: str) -> tuple[dict[str, str], dict[str, Any]]:
        """Returns the experiment's choice for each group and its keys, with those of the experiments it extends."""
        choices: dict[str, str] = {}
        counter = _ReadCounter(f"the experiment '{name}' and those that it extends")

        def iterate_contents(option_name: str, ancestors: tuple[Path, ...]) -> Iterator[dict[str, Any]]:
            file = self._file("experiment", option_name)
            content = counter.read_option(file, "experiment", ancestors)
            entries = content.pop("defaults", None) or []
            for entry in [*entries, *["_self_"] * ("_self_" not in entries)]:
                for key, option in entry.items() if isinstance(entry, dict) else [("experiment", entry)]:
                    group = str(key).removeprefix("override").strip(" /")
                    require(
                        group in GROUPS, f"{file}: `defaults` chooses among {', '.join(GROUPS)}; write {group} as a key"
                    )
                    if entry == "_self_":
                        require(entries.count(entry) <= 1, f"{file}: `defaults` has _self_ more than once")
                        yield content
                    elif group == "experiment":
                        parent_name = str(option).removeprefix("/").removeprefix("experiment/")
                        yield from iterate_contents(parent_name, (*ancestors, file))
                    else:
                        choices[group] = str(option)

        contents = list(iterate_contents(name, ()))
        try:
            return choices, OmegaConf.to_container(OmegaConf.merge(*contents))  # type: ignore[return-value]
        except (OmegaConfBaseException, TypeError) as error:
            raise UsageError(f"{self._file('experiment', name)}: {first_line(error)}") from error

    def refuse_unused(self, config: dict[str, Any], ladders_in_use: str | None) -> None:
        """An entry that is neither a file's nor a new definition would change nothing."""
        for group, key in PLUG_INS.items():
            for name, entry in config[key].items():
                require(
                    isinstance(entry, dict), f"{key}.{name}={entry} is no definition; {_ADVICE[group].format(name)}"
                )
                if name not in (*self.plug_ins[key], config["train"].recipe) and "_target_" not in entry:
                    raise unknown(f"name under {key}:", str(name), self.plug_ins[key])
        known = {name for entry in self.plug_ins["distortions"].values() for name in entry.get("ladders", {})}
        for name, entry in config["distortions"].items():
            require(
                isinstance(entry.get("ladders", {}), dict),
                f"distortions.{name}.ladders maps data sets to lists; for one list write `ladder`",
            )
            for ladders in entry.get("ladders", {}).keys() - {*known, ladders_in_use}:
                if ladders not in self._own_ladders():
                    raise unknown(f"data set under distortions.{name}.ladders:", str(ladders), known)

    def _own_ladders(self) -> Iterable[str | None]:
        return [
            (each := _mapping(file, "dataset")).get("dataset", each).get("ladders")
            for file in self.options["dataset"].values()
        ]


_ADVICE = dict.fromkeys(PLUG_INS, "set one of its keys") | {"distortion": "did you mean 'distortions.{}.ladder'?"}


def _stored(group: str, name: str, content: dict[str, Any], package: str | None) -> str:
    """Under another name, since Hydra would prefer the file."""
    own = f"read_{name.encode().hex()}"
    ConfigStore.instance().store(own, content, group or None, package)
    return own


def _mark_required(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mark_required(child) for key, child in value.items()}
    return REQUIRED_MARKER if value == MISSING else value


def _without(section: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    nested = {key for key in section if isinstance(section[key], dict) and isinstance(other.get(key), dict)}
    kept = {key: value for key, value in section.items() if key not in other}
    return kept | {key: _without(section[key], other[key]) for key in nested}


def _options(group: str, folders: list[Path]) -> dict[str, Path]:
    options = option_files(group)
    for folder in folders:
        for file in sorted((folder / group).glob("[!.]*.y*ml")):
            taken = options.setdefault(file.stem, file)
            require(taken.samefile(file), f"{file} reuses the name '{file.stem}' of {taken}; rename your file")
    return options


def _mapping(file: Path, group: str) -> dict[str, Any]:
    package = f"{PLUG_INS[group]}.{file.stem}" if group in PLUG_INS else group.replace("/", ".")
    try:
        content = read_yaml(file, get_string_predicate(package, may_be_global=group not in PLUG_INS))
        for value in iterate_values(content):
            if isinstance(value, str) and "${" in value:
                AnyNode(value)  # Validates the syntax of the interpolation.
    except (yaml.YAMLError, OmegaConfBaseException, OSError, UnicodeError) as error:
        raise UsageError(f"{file} is not valid YAML in UTF-8: {' '.join(str(error).split())}") from error
    require(isinstance(content, dict) and content, f"{file} must hold lines of `key: value`")
    return content


def _plug_in(group: str, name: str, file: Path, counter: _ReadCounter) -> dict[str, Any]:
    entry = _mapping(file, group)
    counter.add_content(file, entry)
    if group in ("distortion", "method"):
        require(
            name.replace("-", "_").isidentifier() and name not in (NORMAL, "clean"),
            f"{file}: a {group}'s name has letters, digits, _ and - only, and is neither {NORMAL} nor clean",
        )
    require(
        group != "distortion" or isinstance(entry.get("ladders", {}), dict),
        f"{file}: `ladders` maps data sets to lists; for one list write `ladder`",
    )
    return {"ladder": None} | entry if group == "distortion" else entry


def leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        yield from leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]
