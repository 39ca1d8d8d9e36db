"""`bench examples`."""

import io
import sys
from argparse import Namespace

import numpy as np
import torch

from bench.cli.config import Composer, Run
from bench.cli.dry_run import validate_model
from bench.cli.inherit import inherited_settings, shown_range
from bench.cli.terminal import counted, printable
from bench.data.batches import read_tensors
from bench.data.sampling import evaluation_sample
from bench.devices.hardware import default_device
from bench.errors import require
from bench.evaluation.api import evaluate
from bench.evaluation.protocols import USUAL_TRAINING_STEPS, Protocol
from bench.models.stored import stored_model
from bench.planning.planner import Planner
from bench.planning.threats import Laddered
from bench.report import export
from bench.report.adversarial import Adversarial
from bench.store.catalogue import Catalogue
from bench.store.cells import Row
from bench.store.files import write_whole
from bench.store.folder import SweepFolder
from bench.store.identity import slug
from bench.store.records import content_digest
from bench.units import GREY_LEVELS, as_written

USUAL_IMAGES = 32


def main(options: Namespace) -> int:
    for run in Composer(options.config_dir).runs(options.overrides, options.multirun):
        _save(run)
    return 0


def _save(run: Run) -> None:
    given = run.settings()
    require(given.out and given.row, "name a folder and its row, as in `bench examples row=linf columns=fog out=DIR`")
    catalogue = Catalogue(SweepFolder.existing(given.out or ""))
    row, settings = catalogue.row(given.row or ""), inherited_settings(run)
    planner, pixel_range = Planner(settings), shown_range(run, catalogue)
    available = len(planner.data.test.labels)
    wanted = settings.eval.images if "eval.images" in run.keys else min(USUAL_IMAGES, available)
    sample = evaluation_sample(planner.data.test.labels, available if wanted == "all" else wanted, settings.eval.seed)
    threats = [planner.threat(name) for name in planner.column_names()]
    for threat in threats:
        planner.ensemble.check_distortion(threat.distortion)
    for threat in threats:
        prefix = f"{slug(row.name)}_under_{slug(threat.name)}"
        if (found := _attacked(planner, catalogue, row, threat, sample, pixel_range)) is None:
            print(printable(f"would attack {row.name} with {threat.name} on {counted(len(sample), 'image')}"))
            print(f"would write {catalogue.folder.adversarial / prefix}-*.{{npz,csv}}, and .{{png,pdf}} if any breaks")
            continue
        arrays = io.BytesIO()
        np.savez_compressed(arrays, **found.arrays())
        files = {"npz": arrays.getvalue(), "csv": export.to_csv(found.listing()).encode()}
        if found.is_break.any():
            protocol = planner.ensemble.definition["name"]
            figure = found.figure(f"{row.name}, {planner.data.split_name} split, protocol {protocol}")
            files |= {ending: figure.content(ending) for ending in ("png", "pdf")}
        # By their content, so that other examples never take the place of these.
        stem = f"{prefix}-{content_digest(files['npz'])[:8]}"
        for ending, content in files.items():
            write_whole(catalogue.folder.adversarial / f"{stem}.{ending}", content)
        broken, correct = found.is_break.any(1).sum(), found.clean_is_correct.sum()
        print(
            printable(
                f"{row.name} gets {correct} of {len(sample)} images right, and {threat.name} broke {broken} of those"
            )
        )
        print(f"{catalogue.folder.adversarial / stem}.{{{','.join(files)}}}")


def _attacked(
    planner: Planner, catalogue: Catalogue, row: Row, threat: Laddered, sample: np.ndarray, pixel_range: int
) -> Adversarial | None:
    """Return None in a dry run, which loads and validates the model but does not attack it."""
    settings, data, ensemble = planner.settings, planner.data, planner.ensemble
    images, labels = read_tensors(data.test, sample, torch.device("cpu"))
    model = stored_model(catalogue.folder, row.id, device := default_device(settings.launcher.device))
    definition = (catalogue.model(row.id) or {})["definition"]
    if settings.dry_run:
        validate_model(model, images.to(device), labels.to(device))
        return None
    attacks = [(attack, budget._asdict()) for attack, budget in ensemble.attacks]
    result = evaluate(
        model,
        images,
        labels,
        threat.distortion,
        as_written(threat.ladder, threat.distortion.white),
        Protocol("examples", attacks=attacks, checks=ensemble.checks),
        settings.eval.seed,
        pixel_range=pixel_range,
        keep_examples=True,
        batch_size=settings.eval.batch_size,
        training_steps=definition.get("training", {}).get("steps", USUAL_TRAINING_STEPS),
        tuned=settings.launcher.tuned,
    )
    assert result.examples is not None and result.predictions is not None and result.is_break is not None
    if result.flags:
        print(f"under {threat.name} the attack failed a check: {', '.join(result.flags)}", file=sys.stderr)
    return Adversarial(
        title=threat.title,
        pixel_range=pixel_range,
        is_brightness=threat.distortion.white == GREY_LEVELS,
        ids=np.array([data.test.ids[index] for index in sample]),
        classes=np.array(data.classes),
        labels=labels.numpy(),
        sizes=result.epsilons,
        clean=images.numpy(),
        clean_is_correct=result.clean,
        adversarial=result.examples.numpy(),
        predictions=result.predictions,
        is_break=result.is_break,
    )
