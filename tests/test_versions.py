"""A change of behaviour must raise a version, or stored results would be reused.

When a test here fails on purpose: raise the version, and add the new figure to versions.json under it. Never change
the figure of a version that has been released.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import DISTORTIONS, ladder, recipe
from torch import nn

import bench
from bench.control import Control
from bench.data.loading import load_data
from bench.data.source import DataSettings
from bench.devices.fast_path import FastPath
from bench.distortions.threat import Threat
from bench.evaluation import protocols
from bench.models.blueprint import trainable
from bench.models.settings import ModelSettings
from bench.training import settings as training_settings
from bench.training.trainer import Trainer

GOLDEN = json.loads(Path(__file__).with_name("versions.json").read_text())
SIZES = {"fog": [128, 256], "gabor": [6.25, 12.5], "snow": [0.0625, 0.125], "ua_snow": [4, 6]}
"""At larger sizes ua_snow saturates a 32 px image, and its gradient is the rounding error of the CPU's FFT."""


def assert_unchanged(name, version, figures, tolerance):
    key, figures = f"{name} {version}", [round(float(each), 5) for each in figures]
    assert figures == pytest.approx(GOLDEN.get(key, []), rel=tolerance, abs=tolerance), f"{json.dumps(key)}: {figures}"


def draws(count):
    return bench.Draws.seeded(0, torch.arange(count))


@pytest.mark.parametrize("name", DISTORTIONS)
def test_a_distortion(name):
    distortion, random = bench.distortion(name), draws(2)
    sizes = SIZES.get(name) or ladder(name, "imagenet100")
    threat = Threat.draw(distortion, random.uniform(3, 32, 32), torch.tensor(sizes[:2]).float(), random).redrawn(
        random, 0
    )
    weights, start = random.normal(3, 32, 32), threat.start(random).requires_grad_()
    (gradient,) = torch.autograd.grad(threat.render(start), start, weights)
    points = start.detach(), threat.feasible.ascend(start.detach(), gradient, 0.3)
    figures = [((threat.render(point) - threat.images) * weights).sum() for point in points]
    assert_unchanged(name, distortion.version, [*figures, distortion.nested, distortion.rugged], 2e-3)


@pytest.mark.parametrize(
    ("name", "attack"),
    [
        ("standard", "l2"),
        ("standard", "fog"),
        ("thorough", "l2"),
        ("random", "l2"),
        ("kang2019", "l2"),
        ("ua2023", "pixel"),
    ],
)
def test_a_protocol(name, attack):
    random = draws(6)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 6), nn.Tanh(), nn.Linear(6, 6, bias=False))
    model[1].weight.data, model[3].weight.data = random.normal(64) / 4, random.normal(6)
    model[1].bias.data = -model[1].weight.data.sum(1) / 2
    images = random.uniform(1, 8, 8)
    sizes = ["0.5/255", 40] if attack == "l2" else [0.5, 40]
    result = bench.evaluate(
        model, images, model(images).argmax(1), attack, sizes, name, keep_examples=True, tuned=False
    )
    change = (result.examples - images[:, None]).abs().mean()
    assert_unchanged(
        f"{name} on {attack}",
        protocols.VERSION,
        [result.survived.sum(), result.passes, result.check_passes, 100 * change],
        0.02,
    )


@pytest.mark.parametrize("name", ["standard", "kang2019"])
def test_the_trainer(name, tmp_path):
    training = training_settings.Training(name, 0, 1, 48, 16, 0.02, 1e-2, 0.3, [], True, 0, steps=2, random_eps=True)
    training = replace(training, targeted=recipe(name).targeted, optimiser=recipe(name).optimiser)
    blueprint = trainable(ModelSettings(arch="small"), [1, 32, 32], 10)
    trainer = Trainer(
        blueprint, training, [(bench.distortion("l2"), 600)], load_data(DataSettings()), torch.device("cpu"), FastPath()
    )
    trainer.run(tmp_path / "checkpoint", Control())
    assert_unchanged(
        f"{name} recipe",
        training_settings.VERSION,
        100 * trainer.model.eval()(draws(1).uniform(1, 32, 32))[0, :3].detach(),
        0.01,
    )
