"""Models whose comparisons hide part of the gradient."""

import operator

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.jit._script import script
from torch.jit._trace import trace

import bench
from bench.devices.fast_path import FastPath
from bench.models.comparisons import hides_gradient_in_comparisons
from bench.models.surrogate import Surrogate

pytestmark = pytest.mark.filterwarnings("ignore:running without", "ignore:.*torch.jit")
EPS, THRESHOLD, IMAGE_COUNT, PIXEL_COUNT = 8, 0.5, 24, 64
LEVELS = torch.tensor([0.1, THRESHOLD, 0.9])


class ZeroBackwardStep(torch.autograd.Function):
    @staticmethod
    def forward(_, values):
        return ((values >= THRESHOLD).float() * 2 - 1) / 2 + 0.5

    @staticmethod
    def backward(_, gradient):
        return torch.zeros_like(gradient)


def assign_by_mask(values):
    spikes = torch.zeros_like(values)
    spikes[values >= THRESHOLD] = 1
    return spikes


def overwrite_by_masks(values):
    mask = values >= THRESHOLD
    values[mask] = 1
    values[~mask] = 0
    return values


def fill_slices(values, dtype):
    spikes = torch.zeros(values.shape, dtype=dtype)
    for columns in (slice(0, 20), slice(20, None)):
        spikes[:, columns] = values[:, columns] >= THRESHOLD
    return spikes.float()


def combine_in_place(values):
    mask = values < 9
    mask &= values >= THRESHOLD
    return mask.float()


def overwrite_operand(values):
    ones = 1 + 0 * values
    spikes = ones * (values >= THRESHOLD).float()
    ones.zero_()
    return spikes


STEPS = {
    "to": lambda v: (v >= THRESHOLD).to(v),
    "float": lambda v: (v > THRESHOLD).float(),
    "type_as": lambda v: 1 - v.lt(THRESHOLD).type_as(v),
    "int": lambda v: 1 - torch.le(v, THRESHOLD).int(),
    "integer arithmetic": lambda v: (2 * torch.greater(v, THRESHOLD).long() - 1).float() / 2 + 0.5,
    "tensor threshold": lambda v: (torch.tensor(THRESHOLD) <= v).double().float(),
    "in place": lambda v: v.ge_(THRESHOLD),
    "out": lambda v: torch.ge(v, THRESHOLD, out=torch.empty(v.shape, dtype=torch.bool)).float(),
    "product": lambda v: (v >= THRESHOLD) * torch.ones_like(v),
    "product in place": lambda v: operator.imul(torch.ones_like(v), v >= THRESHOLD),
    "where": lambda v: torch.where(v >= THRESHOLD, 1.0, 0.0),
    "integer where": lambda v: torch.where(v < THRESHOLD, 0, 1).float(),
    "masked_fill": lambda v: torch.ones_like(v).masked_fill(v < THRESHOLD, 0),
    "masked_fill_": lambda v: torch.zeros_like(v).masked_fill_(v >= THRESHOLD, 1),
    "mask assignment": assign_by_mask,
    "two mask assignments": overwrite_by_masks,
    "float slices": lambda v: fill_slices(v, torch.float32),
    "bool slices": lambda v: fill_slices(v, torch.bool),
    "heaviside": lambda v: torch.heaviside(v - THRESHOLD, torch.ones(())),
    "heaviside in place": lambda v: (v - THRESHOLD).heaviside_(torch.ones(())),
    "not": lambda v: (~(v < THRESHOLD)).float(),
    "and": lambda v: ((v >= THRESHOLD) & (v < 9)).float(),
    "and in place": combine_in_place,
    "or": lambda v: torch.logical_or(v >= THRESHOLD, v < -9).float(),
    "xor": lambda v: ((v < THRESHOLD) ^ (v < 9)).float(),
    "any": lambda v: (v[..., None] >= LEVELS[1:]).any(2).float(),
    "reshapes": lambda v: torch.cat((v >= THRESHOLD).t().contiguous().chunk(2)).view(-1, len(v)).t().float(),
    "thermometer": lambda v: (v[..., None] >= LEVELS).sum(2).float() - 1,
    "bucketize": lambda v: torch.bucketize(v, LEVELS).float() - 1,
    "searchsorted": lambda v: torch.searchsorted(LEVELS, v).float() - 1,
    "threshold": lambda v: F.threshold(0.001 * (v - THRESHOLD), 0, -1) + 1,
    "integer pixels": lambda v: ((255 * v).byte() >= 128).float(),
    "detached": lambda v: (v.detach() >= THRESHOLD).float(),
    "data": lambda v: (v.data >= THRESHOLD).float(),
    "no_grad": torch.no_grad()(lambda v: (v >= THRESHOLD).float()),
    "inference_mode": lambda v: torch.inference_mode()(lambda: (v >= THRESHOLD).float())().clone(),
    "zero backward": ZeroBackwardStep.apply,
    "overwritten operand": overwrite_operand,
}
"""Ways to write the unit step at `THRESHOLD`."""


