"""Runs one task, under any launcher."""

import math
import platform
import sys
import time
from contextlib import closing, nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.control import Control, Interrupted, NotTrained
from bench.data.batches import read_ahead, read_tensors
from bench.data.folders import FolderSplit
from bench.data.loading import load_data
from bench.data.sampling import evaluation_sample
from bench.data.source import Data
from bench.devices.fast_path import FastPath
from bench.devices.hardware import device_name
from bench.errors import require
from bench.evaluation.ensemble import Ensemble
from bench.evaluation.evaluator import Evaluator
from bench.evaluation.protocols import chunks_at_once
from bench.launch.input_monitor import InputMonitor, monitor_inputs
from bench.models.stored import (
    capture_trained_model,
    check_source,
    get_build_seed,
    read_state,
    serialised,
    store_model,
    stored_model,
    weights_are_intact,
)
from bench.models.surrogate import probe_size
from bench.planning.jobs import EvalJob, Task, TrainJob, as_planned
from bench.store.claims import claim
from bench.store.extension_history import list_column_identities, list_model_identities
from bench.store.files import DamagedFile
from bench.store.folder import SweepFolder
from bench.store.identity import slug
from bench.store.outcome import Outcome
from bench.store.outcome_files import StoredOutcome, is_finished, read_outcome, store_evaluation, write_outcome
from bench.store.records import Record
from bench.training.distributed import ProcessGroup
from bench.training.methods.registry import assembled
from bench.training.state import numbers_of
from bench.training.trainer import Trainer


