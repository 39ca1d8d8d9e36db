"""Folding, half precision and PyTorch's flags. Each shortcut is checked, and one that is dropped is named."""

import copy
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import TINY, finished, ladder
from torch import nn

import bench
from bench.devices.fast_path import FastPath
from bench.evaluation.ensemble import Ensemble
from bench.evaluation.evaluator import Evaluator
from bench.evaluation.protocols import named_protocol
from bench.models.blueprint import trainable
from bench.models.settings import ModelSettings
from bench.models.surrogate import Surrogate

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "settings",
    [
        ModelSettings(arch="small"),
        ModelSettings(arch="resnet10", width=8),
        ModelSettings(arch="resnet20"),
        ModelSettings(arch="wrn28", width=16),
        ModelSettings(arch="resnet18"),
        ModelSettings("timm", "mobilenetv3_small_050"),
    ],
    ids=lambda each: each.arch,
)
def test_the_folded_copy_follows_a_model_that_is_being_trained(settings, device):
    torch.manual_seed(0)
    model, images = trainable(settings, [3, 32, 32], 10).build().eval().to(device), torch.rand(4, 3, 32, 32).to(device)
    network = Surrogate(model, images, fast := FastPath(), 4)
    assert (list(fast.used), fast.dropped) == (["folded"], {})
    model.train()(images).square().mean().backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    network.refresh()
    tolerance = 1e-4 if device == "cpu" else 5e-3  # Outside an evaluation a GPU convolves in TF32.
    torch.testing.assert_close(network(images), model.eval()(images), atol=tolerance, rtol=10 * tolerance)


class Untraceable(nn.Sequential):
    def forward(self, images):
        return super().forward(images if len(images) < 10_000 else -images)


class Backwards(nn.Sequential):
    """Its copies have the same logits and the opposite gradient."""

    sign = 1

    def __deepcopy__(self, memo):
        twin = Backwards(*copy.deepcopy(list(self), memo))
        twin.sign = -1
        return twin

    def forward(self, images):
        return super().forward(images.detach() + self.sign * (images - images.detach()))


class Offset(nn.Sequential):
    """In bfloat16 its input is lost beside a large number."""

    def __init__(self, model):
        lift = nn.Conv2d(1, 1, 1).requires_grad_(False)
        lift.weight.fill_(1), lift.bias.fill_(512)
        super().__init__(lift, model)

    def forward(self, images):
        return self[1](self[0](images) - 512)


@pytest.mark.parametrize(
    ("wrapper", "causes"),
    [
        (Untraceable, {"folded": "in forward, test_shortcuts.py"}),
        (Backwards, {"folded": "cosine of only -1.00", "bfloat16": "cosine"}),
        (Offset, {"bfloat16": "it moved the logits"}),
    ],
)
def test_a_shortcut_that_fails_is_named_once_and_weakens_nothing(wrapper, causes, robust_model, fashion, bfloat16):
    arguments = fashion[0][:32], fashion[1][:32], "linf", [4, 16]
    with pytest.warns(UserWarning, match="running without") as notices:
        result = bench.evaluate(wrapper(copy.deepcopy(robust_model)), *arguments)
    assert len(notices) == len(causes) and result.dropped.keys() == causes.keys()
    assert all(cause in result.dropped[name] and name not in result.shortcuts for name, cause in causes.items())
    assert result.survived.sum() <= bench.evaluate(robust_model, *arguments, tuned=False).survived.sum() + 1


def test_a_sweep_names_a_dropped_shortcut_once_and_in_each_record(cli, tmp_path):
    (tmp_path / "branching.py").write_text(
        "from torch import nn\nfrom bench.models.networks import small\n\n"
        "class Net(nn.Sequential):\n    def forward(self, x):\n"
        "        return super().forward(x if x.sum() > 0 else -x)\n\n"
        "def build():\n    return Net(small([1, 32, 32], 10))\n"
    )
    model = ["model=factory", "model.factory=branching.build", "model.allow_chance=true", "--config-dir", tmp_path]
    printed = cli("evaluate", *TINY[1:], "out=out", *model, report=True)
    assert printed.count("running without folded batch norm") == 1
    records = [json.loads(file.read_text()) for file in tmp_path.glob("out/evals/*/record.json")]
    assert len(records) == len(finished(tmp_path / "out", "evals")) == 2
    assert all("branching.py:6" in record["run"]["dropped"]["folded"] for record in records)
    assert "branching.py:6" in (tmp_path / "out" / "report" / "index.html").read_text()


