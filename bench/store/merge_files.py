"""Selects, for each file of a merged directory, an intact copy among the inputs. It only reads."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from bench.store.copy_ids import COPY, get_copy_suffix, strip_copy_suffix
from bench.store.files import DamagedFile
from bench.store.folder import SET_ASIDE, SweepFolder
from bench.store.identity import digest, slug
from bench.store.outcome_files import is_finished, read_outcome
from bench.store.plans import StoredPlan
from bench.store.records import Record, content_digest
from bench.store.transfers import read_transfer

CHECKPOINT = "checkpoint.safetensors"
OUTPUT_PATTERNS = ("gallery/*", "calibration/*", "examples/*", "transfers/*/*.json")
"""Files that no plan lists. If two differ under one name, both are kept."""
METADATA_PATTERNS = ("manifests/*.json", "scratch/manifests/*.json", "inputs/*.json")
"""Files of which the first intact copy is kept."""
DUPLICATE_SUFFIX = re.compile(rf"({COPY}[0-9a-f]{{6}})+$")


class WeightsKey(NamedTuple):
    """One outcome of a training."""

    base_id: str
    weights_digest: str


class MergeInput:
    """The intact records and weights of one input directory."""

    def __init__(self, directory: SweepFolder, plans: list[StoredPlan]) -> None:
        self.directory, self.plans = directory, plans
        self.model_ids, self.cell_ids = (
            sorted(path.name for path in directory.path.glob(f"{kind}/[!.]*") if path.is_dir())
            for kind in ("models", "evals")
        )
        self.models = {model_id: record for model_id in self.model_ids if (record := directory.model_record(model_id))}
        self.results = {
            cell_id: record
            for cell_id in self.cell_ids
            if (record := directory.eval_record(cell_id)) and is_finished(directory, cell_id, None)
        }
        self.weights: dict[WeightsKey, Path] = {}
        for model_id in self.model_ids:
            if (file := directory.weights(model_id)).is_file():
                weights_digest = content_digest(file.read_bytes())
                self.weights[WeightsKey(strip_copy_suffix(model_id), weights_digest)] = file
                if model_id in self.models and weights_digest != self.models[model_id]["weights_digest"]:
                    directory.report_damage(file)

        self.row_ids = {
            _strip_archive_suffix(cell_id): record["definition"]["model"]
            + get_copy_suffix(_strip_archive_suffix(cell_id))
            for cell_id, record in self.results.items()
        } | {cell_id: plan.rows[row].id for plan in plans for cell_id, row, _ in plan.cells}
        """Maps a cell id to its row id."""
        self.digests = {model_id: [record["weights_digest"]] for model_id, record in self.models.items()}
        """Maps a row id to the digest in its model record or, without one, to those that its cells measured."""
        for cell_id, record in self.results.items():
            if SET_ASIDE not in cell_id and self.row_ids[cell_id] not in self.models:
                self.digests.setdefault(self.row_ids[cell_id], []).append(record["weights_digest"])


class Result(NamedTuple):
    record: Record
    directory: Path
    archive_suffix: str
    """Empty unless the result is set aside in its input."""
    is_current: bool
    """Whether it measured its row's weights and is not set aside."""

    @property
    def key(self) -> str:
        return digest([self.record[key] for key in ("weights_digest", "clean", "survived", "flags")])