@dataclass
class Worker:
    folder: SweepFolder
    device: torch.device
    control: Control
    launcher: str
    """Names the launcher and what it asked for, so that later estimates use the timings of like jobs."""
    readers: int = 1
    tuned: bool | None = None

    def run(self, task: Task) -> None:
        processes = ProcessGroup(self.device)
        fast = FastPath.on(self.device, self.tuned, self.control.warn)
        with claim(self.folder, task.key, self.control.stop_if_requested) if processes.is_main else nullcontext():
            if isinstance(task.job, TrainJob):
                self._train(task.job, processes, fast)
            else:
                self._evaluate(task.job, task.chunks, fast)

    def _environment(self) -> dict[str, Any]:
        return {
            "launcher": self.launcher,
            "device": device_name(self.device),
            "threads": torch.get_num_threads(),
            "python": platform.python_version(),
            "torch": torch.__version__,
            "crossthreat": version("crossthreat"),
        }

    def _load_data(self, job: TrainJob | EvalJob) -> Data:
        data = load_data(job.dataset)
        for split in (data.test, data.train):
            if isinstance(split, FolderSplit):
                split.fallback_cache = self.folder.digest_cache
        return data

    def _train(self, job: TrainJob, processes: ProcessGroup, fast: FastPath) -> None:
        folder = self.folder
        record = folder.model_record(job.id)
        if processes.any(processes.is_main and bool(record and weights_are_intact(folder, job.id, record)))[0]:
            return
        data = self._load_data(job)
        require(data.train and data.train_identity["fingerprint"] == job.contents, _changed(data))
        if job.start and folder.model_record(job.start) is None:
            raise NotTrained("the training of the row that it starts from has not finished")
        checkpoint = folder.model(job.id) / "checkpoint.safetensors"
        with monitor_inputs(folder, list(list_model_identities(job.definition))) as monitor:
            trainer, build_seed = self._build_trainer(job, data, fast, checkpoint)
            monitor.save_late_inputs()
            curves = folder.scratch / "tensorboard" / f"{slug(job.row)}-{job.id[-6:]}"
            progress = trainer.run(checkpoint, self.control, self.readers, curves)
            monitor.save_late_inputs()
        if processes.is_main:
            run: Record = {"seconds": progress.seconds, "planned_passes": job.passes, "processes": processes.size}
            run |= {"resumed_at": progress.resumed_at, **fast.record(), **self._environment()}
            scalars = trainer.collect_changed_scalars()
            state, record = capture_trained_model(job.blueprint, trainer.model, build_seed, scalars, self.device)
            record |= {"definition": job.definition, "history": progress.history, "run": run, "build_seed": build_seed}
            store_model(
                folder,
                job.id,
                serialised(state),
                record | ({"method": numbers_of(trainer.method)} if job.method else {}),
            )

    def _build_trainer(self, job: TrainJob, data: Data, fast: FastPath, checkpoint: Path) -> tuple[Trainer, int]:
        """Return the trainer, and the seed under which its model was constructed."""
        folder, blueprint, first_weights, seed = self.folder, job.blueprint, None, job.training.seed
        distortions = [(as_planned(name, identity, folder), eps) for name, identity, eps in job.distortions]
        if job.start:
            first_weights, parent = read_state(folder, job.start)
            seed = get_build_seed(parent) if blueprint.source == "factory" else seed
        method = assembled(job.method, folder)
        trainer = Trainer(
            blueprint, job.training, distortions, data, self.device, fast, method, first_weights, seed, checkpoint
        )
        check_source(folder, blueprint, trainer.model, job.source)
        return trainer, seed

    def _evaluate(self, job: EvalJob, numbers: range, fast: FastPath) -> None:
        model = self.folder.model_record(job.model_id)
        if model is None:
            raise NotTrained("its row's training has not finished")
        if is_finished(self.folder, job.id, model):
            return
        data = self._load_data(job)
        require(data.test_identity["fingerprint"] == job.contents, _changed(data))
        self._evaluate_chunks(job, model, data, numbers, fast)
        # Under a claim, so that of two shards that end together the second sees the first one's chunks.
        with claim(self.folder, f"{job.id}@join"):
            if all(self.folder.chunk(job.id, model, number).exists() for number in job.chunks):
                self._evaluate_chunks(job, model, data, job.chunks, fast)  # Only those that are damaged.
                self._join(job, model, [read_outcome(self.folder.chunk(job.id, model, each)) for each in job.chunks])

    def _saved(self, job: EvalJob, model: Record, number: int) -> Outcome | None:
        try:
            return read_outcome(self.folder.chunk(job.id, model, number), with_images=False).outcome
        except DamagedFile as error:
            print(f"{error}; that chunk is evaluated again", file=sys.stderr)
        except FileNotFoundError:
            pass
        return None

    def _evaluate_chunks(self, job: EvalJob, model: Record, data: Data, numbers: range, fast: FastPath) -> None:
        """Those of them that are not saved yet, and the first, on which the others depend."""
        first = self._saved(job, model, 0)
        missing = [0] * (first is None) + [each for each in numbers if each and not self._saved(job, model, each)]
        if not missing:
            return
        with monitor_inputs(self.folder, list(list_column_identities(job.column))) as monitor:
            self._attack_chunks(job, model, data, missing, first, fast, monitor)

    def _attack_chunks(
        self,
        job: EvalJob,
        model: Record,
        data: Data,
        missing: list[int],
        first: Outcome | None,
        fast: FastPath,
        monitor: InputMonitor,
    ) -> None:
        column, size = job.column, job.chunk_size
        network = stored_model(self.folder, job.model_id, self.device)
        distortion = as_planned(column.attack, column.distortion, self.folder)
        ensemble = Ensemble.as_planned(column.protocol, self.folder).against_training(job.training_steps)
        evaluator = Evaluator(network, distortion, column.ladder, ensemble, column.seed, fast, job.batch_size)
        sample = evaluation_sample(data.test.labels, column.images, column.seed)
        evaluator.probe, _ = read_tensors(data.test, sample[: probe_size(data.shape)], self.device)
        spans = _spans(missing, chunks_at_once(data.shape, fast.graphs))
        samples = [sample[span.start * size : span.stop * size] for span in spans]
        with closing(read_ahead(data.test, samples, self.device, self.readers)) as tensors:
            for span, indices, (images, labels) in zip(spans, samples, tensors, strict=True):
                self.control.stop_if_requested()
                evaluator.pulse, started = _StopCheck(self.control), time.monotonic()
                outcome = evaluator.chunk(images, labels, span.start * size, first)
                first = first or outcome
                monitor.save_late_inputs()
                run: Record = {"seconds": (time.monotonic() - started) / len(span), "batch_size": evaluator.batch_size}
                run |= fast.record() | self._environment()
                parts = np.split(indices, range(size, len(indices), size))
                for number, own, part in zip(span, parts, outcome.split(size), strict=True):
                    ids = [data.test.ids[index] for index in own]
                    write_outcome(self.folder.chunk(job.id, model, number), ids, data.test.labels[own], part, run)
                self.control.report((missing.index(span[-1]) + 1) / len(missing))

    def _join(self, job: EvalJob, model: Record, chunks: list[StoredOutcome]) -> None:
        outcome = Outcome.join([chunk.outcome for chunk in chunks])
        run: Record = chunks[0].run | {
            "seconds": sum(chunk.run["seconds"] for chunk in chunks),
            "batch_size": min(chunk.run["batch_size"] for chunk in chunks),
            "planned_passes": job.passes,
            "dropped": {name: cause for chunk in chunks for name, cause in chunk.run.get("dropped", {}).items()},
        }
        run["search"] = [name for name in run["search"] if name not in run["dropped"]]
        images = [image for chunk in chunks for image in chunk.images]
        labels = np.concatenate([chunk.labels for chunk in chunks])
        store_evaluation(self.folder, job.id, job.definition, model, StoredOutcome(images, labels, outcome, run))


def _spans(numbers: list[int], longest: int) -> list[range]:
    """Runs of consecutive numbers."""
    spans: list[range] = []
    for number in numbers:
        if spans and spans[-1].stop == number and len(spans[-1]) < longest:
            spans[-1] = range(spans[-1].start, number + 1)
        else:
            spans.append(range(number, number + 1))
    return spans


class _StopCheck:
    """Stops a chunk once the grace after a request to stop has run out."""

    def __init__(self, control: Control) -> None:
        self.control, self.deadline = control, math.inf

    def __call__(self) -> None:
        if self.control.stop_requested():
            self.deadline = min(self.deadline, time.monotonic() + self.control.grace_seconds)
            if time.monotonic() >= self.deadline:
                raise Interrupted


def _changed(data: Data) -> str:
    return f"the files of {data.name} have changed since this job was planned; run again"
