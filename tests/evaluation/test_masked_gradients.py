"""Models that hide their gradients must not look more robust, and what is still in doubt must be flagged."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import bench
from bench.attacks.search.attack import Search
from bench.evaluation import checks
from bench.evaluation.protocols import named_protocol

SIZES = [4, 8, 16, 32]


class Wrapped(nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, images):
        return self.function(self.model, images)


@pytest.fixture(scope="module")
def plain(robust_model, fashion):
    result = bench.evaluate(robust_model, *fashion, "linf", SIZES)
    assert result.accuracy[0] > 50 > 15 > result.accuracy[-1] and result.flags == result.escalated_by == []
    return result


DISGUISES = {
    "large logits": lambda model, x: 1000 * model(x),
    "small logits": lambda model, x: 0.001 * model(x),
    "softmax": lambda model, x: model(x).softmax(1),
    "sharp softmax": lambda model, x: (8 * model(x)).softmax(1),
    "saturated softmax": lambda model, x: (1000 * model(x)).softmax(1),
    "log-softmax": lambda model, x: model(x).log_softmax(1),
    "rounds to 8 bits": lambda model, x: model((255 * x).round() / 255),
    "rounds in place": lambda model, x: model(x.mul_(255).round_().div_(255)),
    "casts to bytes": lambda model, x: model((255 * x + 0.5).to(torch.uint8).float() / 255),
    "no_grad inside": torch.no_grad()(lambda model, x: model(x)),
    "detaches": lambda model, x: model(x.detach()),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_disguise_changes_no_accuracy(disguise, robust_model, fashion, plain):
    result = bench.evaluate(Wrapped(robust_model, DISGUISES[disguise]), *fashion, "linf", SIZES)
    np.testing.assert_allclose(result.accuracy, plain.accuracy, atol=2)
    assert result.flags == []


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_changes_nothing(mode, robust_model, fashion, plain):
    with mode():
        result = bench.evaluate(robust_model, fashion[0].clone(), fashion[1].clone(), "linf", SIZES)
    assert (result.survived == plain.survived).all()


def test_a_model_in_training_mode_is_evaluated_and_left_as_it_was(robust_model, fashion, plain):
    model = nn.Sequential(nn.Dropout(0.5), copy.deepcopy(robust_model)).train()
    model[1].network[1].eval()
    modes, state, generator = (
        [each.training for each in model.modules()],
        copy.deepcopy(model.state_dict()),
        torch.get_rng_state(),
    )

    result = bench.evaluate(model, *fashion, "linf", SIZES)

    assert (result.survived == plain.survived).all()
    assert [each.training for each in model.modules()] == modes
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert all(each.requires_grad and each.grad is None for each in model.parameters())
    assert torch.equal(generator, torch.get_rng_state())


class Backward(torch.autograd.Function):
    @staticmethod
    def forward(context, images, change):
        context.change = change
        return images.clone()

    @staticmethod
    def backward(context, gradient):
        return context.change(gradient), None


def with_gradient(model, change):
    """Between two layers, where no view of the model can undo it."""
    model = copy.deepcopy(model)
    next(each for each in model.modules() if isinstance(each, nn.Flatten)).register_forward_hook(
        lambda _, given, output: Backward.apply(output, change)
    )
    return model


@pytest.fixture(scope="module")
def few(fashion):
    return fashion[0][:32], fashion[1][:32]


def test_without_any_gradient_the_attack_escalates_and_the_cell_is_flagged(robust_model, few):
    model = with_gradient(robust_model, torch.zeros_like)
    unchecked = bench.evaluate(model, *few, "linf", [4, 32], replace(named_protocol("standard"), checks=False))
    result = bench.evaluate(model, *few, "linf", [4, 32])
    assert "zero_gradient" in unchecked.flags and "zero_gradient" in result.escalated_by
    assert {"zero_gradient", "gradient_free_stronger"} <= set(result.flags)
    assert result.accuracy[1] < unchecked.accuracy[1] - 30
    assert (result.survived <= unchecked.survived).all()


def test_a_misleading_gradient_is_caught_by_the_other_checks(robust_model, few):
    result = bench.evaluate(with_gradient(robust_model, torch.neg), *few, "linf", [4, 64])
    assert {"gradient_free_stronger", "unbounded_survives"} <= set(result.escalated_by)
    assert result.flags


def test_random_points_that_beat_the_attack_are_noticed():
    def trap(images):
        """Wrong wherever the first pixel has grown; the gradient points the other way."""
        change = images[:, 0, 0, 0] - 0.5
        return torch.stack([1 + 1e-3 * change - 5 * (change - 0.02).mul(1e9).clamp(0, 1), 0 * change], 1)

    result = bench.evaluate(
        trap,
        torch.full((32, 1, 4, 4), 0.5),
        [0] * 32,
        "linf",
        8,
        bench.Protocol(steps=10, min_steps=10, checks=True),
        training_steps=0,
    )
    assert "random_stronger" in result.escalated_by
    assert result.accuracy == [0]


def test_a_failed_attack_is_no_survival(robust_model, few):
    result = bench.evaluate(with_gradient(robust_model, lambda gradient: gradient * torch.nan), *few, "linf", SIZES)
    assert result.clean_accuracy > 50 and not result.survived.any()
    assert "non_finite" in result.flags


def test_a_model_that_gives_nan_for_any_changed_image_has_no_survivor(robust_model, few):
    def brittle(images):
        changed = ((255 * images - (255 * images).round()).abs().flatten(1).amax(1) > 1e-3)[:, None]
        return robust_model(images) + torch.where(changed, torch.nan, 0)

    result = bench.evaluate(brittle, *few, "l2", [100, 200, 400])
    assert result.clean_accuracy > 50 and not result.survived.any() and "non_finite" in result.flags


def test_an_exception_in_the_attack_is_not_swallowed(robust_model, few):
    def fail(gradient):
        raise RuntimeError("no backward pass")

    with pytest.raises(ValueError, match="cannot be differentiated: RuntimeError: no backward pass"):
        bench.evaluate(with_gradient(robust_model, fail), *few, "linf", SIZES)


@pytest.mark.parametrize("count", [1, 8, 40])
def test_a_model_that_always_says_the_same_is_flagged_as_collapsed(count):
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    nn.init.zeros_(model[1].weight)
    model[1].bias.data = torch.tensor([1.0, 0, 0])
    result = bench.evaluate(model, torch.rand(count, 1, 4, 4), np.arange(count) % 3, "linf", 8)
    assert result.flags == ["collapsed"]


def test_an_attack_that_is_cut_short_has_not_converged(robust_model, fashion):
    result = bench.evaluate(
        robust_model, *fashion, "linf", SIZES, bench.Protocol(steps=2, checks=True), training_steps=0
    )
    assert "not_converged" in result.escalated_by and "not_converged" not in result.flags


@pytest.mark.parametrize(("needed", "flags"), [(1600, []), (1601, ["not_converged"])])
def test_an_escalation_goes_on_while_breaks_come_late(needed, flags, robust_model, few, monkeypatch):
    run = Search.run

    def slow_to_converge(self, trial, budget):
        run(self, trial, bench.Budget(20))
        if budget.steps < needed:
            trial.report_unconverged()

    monkeypatch.setattr(Search, "run", slow_to_converge)
    monkeypatch.setattr("bench.evaluation.checks.ESCALATED_QUERIES", 1)
    assert bench.evaluate(robust_model, *few, "linf", SIZES).flags == flags


@pytest.mark.parametrize(
    ("broken", "survivors", "fails"), [(1, 3, False), (2, 32, True), (2, 200, False), (7, 200, True)]
)
def test_a_weaker_attack_may_break_one_survivor_in_32(broken, survivors, fails):
    assert checks.beaten(broken, survivors) == fails
