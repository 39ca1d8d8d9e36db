"""A random defence is attacked on the mean of its draws, and scored on one that the attack never saw."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import bench

pytestmark = pytest.mark.filterwarnings("ignore:the model is random")
QUICK = {"training_steps": 0}


def by_brightness(threshold):
    """Class 0 below the threshold."""
    return lambda images: torch.stack([threshold - images.mean((1, 2, 3)), 0 * images[:, 0, 0, 0]], 1)


def grey(count):
    return torch.full((count, 1, 2, 2), 0.5), [0] * count


OWN = np.random.default_rng(0)
COINS = {
    "torch": lambda: torch.rand(()) < 0.5,
    "python": lambda: random.random() < 0.5,
    "numpy": lambda: np.random.rand() < 0.5,
    "a generator of its own": lambda: OWN.random() < 0.5,
}


@pytest.mark.parametrize("coin", COINS)
def test_one_of_two_networks_for_each_call_scores_the_mean_of_the_two(coin):
    def model(images):
        return by_brightness(0.5 + (4 if COINS[coin]() else 16) / 255)(images)

    with pytest.warns(UserWarning, match="the model is random"):
        result = bench.evaluate(model, *grey(200), "linf", [2, 8, 12, 32], **QUICK)
    np.testing.assert_allclose(result.accuracy, [100, 50, 50, 0], atol=10)
    assert result.accuracy[0] == 100 and result.accuracy[3] == 0 and result.flags == []


@pytest.mark.parametrize("protocol", ["standard", "random", "kang2019"])
def test_at_a_size_that_changes_nothing_it_scores_its_clean_accuracy(protocol):
    def noisy(images):
        return by_brightness(0.52)(images + 0.1 * torch.randn_like(images))

    result = bench.evaluate(noisy, *grey(150), "linf", [0, "0.0001/255"], protocol, **QUICK)
    assert 50 < result.clean_accuracy < 80 and (result.survived == result.clean[:, None]).all()


def test_gaussian_noise_scores_what_the_normal_distribution_says():
    def noisy(images):
        return by_brightness(0.5 + 8 / 255)(images + 16 / 255 * torch.randn_like(images))

    result = bench.evaluate(noisy, *grey(400), "linf", [4, 8, 16], **QUICK)
    np.testing.assert_allclose([result.clean_accuracy, *result.accuracy], [84.1, 69.1, 50, 15.9], atol=5)


def test_a_little_noise_buys_no_robustness(robust_model, fashion):
    def noisy(images):
        return robust_model(images + 0.002 * torch.randn_like(images))

    data = fashion[0][:40], fashion[1][:40]
    found, expected = (bench.evaluate(each, *data, "linf", 16, **QUICK) for each in (noisy, robust_model))
    assert abs(found.survived.sum() - expected.survived.sum()) <= 1


def test_votes_of_noisy_copies_are_attacked_through_their_logits():
    layer = nn.Linear(4, 2)
    layer.weight.data, layer.bias.data = torch.tensor([[-0.25] * 4, [0] * 4]), torch.tensor([0.5 + 8 / 255, 0])

    def smoothed(images):
        copies = images.flatten(1).repeat_interleave(9, 0)
        winners = layer(copies + 4 / 255 * torch.randn_like(copies)).argmax(1)
        return nn.functional.one_hot(winners, 2).view(len(images), 9, 2).sum(1)

    assert bench.evaluate(smoothed, *grey(20), "linf", [2, 16], **QUICK).accuracy.tolist() == [100, 0]


def test_results_repeat_and_the_generators_are_left_as_they_were():
    def noisy(images):
        return by_brightness(0.52)(
            images + 0.1 * torch.randn_like(images) + 0.01 * (random.random() - np.random.rand())
        )

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before, first = states(), bench.evaluate(noisy, *grey(30), "linf", 4, **QUICK)
    assert states() == before
    torch.rand(3), random.random()
    assert (bench.evaluate(noisy, *grey(30), "linf", 4, **QUICK).survived == first.survived).all()
    assert (bench.evaluate(noisy, *grey(30), "linf", 4, seed=1, **QUICK).survived != first.survived).any()


@pytest.mark.parametrize("noise", [lambda x: 0, torch.randn_like, lambda x: torch.tensor(OWN.normal(size=x.shape))])
@pytest.mark.parametrize("count", [1, 6])
def test_batch_statistics_are_refused_with_or_without_noise(noise, count):
    def model(images):
        return by_brightness(0.0)(images - images.mean() + 0.01 * noise(images))

    with pytest.raises(ValueError, match="rest of its batch"):
        bench.evaluate(model, torch.linspace(0.6, 0.9, 4 * count).view(count, 1, 2, 2), [0] * count, "linf", 8)