@pytest.mark.parametrize("name", ["linf", "l1", "fog"])
def test_the_search_in_bfloat16_and_in_rounds_is_as_strong(name, robust_model, fashion, bfloat16):
    arguments = robust_model, fashion[0][:50], fashion[1][:50], name, ladder(name, "fashion-mnist")
    plain, fast = (bench.evaluate(*arguments, tuned=tuned, training_steps=5) for tuned in (False, True))
    assert (plain.shortcuts, fast.shortcuts) == (["folded"], ["folded", "bfloat16"])
    assert fast.accuracy.mean() == pytest.approx(plain.accuracy.mean(), abs=1)


def test_what_bfloat16_misses_or_claims_by_a_hair_is_settled_in_float32(bfloat16):
    """Every image lies within a hair of breaking at ε = 8, on either side, where bfloat16 cannot tell."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.Linear(32, 2)).requires_grad_(False)
    towards = (model[2].weight[1] - model[2].weight[0]) @ model[1].weight
    model[2].bias[0] += model(torch.full((1, 1, 8, 8), 0.5)).diff().item() + 8 / 255 * towards.abs().sum()
    images, hair = 0.4 + 0.2 * torch.rand(60, 1, 8, 8), torch.linspace(-1e-4, 1e-4, 60)[:, None]
    worst_margin = model(images).diff() + 8 / 255 * towards.abs().sum()
    images += ((hair - worst_margin) * towards / towards.square().sum()).view_as(images)

    result = bench.evaluate(model, images, [0] * 60, "linf", [4, 8, 16], training_steps=0)

    assert "bfloat16" in result.shortcuts and result.flags == result.escalated_by == []
    assert result.survived.tolist() == [[True, bool(each < 0), False] for each in hair]


def test_a_batch_that_does_not_fit_is_halved(robust_model, fashion):
    def small_memory(images):
        if len(images) > 20:
            raise torch.OutOfMemoryError
        return robust_model(images)

    ensemble = Ensemble.of(named_protocol("standard")).against_training(5)
    evaluator = Evaluator(small_memory, bench.distortion("linf"), [8.0], ensemble, 0, FastPath(), batch_size=64)
    outcome = evaluator.chunk(*fashion, 0, None)
    assert evaluator.batch_size == 16
    expected = bench.evaluate(robust_model, *fashion, "linf", 8, training_steps=5, tuned=False)
    np.testing.assert_array_equal(outcome.survived, expected.survived)


FLAGS_SCRIPT = """
import sys, torch, bench
b, device = torch.backends, sys.argv[1]
owners = [b.cudnn.conv, b.cuda.matmul, b.mkldnn.conv, b.mkldnn.matmul]
torch.manual_seed(0)
layers = [torch.nn.Conv2d(3, 64, 1), torch.nn.Conv2d(64, 64, 3), torch.nn.Flatten(), torch.nn.Linear(2304, 16)]
model, images = torch.nn.Sequential(*layers).to(device), torch.rand(64, 3, 8, 8, device=device)
precise = __import__("copy").deepcopy(model).double()
for setting in [
    "pass",
    "b.fp32_precision = 'tf32'",
    "b.fp32_precision = 'none'; torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
    "b.cudnn.conv.fp32_precision = 'ieee'",
    "b.cudnn.conv.fp32_precision = b.cuda.matmul.fp32_precision = 'tf32'",
]:
    exec(setting)
    before, errors = [each.fp32_precision for each in [b, *owners]], []

    def watched(x):
        output = model(x)
        if not torch.is_grad_enabled() and not torch.is_autocast_enabled(device):
            assert [each.fp32_precision for each in owners] == ["ieee"] * 4, setting
            errors.append((output - precise(x.double())).abs().max())
        return output

    bench.evaluate(watched, images, model(images).argmax(1), "jpeg_linf", 1, bench.Protocol(steps=5), training_steps=0)
    assert max(errors) < 5e-6, (setting, max(errors))
    assert [each.fp32_precision for each in [b, *owners]] == before, setting
    if setting == "pass":
        assert b.cudnn.allow_tf32 and torch.get_float32_matmul_precision() == "highest"
"""


@pytest.mark.parametrize("device", DEVICES)
def test_verdicts_are_float32_whatever_the_user_has_allowed_and_the_flags_are_put_back(device):
    """In a process of its own, since some of these settings cannot be undone."""
    done = subprocess.run([sys.executable, "-c", FLAGS_SCRIPT, device], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
