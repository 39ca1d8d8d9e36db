import numpy as np
import torch
from scipy import stats

from bench import Draws


def draws(seed=0, indices=range(200)):
    return Draws.seeded(seed, torch.tensor(list(indices)))


def test_an_image_draws_the_same_in_any_batch():
    assert torch.equal(draws().fork("a").uniform(5)[[7, 3]], draws(indices=[7, 3]).fork("a").uniform(5))


def test_distributions():
    assert stats.kstest(draws().uniform(500).flatten(), "uniform").pvalue > 0.01
    assert stats.kstest(draws().normal(500).flatten(), "norm").pvalue > 0.01
    counts = draws().integers(500, low=2, high=6).flatten().bincount()
    assert counts[:2].sum() == 0 and len(counts) == 7 and stats.chisquare(counts[2:]).pvalue > 0.01


def test_seeds_forks_calls_and_images_are_independent():
    one = draws()
    streams = [
        one.uniform(100),
        one.uniform(100),
        draws(1).uniform(100),
        one.fork("a").uniform(100),
        one.fork(1).uniform(100),
    ]
    streams += [streams[0].roll(1, 0), streams[0].roll(1, 1), one.fork(torch.zeros(200)).uniform(100)]
    correlations = np.corrcoef(torch.stack(streams).flatten(1)) - np.eye(len(streams))
    assert np.abs(correlations).max() < 0.03