class PartlySpiking(nn.Module):
    """The margin has a linear term in the first half of the pixels, and a term in the spikes of the second half."""

    def __init__(self, step):
        super().__init__()
        self.step, self.hidden = step, nn.Linear(2 * PIXEL_COUNT, 2 * PIXEL_COUNT)
        self.hidden.weight.data = torch.eye(2 * PIXEL_COUNT).flip(0)
        nn.init.zeros_(self.hidden.bias)
        self.register_buffer("signs", torch.tensor([1.0, -1.0]).repeat(PIXEL_COUNT // 2))

    def forward(self, images):
        spiking, linear = self.hidden(images.flatten(1)).chunk(2, 1)
        margin = ((linear - 0.5 + self.step(spiking.clone()) / 8) * self.signs).sum(1) - 4.1
        return torch.stack([torch.zeros_like(margin), margin], 1)


@pytest.fixture(scope="module")
def images():
    return 0.5 + 0.12 * (torch.rand(IMAGE_COUNT, 1, 8, 16, generator=torch.Generator().manual_seed(0)) - 0.5)


def compute_worst_case(model, images):
    """The margin is monotonic in each pixel, so its maximum is at one known corner of the L∞ ball."""
    corner = images - EPS / 255 * model.signs.repeat(2).view(1, 8, 16)
    return (model(corner).argmax(1) == 0).tolist()


def evaluate_model(model, images, checks):
    protocol = bench.Protocol(steps=20, min_steps=0, checks=checks)
    return bench.evaluate(model, images, [0] * len(images), "linf", EPS, protocol, training_steps=0, tuned=False)


@pytest.mark.parametrize("name", STEPS)
def test_the_view_keeps_the_logits_and_recovers_the_gradient_signs(name, images):
    model = PartlySpiking(STEPS[name]).eval()
    assert hides_gradient_in_comparisons(model, images[:4])
    network = Surrogate(model, images[:8], FastPath(), 8)
    view = [network, *network.others][-1]
    logits = view(inputs := images.clone().requires_grad_())
    (gradient,) = torch.autograd.grad(logits[:, 1].sum(), inputs)
    assert torch.equal(logits, model(images))
    assert (gradient.flatten(1).sign() == -model.signs.repeat(2)).all()


CONVERSIONS = {
    "eager": lambda model, _: model,
    "probabilities": lambda model, _: nn.Sequential(model, nn.Softmax(1)),
    "traced": trace,
    "scripted": lambda model, _: script(model),
    "exported": lambda model, images: torch.export.export(
        model, (images,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]
    ).module(),
}


class Spike(nn.Module):
    def forward(self, values):
        return (values >= 0.5).to(values)


@pytest.mark.parametrize("name", CONVERSIONS)
def test_the_search_finds_the_exact_worst_case(name, images):
    model = PartlySpiking(Spike()).eval()
    expected = compute_worst_case(model, images)
    result = evaluate_model(CONVERSIONS[name](model, images), images, checks=name == "eager")
    assert 3 < sum(expected) < result.clean.sum() - 3
    assert result.survived[:, 0].tolist() == expected
    assert "smooth-comparisons" in result.shortcuts and result.flags == []


def test_a_comparison_that_no_view_can_differentiate_is_flagged(images, monkeypatch):
    def fail_replay(*_):
        raise RuntimeError("derivative is not implemented")

    monkeypatch.setattr("bench.models.unmasking.replay_trace", fail_replay)
    monkeypatch.setattr("bench.evaluation.checks.escalate", lambda *_: (None, True, False))
    monkeypatch.setattr("bench.evaluation.checks.unbounded_survives", lambda *_: False)
    assert "misleading_gradient" in evaluate_model(PartlySpiking(Spike()), images, checks=True).flags


def test_a_gate_keeps_its_true_gradient_as_the_first_view(images):
    model = PartlySpiking(lambda v: 8 * (v - THRESHOLD) * (v > THRESHOLD)).eval()
    inputs = images.clone().requires_grad_()
    actual, expected = (
        torch.autograd.grad(network(inputs).sum(), inputs)[0]
        for network in (Surrogate(model, images[:8], FastPath(), 8), model)
    )
    torch.testing.assert_close(actual, expected)


def test_comparisons_are_differentiated_after_preprocessing_in_numpy(images):
    def preprocess(model):
        return lambda inputs: model(torch.from_numpy(inputs.numpy().copy()))

    model = PartlySpiking(Spike())
    assert evaluate_model(preprocess(model), images, checks=False).survived[:, 0].tolist() == compute_worst_case(
        model, images
    )
    assert hides_gradient_in_comparisons(preprocess(model), images)
    assert not hides_gradient_in_comparisons(preprocess(PartlySpiking(torch.relu)), images)


def validate_range(values):
    assert (values >= 0).all()
    return values


ORDINARY = {
    "activations": lambda v: F.relu6(F.hardswish(F.leaky_relu(v))).clamp(min=0).maximum(v),
    "continuous threshold": lambda v: F.threshold(v, 0, 0),
    "constant mask": lambda v: v * (torch.arange(PIXEL_COUNT) > 3),
    "random mask": lambda v: v * (torch.rand_like(v) > 0.1),
    "validation": validate_range,
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_model_gets_no_view_and_no_extra_pass(name, images):
    model, state = PartlySpiking(ORDINARY[name]).eval(), torch.get_rng_state()
    assert not hides_gradient_in_comparisons(model, images[:4])
    assert torch.equal(state, torch.get_rng_state())
    network = Surrogate(model, images[:8], FastPath(), 8)
    assert network.others == [] and network.tally.passes == 2.5 * 8


def test_a_replay_does_not_write_to_the_models_buffers(images):
    class Integrator(Spike):
        def __init__(self):
            super().__init__()
            self.register_buffer("potential", torch.zeros(()))

        def forward(self, values):
            self.potential += 1
            return super().forward(values + 0 * self.potential)

    model = PartlySpiking(Integrator()).eval()
    view = Surrogate(model, images[:8], FastPath(), 8).others[-1]
    model.step.potential.zero_()
    view(images)
    assert model.step.potential == 1
