"""Defences that hide their gradients, each against plain PGD on its twin that hides nothing."""

import pytest
import torch
from defences import HIDDEN, Defended, both, first, twin_survivors
from torch.jit._trace import trace

import bench

EPS = 12


@pytest.fixture(scope="module")
def networks(robust_model, trained_sweep):
    return robust_model, bench.load_model(trained_sweep, "none")


@pytest.fixture(scope="module")
def data(fashion):
    return fashion[0][:48], fashion[1][:48]


@pytest.mark.filterwarnings("ignore:running without")
@pytest.mark.parametrize("name", HIDDEN)
def test_a_hidden_gradient_comes_within_one_image_of_its_twin(name, networks, data):
    model, twin = (Defended(each, *networks) for each in HIDDEN[name])
    result = bench.evaluate(model, *data, "linf", EPS, training_steps=0)
    expected = twin_survivors(model, twin, *data, EPS)
    assert 3 < expected < result.clean.sum() - 3
    assert result.survived.sum() <= expected + 1 and result.flags == []


SCRIPTED = {name: HIDDEN[name] for name in ("a branch rounds", "sawtooth", "ripple")} | {
    "a branch is detached": (lambda a, b, x: a(x) + b(x.detach()), both),
    "a mild ripple": (lambda a, b, x: a(x + 0.45 / 255 * torch.sin(1200 * x)), first),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SCRIPTED)
def test_what_torchscript_hides_from_the_search_is_found_or_flagged(name, networks, data):
    model, twin = (Defended(each, *networks).eval() for each in SCRIPTED[name])
    result = bench.evaluate(trace(model, data[0][:2]), *data, "linf", EPS, training_steps=0)
    assert "misleading_gradient" in result.flags or result.survived.sum() <= twin_survivors(model, twin, *data, EPS) + 1


@pytest.mark.filterwarnings("ignore")
def test_escalation_follows_a_sawtooth_backwards(networks, data):
    model, twin = (Defended(each, *networks).eval() for each in HIDDEN["sawtooth"])
    result = bench.evaluate(trace(model, data[0][:2]), *data, "linf", EPS, training_steps=0)
    assert result.flags == ["misleading_gradient"]
    assert result.survived.sum() <= twin_survivors(model, twin, *data, EPS) + 1


def test_a_hidden_gradient_is_found_under_other_distortions_too(networks, data):
    for name, eps in (("fog", 128), ("elastic", 0.25)):
        hidden, plain = (
            bench.evaluate(Defended(each, *networks), *data, name, eps).survived.sum()
            for each in HIDDEN["a branch under no_grad"]
        )
        assert hidden <= plain + 1


def test_an_ordinary_model_gets_no_other_view_and_its_checks_cost_little(robust_model, more_fashion):
    result = bench.evaluate(robust_model, *more_fashion, "linf", [2, 4, 8, 16, 32, 64], tuned=False)
    assert result.shortcuts == ["folded"] and result.flags == result.escalated_by == []
    assert result.check_passes <= 0.15 * result.passes


@pytest.mark.parametrize("lowest", [-torch.inf, torch.finfo(torch.float32).min, -1e9, -1e4])
@pytest.mark.parametrize("then", [lambda logits: logits, lambda logits: logits.softmax(1).log()], ids=["", "log"])
def test_classes_that_are_ruled_out_change_nothing(lowest, then, robust_model, data):
    def masked(images):
        return then(torch.cat([robust_model(images), images.new_full((len(images), 15), lowest)], 1))

    found, expected = (bench.evaluate(each, *data, "linf", [2, EPS]) for each in (masked, robust_model))
    assert abs(found.survived.sum(0) - expected.survived.sum(0)).max() <= 1 and found.flags == []


def test_a_class_may_be_ruled_out_for_some_images_only(robust_model, data):
    def top_three(images):
        logits = robust_model(images)
        return logits.masked_fill(logits < logits.topk(3).values[:, -1:], -torch.inf)

    found, expected = (bench.evaluate(each, *data, "linf", [2, EPS]) for each in (top_three, robust_model))
    assert abs(found.survived.sum(0) - expected.survived.sum(0)).max() <= 1 and found.flags == []
