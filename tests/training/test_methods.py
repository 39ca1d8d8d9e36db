"""Each method's loss and update on cases small enough to work by hand, and its state through interruptions."""

import copy
import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import bench
from bench.control import Control, Interrupted
from bench.data.loading import load_data
from bench.data.source import DataSettings
from bench.devices import rehearsal
from bench.devices.fast_path import GRAPHS, FastPath
from bench.models.blueprint import trainable
from bench.models.settings import ModelSettings
from bench.shipped import option_files, read_yaml
from bench.training.methods.avg import Avg
from bench.training.methods.awp import Awp
from bench.training.methods.early_stopping import EarlyStopping
from bench.training.methods.eat import Eat
from bench.training.methods.ema import Ema
from bench.training.methods.mart import Mart
from bench.training.methods.registry import NamedMethod, assembled
from bench.training.methods.trades import Trades
from bench.training.settings import Training
from bench.training.trainer import Trainer

FILES = {name: read_yaml(file) for name, file in option_files("method").items()}
TRAINING = Training("standard", 0, 2, 24, 8, 0.05, 5e-4, 0.2, [], True, 0, steps=2, joint="worst")
METHODS = ["pgd", "trades", "mart", "avg", "eat", "awp", "trades+awp+ema+early_stopping"]

# The model is the identity, so the clean image has p = (1/2, 1/4, 1/4) and the attacked one (1/5, 3/5, 1/5).
VIEWS = {"clean": torch.tensor([[2.0, 1, 1]]).log(), "attacked": torch.tensor([[1.0, 3, 1]]).log()}
KL = math.log(5 / 2) / 2 + math.log(5 / 12) / 4 + math.log(5 / 4) / 4


