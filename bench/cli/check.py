"""`bench check`."""

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.attacks.fixed_steps import untargeted
from bench.attacks.published.base import refuse_moved_hooks
from bench.cli.config import Composer
from bench.data.batches import read_tensors
from bench.data.loading import load_data
from bench.data.sampling import sample_order
from bench.devices.capture import Captured
from bench.devices.fast_path import GRAPHS, FastPath
from bench.devices.hardware import default_device
from bench.distortions.base import Distortion
from bench.distortions.contract import Contract
from bench.distortions.registry import built, defined
from bench.distortions.threat import Threat
from bench.draws import Draws
from bench.errors import UsageError, unknown
from bench.models.blueprint import trainable
from bench.planning.launcher import Launcher
from bench.planning.settings import Settings, as_list
from bench.planning.threats import entry, listed_ladder, sizes_of
from bench.planning.trained_rows import TrainingPlanner
from bench.store.cells import YARDSTICK

IMAGES = 6
OTHER_SHAPES = ((3, 32, 32), (1, 32, 32), (3, 30, 45), (3, 224, 224))


def main(options: Namespace) -> int:
    for_method = [f"method={options.name}"] * any(each.lstrip("+").startswith("method.") for each in options.overrides)
    (run,) = Composer(options.config_dir).runs([*for_method, *options.overrides], multirun=False)
    settings, name = run.settings(), options.name
    if name in settings.distortions:
        return _check_distortion(settings, name)
    if name.partition("+")[0] in settings.methods:
        return _check_method(settings, name)
    raise unknown("distortion or method", name, [*settings.distortions, *settings.methods])


def _faults(findings: Iterable[tuple[str, str | None]]) -> int:
    count = 0
    for clause, fault in findings:
        print(f"  {'FAIL' if fault else 'ok  '}  {clause}" + (f": {fault}" if fault else ""), flush=True)
        count += fault is not None
    return count


def _say_if_captured(cause: str | None) -> None:
    slower = f"  note  A GPU would run it without CUDA graphs, which is slower: {cause}"
    print(slower if cause else "  ok    A GPU can run it as a CUDA graph")


def _check_method(settings: Settings, name: str) -> int:
    """On the CPU, where a training repeats to the bit."""
    torch.set_num_threads(1)
    planner = TrainingPlanner(replace(settings, launcher=Launcher(device="cpu")))
    method, data = planner.method(name), planner.data
    blueprint = trainable(settings.model, list(data.shape), len(data.classes))
    trial = planner.trial(blueprint, [planner.row_threat(YARDSTICK)] if method.attacks else [], 1, method)
    print(f"{method.name} on {blueprint.name}, with a few batches of {data.name}:")
    if failed := _faults(trial.findings()):
        print(f"{name} breaks {failed} of the contract's clauses")
        return 1
    _say_if_captured(trial.why_not_captured())
    print(f"{name} keeps the contract")
    return 0


def _check_distortion(settings: Settings, name: str) -> int:
    found, data = entry(settings.distortions, name), load_data(settings.dataset)
    distortion = built(defined(name, found))
    # A distortion is checked before it is calibrated, so any of its ladders will do.
    sizes = listed_ladder(settings.distortions, name, data) or next(
        map(as_list, found.get("ladders", {}).values()), [1]
    )
    ladder = sizes_of(distortion, name, sizes, settings, data)
    images, _ = read_tensors(
        data.test, sample_order(data.test.labels, 0)[:IMAGES], default_device(settings.launcher.device)
    )

    print(f"{name} on {len(images)} images of {data.name}, {_shape(data.shape)}:")
    failed = _faults(Contract(distortion, images, ladder).findings())
    try:
        refuse_moved_hooks(distortion)
    except UsageError as error:
        print(f"  FAIL  {error}")
        return 1
    if failed:
        print(f"{name} breaks {failed} of the contract's clauses")
        return 1
    # Other shapes fail nothing: a sweep on such data would be refused when it is planned.
    for shape in (shape for shape in OTHER_SHAPES if shape != data.shape):
        others = F.interpolate(images[:2].mean(1, keepdim=True), shape[1:]).repeat(1, shape[0], 1, 1)
        fault = next((fault for _, fault in Contract(distortion, others, ladder).findings() if fault), None)
        print(
            f"  note  It would not do for images of {_shape(shape)}: {fault}"
            if fault
            else f"  ok    All of that at {_shape(shape)}"
        )
    _say_if_captured(_why_not_captured(distortion, images[:2], ladder[-1]))
    print(f"{name} keeps the contract")
    return 0


def _why_not_captured(distortion: Distortion, images: Tensor, eps: float) -> str | None:
    """Tries one step of the training's attack, which draws a context, renders and projects."""
    draws, labels = (
        Draws.seeded(0, torch.arange(len(images), device=images.device)),
        images.new_zeros(len(images)).long(),
    )
    attacked = torch.zeros_like(images)

    def attack() -> None:
        threat = Threat.draw(distortion, images, images.new_full((len(images),), eps), draws)
        latent = untargeted(threat, labels, 1, draws).last_latent(lambda pixels: pixels.flatten(1))
        attacked.copy_(threat.redrawn(draws, "last").render(latent))

    Captured(attack, [[attacked]], fast := FastPath(graphs=True))()
    return fast.dropped.get(GRAPHS)


def _shape(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))
