import numpy as np
import pytest
from scipy import stats

from bench.report import intervals
from bench.report.per_image import Survival, resampled_means

TRIALS = 2000


@pytest.mark.parametrize("images", [30, 200, 1000])
@pytest.mark.parametrize("share", [0.01, 0.2, 0.5, 0.93])
def test_binomial_intervals_cover(images, share):
    correct = np.arange(images + 1)
    low, high = intervals.binomial(correct, np.full(images + 1, images))
    coverage = stats.binom.pmf(correct, images, share)[(low <= 100 * share) & (100 * share <= high)].sum()
    assert 0.95 <= coverage <= (0.98 if images * share >= 40 else 1)


def test_a_binomial_interval_is_scipys():
    assert np.ravel(intervals.binomial([7], [20])) == pytest.approx(
        100 * np.array(stats.binomtest(7, 20).proportion_ci())
    )


@pytest.mark.parametrize("images", [100, 1000])
@pytest.mark.parametrize("chances", [[0.3, 0.1, 0.2, 0.4], [0.95, 0.03, 0.01, 0.01], [0.1, 0, 0, 0.9]])
@pytest.mark.parametrize("lowest", [0, -1], ids=["ladder mean", "paired difference"])
def test_intervals_of_per_image_scores_cover(images, chances, lowest):
    values = np.linspace(lowest, 1, 4)
    samples = np.random.default_rng(0).choice(values, (TRIALS, images), p=chances)
    low, high = np.transpose([intervals.bounded_mean(sample, lowest) for sample in samples])
    truth = 100 * values @ chances
    assert 0.935 <= ((low <= truth) & (truth <= high)).mean() <= (0.97 if images == 1000 else 0.99)


def test_resampled_means_spread_as_the_sample_mean_does_and_share_their_images():
    survived = np.random.default_rng(0).integers(0, 7, (400, 1)) > np.arange(6)
    one, opposite = (Survival(np.ones(400, bool), each) for each in (survived, ~survived))
    means = resampled_means([one, opposite, None], 400)
    expected = intervals.bounded_mean(survived.mean(1))
    assert intervals.percentile(means[0]) == pytest.approx(expected, abs=0.4)
    assert means[0] + means[1] == pytest.approx(100) and np.isnan(means[2]).all()


def test_the_sign_test_is_scipys():
    assert intervals.sign_test(9, 2) == pytest.approx(stats.binomtest(9, 11).pvalue)
