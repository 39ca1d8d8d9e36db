"""A sweep folder with given outcomes and no models, for testing and timing the report at any size."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from bench.evaluation.ensemble import Ensemble
from bench.evaluation.protocols import named_protocol
from bench.shipped import option_files, read_yaml
from bench.store.cells import NORMAL, SWEEP, Cell, Column, Row
from bench.store.folder import SweepFolder
from bench.store.identity import digest
from bench.store.outcome import SURVIVED, Outcome
from bench.store.outcome_files import StoredOutcome, store_evaluation
from bench.store.plans import StoredPlan

RUN = {
    "seconds": 1.0,
    "device": "none",
    "threads": 1,
    "torch": "0",
    "python": "0",
    "crossthreat": "0",
    "launcher": "none",
    "planned_passes": 1.0,
}


def row(train: str, rung: int = 0, seed: int = 0, **fields) -> Row:
    sizes = [float(2**rung)] if rung else []
    title = "Normal" if train == NORMAL else _entry(train).get("label", train)
    name = f"{train}-{rung}-s{seed}"
    about = {
        "name": name,
        "dataset": "made-up",
        "arch": "none",
        "recipe": "standard",
        "title": title,
        "epochs": 3,
    } | fields
    return Row(id=digest(about), train=train, train_eps=sizes, train_rung=rung, seed=seed, **about)


def _entry(name: str) -> dict:
    return read_yaml(file) if (file := option_files("distortion").get(name)) else {}


def column(attack: str, images: int, ladder: list[float] | None = None, protocol: str = "standard", **fields) -> Column:
    entry = _entry(attack)
    settings = {key: value for key, value in entry.items() if key in ("norm", "allow_tiny")}
    distortion = {"target": entry.get("_target_", attack), "settings": settings, "version": 1, "source": []}
    sizes = [float(eps) for eps in ladder or entry["ladders"]["cifar10"]]
    data = {"fingerprint": "", "shape": [3, 32, 32], "classes": 10}
    return Column(
        attack,
        entry.get("label", attack),
        sizes,
        distortion,
        "made-up",
        data,
        Ensemble.of(named_protocol(protocol)).definition,
        images,
        0,
        **{"split": "test"} | fields,
    )


def outcome(robust: np.ndarray | list[int], rungs: int, flags: tuple[str, ...] = ()) -> Outcome:
    """`robust` has, per image, how many rungs it survives, and −1 if it is misclassified clean."""
    robust = np.asarray(robust)[:, None]
    broken_at = np.where(np.arange(rungs) < robust, SURVIVED, np.where(robust < 0, 0, 3 * (rungs - np.arange(rungs))))
    correct = int((robust >= 0).sum())
    return Outcome(
        robust[:, 0] >= 0, broken_at, list(flags), [], 100.0 * len(robust), 0.0, len(robust), [correct] * rungs
    )


def plausible(one_row: Row, one_column: Column) -> Outcome:
    """Better against its own distortion and at larger training sizes, with the same clean images for every attack."""
    clean = np.random.default_rng(int(one_row.id, 16)).random(one_column.images) < 0.92 - 0.02 * one_row.train_rung
    transfer = (
        1.0 if one_row.train == one_column.attack else int(digest([one_row.train, one_column.attack]), 16) % 9 / 8 - 0.3
    )
    rungs = len(one_column.ladder)
    share = 0.25 + 0.09 * one_row.train_rung * transfer
    robust = np.random.default_rng(int(digest([one_row.id, one_column.attack]), 16)).binomial(
        rungs, share, one_column.images
    )
    return outcome(np.where(clean, robust, -1), rungs)


def write_sweep(
    path: Path, rows: list[Row], columns: list[Column], result: Callable[[Row, Column], Outcome | None] = plausible
) -> Path:
    """A cell for which `result` gives None is planned but not finished."""
    folder = SweepFolder(path)
    folder.create()
    cells = [Cell(digest([each.id, asdict(other)]), each, other) for each in rows for other in columns]
    StoredPlan.of(SWEEP, cells, []).save(folder)
    model = {"definition": {}, "weights_digest": "", "weights_bytes": 0}
    for each in rows:
        robust = [{"train_robust": 30.0 + 5 * epoch, "held_out_robust": 30.0 + 3 * epoch} for epoch in range(3)]
        history = [
            {"epoch": epoch, **(values if each.train_eps else dict.fromkeys(values))}
            for epoch, values in enumerate(robust, 1)
        ]
        folder.finish(folder.model(each.id), model | {"history": history})
    ids = [str(number) for number in range(max(each.images for each in columns))]
    for cell in cells:
        if found := result(cell.row, cell.column):
            count = len(found.clean)
            store_evaluation(folder, cell.id, {}, model, StoredOutcome(ids[:count], np.arange(count) % 10, found, RUN))
    return path
