"""A row is the whole model, including what its state dict omits."""

from itertools import count
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from support import finished, write
from user_code import EVALUATE, TRAIN, draw_tensor, write_user_code

import bench
from bench.control import Interrupted
from bench.errors import UsageError
from bench.models.unregistered import TENSOR_PREFIX, restore_unregistered

MODELS = """
import os, random, types
import numpy as np, torch
from torch import nn
import bench, nets

def load_head():
    head = nn.Linear(64, 10, bias=False)
    head.weight.data = torch.load("embeddings.pt")
    return nn.Sequential(nn.Dropout(), head)

class Holder(nn.Module):
    def __init__(self, value, function):
        super().__init__()
        self.value, self.function = value, function

    def forward(self, images):
        self.last_features = nn.functional.avg_pool2d(images, 4).flatten(1)
        return self.function(self.value, self.last_features)

def in_list():
    return Holder([load_head(), load_head()], lambda members, x: sum(member(x) for member in members))

def in_array():
    return Holder((1, {"a": torch.load("embeddings.pt").numpy()}), lambda v, x: x @ torch.from_numpy(v[1]["a"]).T)

def in_tuple():
    return Holder(types.SimpleNamespace(pair=(0, torch.load("embeddings.pt"))), lambda v, x: x @ v.pair[1].T)

def in_closure():
    embeddings = torch.load("embeddings.pt")
    return Holder(None, lambda _, x: x @ embeddings.T)

def in_buffer():
    holder = nn.Module()
    holder.register_buffer("embeddings", torch.load("embeddings.pt"), persistent=False)
    return Holder(holder, lambda v, x: x @ v.embeddings.T)

def from_environment():
    return Holder(int(os.environ["SHIFT"]), lambda shift, x: x[:, 27:37].roll(shift, 1))

class Permuted(nn.Module):
    def __init__(self, order):
        super().__init__()
        self.order, self.body = order, nets.linear()

    def forward(self, images):
        if self.order is None:
            self.order = torch.from_numpy(np.random.default_rng().permutation(32))
        return self.body(images[:, :, self.order])

def by_torch():
    return Permuted(torch.randperm(32))

def by_python():
    return Permuted(random.sample(range(32), 32))

def unseeded():
    return Permuted(np.random.default_rng().permutation(32))

def lazily():
    return Permuted(None)

class Annealed(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature, self.body = 1.0, nets.linear()

    def forward(self, images):
        if self.training:
            self.temperature *= 0.9
        return self.body(images) / self.temperature

class Hooked(bench.Method):
    def start(self, model, trainer):
        self.extra_images = torch.zeros(1000, 1, 32, 32)
        model.network[2].register_forward_hook(self.keep_features)

    def keep_features(self, module, inputs, output):
        pass

def unrepeatable():
    return Permuted(np.random.default_rng().permutation(32).tolist())
"""


@pytest.fixture(autouse=True)
def user_code(tmp_path):
    write_user_code(tmp_path)
    write(tmp_path, {"mine/models.py": MODELS})


@pytest.fixture
def trained_models(monkeypatch):
    """The models as their trainings left them."""
    from bench.launch import worker

    models, capture_model = [], worker.capture_trained_model
    monkeypatch.setattr(worker, "capture_trained_model", lambda *args: models.append(args[1]) or capture_model(*args))
    return models


@pytest.mark.parametrize(
    "factory", ["nets.ZeroShot", *(f"models.in_{form}" for form in ("list", "array", "tuple", "closure", "buffer"))]
)
def test_other_embeddings_are_another_row_and_each_keeps_its_own(factory, quick, more_fashion):
    images, labels = more_fashion
    features = F.normalize(F.avg_pool2d(images, 4).flatten(1))
    class_means = F.normalize(torch.stack([features[labels == label].mean(0) for label in range(10)]))
    heads = {"good": class_means, "bad": class_means.roll(1, 0)}
    for name, embeddings in (*heads.items(), *heads.items()):
        torch.save(embeddings, "embeddings.pt")
        quick(*EVALUATE, f"model.factory={factory}", f"name={name}")
    assert len(finished(Path("out"))) == 4
    quick("attack", "out=out", "columns=l2", "distortions.l2.ladder=[0]", "--config-dir", "mine")
    grid = bench.load("out").grid(clean=True)
    for name, embeddings in heads.items():
        expected = 100 * ((features @ embeddings.T).argmax(1) == labels)[:40].float().mean().item()
        assert grid.loc[name, ["clean", "l2"]].tolist() == pytest.approx([expected] * 2)
    assert grid.loc["good", "clean"] > 2 * grid.loc["bad", "clean"]


