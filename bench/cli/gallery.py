"""`bench gallery`."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from bench.cli.config import Composer, Run
from bench.cli.inherit import inherited_settings
from bench.cli.terminal import counted, printable
from bench.data.batches import read_tensors
from bench.data.sampling import sample_order
from bench.devices.hardware import default_device
from bench.errors import require
from bench.evaluation.api import Evaluation, evaluate
from bench.evaluation.protocols import Protocol
from bench.models.stored import stored_model
from bench.planning.planner import Planner
from bench.planning.previews import as_pictures, random_extremes
from bench.planning.threats import Laddered, listed_ladder
from bench.report.plots.pictures import RANDOM_EXTREMES, Strip, gallery
from bench.report.plots.style import shortened
from bench.resolution import is_small
from bench.store.catalogue import Catalogue
from bench.store.files import write_whole
from bench.store.folder import SweepFolder
from bench.store.identity import digest, slug
from bench.units import as_written

MOST_IMAGES = 8
CANDIDATES = 64
EXAMPLES_NOTE = (
    "Each caption is the model's prediction; ✗ marks a wrong one. Where the image held, it shows the attack's best try."
)


def main(options: Namespace) -> int:
    for run in Composer(options.config_dir).runs(options.overrides, options.multirun):
        _draw(run)
    return 0


def _draw(run: Run) -> None:
    planner = Planner(inherited_settings(run))
    settings, data, folder = planner.settings, planner.data, SweepFolder(planner.out)
    count = settings.gallery.images
    if is_small(data.shape):
        # A few small images gain nothing from threads, whose waiting for each other is very slow on a busy machine.
        torch.set_num_threads(1)
    require(1 <= count <= MOST_IMAGES, f"gallery.images={count} must be from 1 to {MOST_IMAGES}")
    names = planner.column_names()
    if not folder.exists and not {"columns", "experiment"} & set(run.keys):
        others = [name for name in settings.distortions if listed_ladder(settings.distortions, name, data)]
        names = list(dict.fromkeys([*names, *others]))
    threats = sorted(map(planner.threat, names), key=lambda threat: -len(threat.ladder))
    candidates = sample_order(data.test.labels, settings.eval.seed)[: CANDIDATES if settings.row else count]
    images, labels = read_tensors(data.test, candidates, torch.device("cpu"))

    if settings.row is None:
        stem, action = f"distortions-{slug(data.name)}", f"draw {counted(len(images), 'image')}"
    else:
        row = Catalogue(SweepFolder.existing(planner.out)).row(settings.row)
        model = stored_model(folder, row.id, device := default_device(settings.launcher.device))
        with torch.no_grad():
            correct = (model(images.to(device)).argmax(1).cpu() == labels).nonzero().flatten()[:count]
        require(
            len(correct), f"{row.name} classifies none of {len(images)} images correctly, so there is nothing to attack"
        )
        for threat in threats:
            planner.ensemble.check_distortion(threat.distortion)
        stem, action = folder.examples(row.id).stem, f"attack {row.name} on {counted(len(correct), 'image')}"
    file = folder.gallery / f"{'-'.join(filter(None, [stem, settings.variant and digest(settings.variant)[:6]]))}.png"
    if settings.dry_run:
        print(printable(f"would {action} under {', '.join(threat.name for threat in threats)}"))
        print(f"would write {file}")
        return

    if settings.row is None:
        blocks = [[_random_strip(threat, image, seed) for threat in threats] for seed, image in enumerate(images)]
        figure = gallery(blocks, "The distortions at each rung", data.name, [RANDOM_EXTREMES])
    else:
        attack, given = _unchecked(planner), (images[correct], labels[correct], data.classes)
        strips = [attacked_strips(attack, model, threat, *given) for threat in threats]
        about = f"{row.name}, {data.split_name} split, protocol {settings.protocol.name}"
        figure = gallery(list(zip(*strips, strict=True)), "Adversarial examples", about, [EXAMPLES_NOTE])
    write_whole(file, figure.content("png"))
    print(file)


def _random_strip(threat: Laddered, image: Tensor, seed: int) -> Strip:
    return Strip.of_ladder(
        threat.title, as_pictures(random_extremes(threat.distortion, image, threat.ladder, seed)), threat.ladder
    )


def _unchecked(planner: Planner) -> Callable[..., Evaluation]:
    settings, attacks = planner.settings, [(attack, budget._asdict()) for attack, budget in planner.ensemble.attacks]
    protocol = Protocol("gallery", attacks=attacks, checks=False)
    return partial(evaluate, protocol=protocol, seed=settings.eval.seed, tuned=settings.launcher.tuned)


def attacked_strips(
    attack: Callable[..., Evaluation],
    model: torch.nn.Module,
    threat: Laddered,
    images: Tensor,
    labels: Tensor,
    classes: Sequence[str],
) -> list[Strip]:
    columns = [images]
    # Each rung on its own, since the ladder search skips those below the first that holds.
    for eps in threat.ladder:
        size = as_written([eps], threat.distortion.white)
        examples = attack(model, images, labels, threat.distortion, size, keep_examples=True).examples
        assert examples is not None
        columns.append(examples[:, 0])
    strips = []
    for pictures, label in zip(torch.stack(columns, 1), labels.tolist(), strict=True):
        with torch.no_grad():
            predictions = model(pictures.to(next(model.buffers()).device)).argmax(1).tolist()
        strip = Strip.of_ladder(threat.title, as_pictures(pictures), threat.ladder)
        verdicts = [
            f"{'✗ ' * (each != label)}{shortened(classes[each], 11 if is_small(images.shape) else 22)}"
            for each in predictions
        ]
        strips.append(
            strip._replace(
                captions=[f"{size}\n{verdict}" for size, verdict in zip(strip.captions, verdicts, strict=True)]
            )
        )
    return strips