@dataclass
class FileSelection:
    inputs: list[MergeInput]
    files: dict[Path, Path] = field(default_factory=dict)
    """Maps a path relative to the merged directory to the file to copy there."""
    models: dict[str, Record] = field(default_factory=dict)
    results: dict[str, Record] = field(default_factory=dict)
    conflict_count: int = 0
    """The number of cells that have several results for the same weights."""
    _row_ids: dict[WeightsKey, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        weights = {key: file for source in reversed(self.inputs) for key, file in source.weights.items()}
        self._assign_row_ids(weights)
        self._select_models(weights)
        self._select_checkpoints()
        self._select_results()
        self._select_chunks()
        self._select_other_files()

    def get_row_id(self, source: MergeInput, row_id: str, cell_id: str = "") -> str:
        """Return the merged id of a row. Without a model record, it depends on the weights that `cell_id` measured."""
        if row_id not in source.digests:
            return row_id
        record = None if row_id in source.models else source.results.get(cell_id)
        weights_digest = record["weights_digest"] if record else source.digests[row_id][0]
        return self._row_ids[WeightsKey(strip_copy_suffix(row_id), weights_digest)]

    def get_cell_id(self, source: MergeInput, cell_id: str) -> str:
        if cell_id not in source.row_ids:
            return cell_id
        return strip_copy_suffix(cell_id) + get_copy_suffix(self.get_row_id(source, source.row_ids[cell_id], cell_id))

    def _assign_row_ids(self, weights: dict[WeightsKey, Path]) -> None:
        """A row with intact weights has priority for the id without a suffix, which is the one `bench run` uses."""
        rows = [
            (WeightsKey(strip_copy_suffix(row_id), weights_digest), row_id, row_id in source.models)
            for source in self.inputs
            for row_id, digests in source.digests.items()
            for weights_digest in digests
        ]
        recorded = {key for key, _, has_record in rows if has_record}
        assigned_ids: set[str] = set()
        for key, row_id, _ in sorted(rows, key=lambda row: (row[0] not in recorded, row[0] not in weights)):
            if key not in self._row_ids:
                copy_id = f"{key.base_id}{COPY}{slug(key.weights_digest)[:8]}"
                self._row_ids[key] = copy_id if row_id in assigned_ids else row_id
                assigned_ids.add(self._row_ids[key])

    def _select_models(self, weights: dict[WeightsKey, Path]) -> None:
        for source in self.inputs:
            for model_id, record in source.models.items():
                merged_id, weights_file = self.get_row_id(source, model_id), source.directory.weights(model_id)
                self.models.setdefault(merged_id, record)
                if intact_file := weights.get(WeightsKey(strip_copy_suffix(model_id), record["weights_digest"])):
                    self.files[Path("models", merged_id, weights_file.name)] = intact_file
                for file in _list_files(source.directory.model(model_id), "*"):
                    if file.name not in (weights_file.name, CHECKPOINT):
                        self.files.setdefault(Path("models", merged_id, file.name), file)

    def _select_checkpoints(self) -> None:
        """For each training without weights, select the intact checkpoint with the highest step."""
        steps: dict[str, int] = {}
        for source in self.inputs:
            for file in _list_files(source.directory.path, f"models/*/{CHECKPOINT}"):
                try:
                    with safe_open(file, "numpy") as checkpoint:
                        step = json.loads(checkpoint.metadata()["progress"])["step"]
                except (SafetensorError, KeyError, TypeError, ValueError):
                    source.directory.report_damage(file)
                    continue
                model_id = file.parent.name
                has_weights = Path("models", model_id, source.directory.weights(model_id).name) in self.files
                if not has_weights and step > steps.get(model_id, -1):
                    steps[model_id], self.files[Path("models", model_id, CHECKPOINT)] = step, file

    def _select_results(self) -> None:
        """Of several results for one cell, the lowest accuracy is current and the others are set aside."""
        candidates: dict[str, list[Result]] = defaultdict(list)
        for source in self.inputs:
            for name, record in source.results.items():
                cell_id = _strip_archive_suffix(name)
                model = source.models.get(source.row_ids[cell_id], record)
                is_current = name == cell_id and model["weights_digest"] == record["weights_digest"]
                result = Result(record, source.directory.evaluation(name), name.removeprefix(cell_id), is_current)
                candidates[self.get_cell_id(source, cell_id)].append(result)
        for cell_id, results in candidates.items():
            self.conflict_count += len({result.key for result in results if result.is_current}) > 1
            results.sort(key=lambda result: (not result.is_current, sum(result.record["survived"]), result.key))
            selected_keys: set[str] = set()
            for result in results:
                if result.key in selected_keys:
                    continue
                selected_keys.add(result.key)
                if (name := cell_id + result.archive_suffix) in self.results:
                    name = f"{cell_id}{SET_ASIDE}{result.key}"
                self.results[name] = result.record
                for file in _list_files(result.directory, "*"):
                    if not file.match("chunk-*"):
                        self.files[Path("evals", name, file.name)] = file

    def _select_chunks(self) -> None:
        for source in self.inputs:
            for file in _list_files(source.directory.path, "evals/*/chunk-*"):
                try:
                    read_outcome(file)
                except DamagedFile:
                    source.directory.report_damage(file)
                    continue
                cell_id = self.get_cell_id(source, file.parent.name)
                if cell_id not in self.results or self.results[cell_id]["weights_digest"] not in file.name:
                    self.files.setdefault(Path("evals", cell_id, file.name), file)

    def _select_other_files(self) -> None:
        selected: set[tuple[Path, str]] = set()
        for source in self.inputs:
            directory = source.directory
            for file in _list_files(directory.path, *METADATA_PATTERNS):
                if directory.read(file) is not None:
                    self.files.setdefault(file.relative_to(directory.path), file)
            renamed = {
                directory.examples(row_id): directory.examples(self.get_row_id(source, row_id))
                for row_id in source.digests
            }
            for file in _list_files(directory.path, *OUTPUT_PATTERNS):
                if file.is_relative_to(directory.transfers) and not read_transfer(directory, file):
                    continue
                path = renamed.get(file, file).relative_to(directory.path)
                base_path = path.with_stem(DUPLICATE_SUFFIX.sub("", path.stem) or path.stem)
                file_digest = content_digest(file.read_bytes())
                if (base_path, file_digest) not in selected:
                    selected.add((base_path, file_digest))
                    duplicate_path = base_path.with_stem(f"{base_path.stem}{COPY}{file_digest[:6]}")
                    self.files[duplicate_path if path in self.files else path] = file


def _strip_archive_suffix(cell_id: str) -> str:
    return cell_id.partition(SET_ASIDE)[0]


def _list_files(directory: Path, *patterns: str) -> list[Path]:
    files = (file for pattern in patterns for file in directory.glob(pattern))
    return sorted(file for file in files if file.is_file() and not file.name.startswith("."))
