"""`protocol=autoattack` on a random model, against direct calls of the package."""

import numpy as np
import pyautoattack
import pytest
import torch

import bench

pytestmark = pytest.mark.filterwarnings("ignore:the model is random")
WEIGHTS = torch.randn(6, 48, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.3, 3, 6)[:, None]
IMAGES = torch.rand(120, 3, 4, 4, generator=torch.Generator().manual_seed(1))


@pytest.fixture(autouse=True)
def reduce_iterations(monkeypatch):
    set_version = pyautoattack.AutoAttack._set_version

    def set_short_version(self, version):
        set_version(self, version)
        self.square.n_queries, self.fab.n_iter, self.apgd.eot_iter = 5, 1, min(3, self.apgd.eot_iter)
        for attack in (self.apgd, self.apgd_targeted):
            attack.n_iter = attack.n_iter_orig = 5

    monkeypatch.setattr(pyautoattack.AutoAttack, "_set_version", set_short_version)


def compute_logits(images):
    return (images.flatten(1) - 0.5) @ WEIGHTS.T


LABELS = compute_logits(IMAGES).argmax(1)


def create_noisy_model(noise):
    return lambda images: compute_logits(images + noise * torch.randn_like(images))


def run_package(model, eps, version, labels=LABELS):
    """Returns which images the package counts as robust."""
    attack = pyautoattack.AutoAttack(model, eps=eps / 255, seed=0, version=version, device="cpu")
    attack.apgd_targeted.n_target_classes = attack.fab.n_target_classes = len(WEIGHTS) - 1
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return (attack.run_standard_evaluation(IMAGES, labels)[1] == labels).tolist()


def test_each_size_has_the_packages_verdicts_from_the_stronger_version():
    model = create_noisy_model(0.2)
    result = bench.evaluate(model, IMAGES, LABELS, "linf", [0, 3, 6], "autoattack", keep_examples=True)
    assert (result.survived[:, 0] == result.clean).all()
    for index, eps in ((1, 3), (2, 6)):
        expected = min((run_package(model, eps, version) for version in ("rand", "standard")), key=sum)
        assert result.survived[:, index].tolist() == expected and sum(expected) > 0
    assert "mean-over-draws" in result.shortcuts

    is_perturbed = (result.examples != IMAGES[:, None]).flatten(2).any(2).numpy()
    assert result.is_break.any() and np.array_equal(result.is_break, is_perturbed & result.clean[:, None])
    assert np.array_equal(result.is_break & result.survived, np.zeros_like(result.survived))


def test_little_noise_does_not_weaken_the_attack():
    def model(images):
        """Only the least likely class is reachable, and only a targeted loss follows its gradient."""
        pixel = images.flatten(1)[:, :1] + 1e-4 * torch.randn(len(images), 1)
        return torch.tensor([5.0, 3, 2, 1, 0, -9000]) + pixel * torch.tensor([1, 0, 0, 0, 0, 1e4])

    labels = torch.zeros_like(LABELS)
    result = bench.evaluate(model, IMAGES, labels, "linf", 64, "autoattack")
    assert result.survived[:, 0].tolist() == run_package(model, 64, "standard", labels)
    assert result.survived.sum() < sum(run_package(model, 64, "rand", labels)) - 5
    assert "autoattack-standard" in result.shortcuts


def test_a_model_that_draws_once_per_batch_is_counted_on_one_draw_per_image():
    def model(images):
        """Correct for 90% of the draws, whatever the perturbation."""
        logits = torch.tensor([1.0, 0.0, -1.0, -2.0]) + 1e-3 * images.flatten(1)[:, :4]
        return logits.roll(int(torch.rand(()) < 0.1), 1)

    result = bench.evaluate(model, IMAGES, [0] * len(IMAGES), "linf", 4, "autoattack")
    assert result.accuracy[0] == pytest.approx(100 * 0.9**5, abs=15)  # The clean pass, and one for each attack.


def test_a_later_attack_only_lowers_the_count():
    model = create_noisy_model(0.2)
    alone, combined = (
        bench.evaluate(model, IMAGES, LABELS, "linf", 3, bench.Protocol(attacks=attacks, checks=False)).survived
        for attacks in (["autoattack"], ["autoattack", "random"])
    )
    assert (combined <= alone).all() and combined.sum() < alone.sum()