@pytest.mark.parametrize(
    ("method", "loss"),
    [
        (bench.Method(), math.log(5)),
        (Trades(beta=6), math.log(2) + 6 * KL),
        (Mart(beta=5), math.log(5) - math.log(1.0001 - 3 / 5) + 5 * (1 - 1 / 2) * KL),
        (Avg(), (math.log(2) + math.log(5)) / 2),
        (Eat(), math.log(5)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_loss_and_its_gradient(method, loss):
    def at(clean, attacked):
        return method.loss(nn.Identity(), {"clean": clean, "attacked": attacked}, torch.tensor([0]))

    assert at(**VIEWS).item() == pytest.approx(loss, rel=1e-5)
    assert torch.autograd.gradcheck(
        at, [each.double().requires_grad_() for each in VIEWS.values()]
    )  # Nothing detached.


def line(*weights):
    model = nn.Linear(len(weights), 1, bias=False)
    model.weight.data = torch.tensor([weights])
    return model


def wrapped(wrapper, model, **trainer):
    wrapper.inner = bench.Method()
    wrapper.start(model, SimpleNamespace(**trainer))
    return wrapper


@pytest.mark.parametrize(("gamma", "after"), [(None, [2.7, 4]), (0.2, [2.6, 4])], ids=["pgd", "awp"])
def test_an_update(gamma, after):
    # The loss is w₀²/2 at w = (3, 4). AWP moves by 0.2·‖w‖ = 1 along the gradient, where that is 4 and not 3.
    model = line(3.0, 4.0)

    def closure():
        model.zero_grad()
        (model.weight[0, 0] ** 2 / 2).backward()

    method = wrapped(Awp(gamma), model, epochs=1) if gamma else bench.Method()
    method.update(model, torch.optim.SGD(model.parameters(), lr=0.1), closure)
    assert model.weight.flatten().tolist() == pytest.approx(after)


def test_the_average_of_the_weights():
    # τ is 2/11 after the first step, and the decay of 0.2 caps the second's 3/12.
    model = line(0.0)
    method = wrapped(Ema(decay=0.2), model)
    for step, (weight, average) in enumerate([(11, 9), (4, 5)], 1):
        model.weight.data.fill_(weight)
        method.after_step(model, SimpleNamespace(step=step))
        assert method.result(model).weight.item() == pytest.approx(average)


def test_early_stopping_keeps_the_first_of_the_best_epochs():
    model = line(0.0)
    method = wrapped(EarlyStopping(), model)
    for epoch, accuracy in enumerate([10, 40, 40, 30], 1):
        model.weight.data.fill_(epoch)
        method.after_epoch(model, SimpleNamespace(epoch=epoch, robust_accuracy=lambda *_, found=accuracy: found))
    assert method.result(model).weight.item() == method.best_epoch == 2


def test_eat_draws_each_distortion_by_its_error_rate():
    method, trainer = Eat(), SimpleNamespace(device="cpu", distortions=[0, 1], seed=0, step=0, total=lambda each: each)
    method.start(None, trainer)
    method.counts[0] = torch.tensor([6, 10])
    assert method.probabilities().tolist() == [0.5, 0.5]
    method.counts[1] = torch.tensor([4, 20])
    assert method.probabilities().tolist() == pytest.approx([0.75, 0.25])
    chosen = []
    for trainer.step in range(400):
        method.after_step(None, trainer)
        chosen.append(method.chosen)
    assert 70 < sum(chosen) < 130


def trainer(name, fast=None, device="cpu", **changes):
    sizes = [(bench.distortion("linf"), 16), (bench.distortion("l1"), 1560)]
    one = Trainer(
        trainable(ModelSettings(arch="small", width=4), [1, 32, 32], 10),
        replace(TRAINING, **changes),
        sizes,
        load_data(DataSettings()),
        torch.device(device),
        fast or FastPath(),
        assembled(NamedMethod.of(name, FILES, FILES).parts),
    )
    one.held_out = one.held_out[:16]
    return one


def weights(one, checkpoint):
    one.run(checkpoint, Control(checkpoint_seconds=1e9))
    return torch.cat([each.flatten().float().cpu() for each in one.model.state_dict().values()])


def test_trades_attacks_the_divergence_and_not_the_label(robust_model, fashion):
    adversary, draws = trainer("trades", steps=5).adversary, bench.Draws.seeded(0, torch.arange(100))
    adversary.network, (images, labels) = copy.deepcopy(robust_model), fashion
    adversary.share_of_eps = 1.0
    views = [Trades().views(images, each, adversary, None, draws)["attacked"] for each in (labels, 9 - labels)]
    clean = robust_model(images).softmax(1)
    divergences = [
        F.kl_div(robust_model(each).log_softmax(1), clean, reduction="batchmean")
        for each in (views[0], (images + 16 / 255 * torch.randn_like(images).sign()).clamp(0, 1))
    ]
    assert torch.equal(*views) and divergences[0] > 5 * divergences[1]


@pytest.mark.parametrize(
    ("name", "changes"),
    [*((name, {}) for name in METHODS), ("mart+ema", {"optimiser": {"_target_": "torch.optim.AdamW"}})],
    ids=str,
)
def test_a_training_that_is_stopped_after_every_step_ends_the_same_to_the_bit(name, changes, tmp_path):
    for _ in range(TRAINING.total_steps):
        with pytest.raises(Interrupted):
            trainer(name, **changes).run(tmp_path / "stopped", Control(stop_requested=lambda: True))
    assert torch.equal(*(weights(trainer(name, **changes), tmp_path / each) for each in ("stopped", "whole")))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", METHODS)
def test_a_method_is_captured_without_asking(name, device, tmp_path, monkeypatch):
    monkeypatch.setattr(rehearsal, "is_on", lambda: device == "cpu")
    fast, longer = FastPath(graphs=True), {"device": device, "epochs": 3, "learning_rate": 0.005}
    captured = weights(trainer(name, fast, **longer), tmp_path / "captured")
    assert GRAPHS in fast.used and not fast.dropped
    torch.testing.assert_close(captured, weights(trainer(name, **longer), tmp_path / "plain"), atol=5e-3, rtol=5e-3)