def test_a_number_from_the_environment_is_caught_by_the_logits(quick, monkeypatch):
    for shift in "0101":
        monkeypatch.setenv("SHIFT", shift)
        quick(*EVALUATE, "model.factory=models.from_environment", f"name=shift{shift}")
    assert len(finished(Path("out"), "models")) == 2 and bench.load_model("out", "shift1")
    with pytest.raises(UsageError, match="does not give the logits that were stored"):
        bench.load_model("out", "shift0")
    with pytest.raises(UsageError, match="does not give the logits that were stored"):
        quick("attack", "out=out", "columns=l2", "--config-dir", "mine", "dry_run=true")


@pytest.mark.parametrize(
    "factory", ["nets.Masked", *(f"models.{name}" for name in ("by_torch", "by_python", "unseeded", "lazily"))]
)
def test_what_a_network_draws_is_rebuilt_and_inherited(factory, quick, trained_models):
    run, images = [*TRAIN, f"model.factory={factory}", "train.images=64"], draw_tensor(0, 3, 1, 32, 32)
    quick(*run, "seed=3")
    quick(*run, "seed=3")
    quick(*run, "model=small", "model.factory=null", "rows=none", "train.start_from=linf", "train.learning_rate=1e-9")
    parent, child = bench.load("out").cells["model"].unique()[::-1]
    assert len(trained_models) == 2
    for name in (parent, child):
        torch.testing.assert_close(bench.load_model("out", name)(images), trained_models[0].eval()(images))


def test_a_resumed_training_keeps_an_unseeded_draw(quick, monkeypatch):
    from bench.training import trainer

    orders, run_step = [], trainer.TrainingStep.__call__

    def record_order(step, *arguments):
        orders.append((step.model.network.order.tolist(), step.adversary.network._copy.network.network.order.tolist()))
        run_step(step, *arguments)

    run = [*TRAIN, "model.factory=models.unseeded", "train.images=64"]
    monkeypatch.setattr("bench.training.contract.MethodCheck.require_a_step", lambda _: None)
    monkeypatch.setattr(trainer.TrainingStep, "__call__", record_order)
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr("support.Control", lambda: bench.control.Control(stop_requested=lambda: len(orders) == 2))
        quick(*run)
    quick(*run)
    assert orders == [(orders[0][0],) * 2] * 4


def test_a_scalar_that_training_changes_is_checkpointed_and_stored(quick, monkeypatch, trained_models):
    run, checks = [*TRAIN, "model.factory=models.Annealed", "train.images=64"], count()
    quick(*run, "out=whole")
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr("support.Control", lambda: bench.control.Control(stop_requested=lambda: next(checks) > 1))
        quick(*run)
    assert list(Path("out/models").glob("*/checkpoint.safetensors"))
    quick(*run)
    temperatures = [bench.load_model(directory, "linf").network.temperature for directory in ("whole", "out")]
    assert temperatures == [trained_models[0].network.temperature] * 2 and temperatures[0] < 0.9


def test_a_methods_hook_adds_no_tensor_to_the_weights(quick):
    write(Path(), {"mine/method/hooked.yaml": "_target_: models.Hooked"})
    quick(*TRAIN, "model.factory=nets.linear", "method=hooked", "train.images=32")
    (file,) = Path("out/models").glob("*/weights.safetensors")
    assert load_file(file).keys() == bench.load_model("out", "hooked:linf").state_dict().keys()


def test_a_lazily_created_index_is_restored_on_the_models_device():
    model = torch.nn.Module()
    model.index = None
    assert restore_unregistered(model, {TENSOR_PREFIX + "model.index": torch.arange(3)}, torch.device("meta")) == []
    assert model.index.is_meta


def test_a_network_that_cannot_be_rebuilt_is_refused_before_any_job(quick):
    with pytest.raises(UsageError, match="builds another function on each call"):
        quick(*TRAIN, "model.factory=models.unrepeatable")
    assert not Path("out").exists()
