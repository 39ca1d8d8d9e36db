"""Tries each row's examples on every row, in this process. What a source found is stored before the next begins."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from bench.data.batches import read_ahead
from bench.data.sampling import evaluation_sample
from bench.data.source import Data
from bench.devices.fast_path import FastPath
from bench.draws import Draws
from bench.evaluation.protocols import chunk_size, chunks_at_once
from bench.evaluation.transfer import Source, as_fact, fooled_by
from bench.interrupts import stop_if_interrupted
from bench.models.stored import stored_model
from bench.planning.jobs import as_planned
from bench.store.cells import Cell
from bench.store.folder import SweepFolder
from bench.store.outcome_files import read_outcome
from bench.store.transfers import SourceId, TransferReader, store_transfer, transfer_file


@dataclass
class TransferRun:
    folder: SweepFolder
    cells: list[Cell]
    """Finished, and all of one column."""
    data: Data
    steps: int
    device: torch.device
    fast: FastPath
    batch_size: int | None

    def backlog(self, reader: TransferReader, scheduled_files: set[Path]) -> Iterator[tuple[Cell, list[Cell]]]:
        """Each source with the targets that it has not been tried on. It is its own target too.

        Skips the pairs in `scheduled_files` and adds the others, since a model may have several names or tables.
        """
        for source in self.cells:
            targets = []
            for target in self.cells:
                assert source.record and target.record
                source_id = SourceId.from_row(source.row, source.record)
                model_id, weights_digest = source_id
                file = transfer_file(self.folder, target.id, target.record, weights_digest, self.steps, model_id)
                if not (
                    file in scheduled_files or reader.has_transfer(target.id, target.record, source_id, self.steps)
                ):
                    scheduled_files.add(file)
                    targets.append(target)
            if targets:
                yield source, targets

    def run(self, source: Cell, targets: list[Cell]) -> list[str]:
        """Returns the targets whose verdicts depend on luck. The best of many tries there would be a lucky draw."""
        assert source.record
        column, shape = source.column, self.data.shape
        distortion = as_planned(column.attack, column.distortion, self.folder)
        model = stored_model(self.folder, source.row.id, self.device)
        maker = Source.of(model, distortion, column.ladder, column.seed, self.steps, self.fast, self.batch_size)
        maker.evaluator.pulse = stop_if_interrupted
        sample = evaluation_sample(self.data.test.labels, column.images, column.seed)
        size = chunk_size(shape) * chunks_at_once(shape, self.fast.graphs)
        parts = np.split(sample, range(size, len(sample), size))
        verdicts: dict[str, list[tuple[np.ndarray, bool]]] = {each.id: [] for each in targets}
        with closing(read_ahead(self.data.test, parts, self.device, readers=1)) as tensors:
            for number, (images, labels) in enumerate(tensors):
                examples = maker.examples(images, labels, number * size)
                places = torch.arange(len(images), device=self.device) + number * size
                draws = Draws.seeded(column.seed, places).fork(type(distortion).__name__)
                for target in targets:
                    stop_if_interrupted()
                    # One at a time, since a table's models need not fit in memory together.
                    judged = stored_model(self.folder, target.row.id, self.device)
                    verdicts[target.id].append(fooled_by(judged, examples, labels, draws, self.batch_size))
        lucky = []
        for target in targets:
            fooled, is_random = zip(*verdicts[target.id], strict=True)
            counts = not (distortion.random_render or any(is_random))
            outcome = read_outcome(self.folder.outcomes(target.id), with_images=False).outcome
            model_id, weights_digest = SourceId.from_row(source.row, source.record)
            made_by = source.row.name, weights_digest, self.steps
            fact = as_fact(*made_by, np.concatenate(fooled), outcome.clean, outcome.survived, counts, model_id)
            assert target.record
            store_transfer(self.folder, target.id, target.record, fact)
            lucky += [] if counts else [target.row.name]
        return lucky
