import pyautoattack
import pytest
import torch
from torch import nn

import bench
from bench.evaluation.ensemble import Ensemble
from bench.evaluation.protocols import named_protocol


@pytest.fixture(autouse=True)
def shortened(monkeypatch):
    """All four of its attacks run, for a few steps."""
    standard = pyautoattack.AutoAttack._set_version

    def set_version(self, version):
        standard(self, version)
        self.square.n_queries, self.fab.n_iter = 10, 2
        for each in (self.apgd, self.apgd_targeted):
            each.n_iter = each.n_iter_orig = 10

    monkeypatch.setattr(pyautoattack.AutoAttack, "_set_version", set_version)


def problem(classes=10):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(300, 32), nn.Tanh(), nn.Linear(32, classes)).eval()
    model[1].bias.data = -model[1].weight.data.sum(1) / 2
    images = torch.rand(20, 3, 10, 10)
    labels = model(images).argmax(1)
    labels[3] = (labels[3] + 1) % classes
    return model, images, labels


@pytest.mark.parametrize(("name", "norm", "eps"), [("linf", "Linf", 1), ("l2", "L2", 15), ("l1", "L1", 100)])
def test_it_gives_the_packages_own_examples(name, norm, eps):
    model, images, labels = problem()
    result = bench.evaluate(model, images, labels, name, eps, "autoattack", keep_examples=True)
    assert all(each.grad is None for each in model.parameters())
    direct = pyautoattack.AutoAttack(model, norm=norm, eps=eps / 255, seed=0, device="cpu")
    attacked, _ = direct.run_standard_evaluation(images, labels)
    assert 0 < result.accuracy < result.clean_accuracy
    assert result.survived[:, 0].tolist() == (model(attacked).argmax(1) == labels).tolist()
    torch.testing.assert_close(result.examples[:, 0], attacked, atol=1e-4, rtol=0)


def test_it_takes_fewer_classes_than_ten_but_not_fewer_than_four():
    result = bench.evaluate(*problem(4), "linf", [0, 2, 128], "autoattack")
    assert result.accuracy[0] == 95 > result.accuracy[1] > result.accuracy[2] == 0
    with pytest.raises(ValueError, match="needs 4 classes"):
        bench.evaluate(*problem(3), "linf", 4, "autoattack")


def test_a_missing_package_is_refused_before_any_job(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("bench.attacks.autoattack.find_spec", lambda name: None)
    with pytest.raises(ValueError, match="pip install pyautoattack"):
        cli("run", "protocol=autoattack", "columns=linf", "out=out")
    assert not (tmp_path / "out").exists()


def test_only_the_unchanged_protocol_has_the_plain_name():
    protocol = named_protocol("autoattack")
    assert Ensemble.of(protocol).definition["name"] == "autoattack"
    protocol.attacks["autoattack"]["seed"] = 1
    assert "seed=1" in Ensemble.of(protocol).definition["name"]
    assert not Ensemble.of(protocol).takes_transfer and Ensemble.of(named_protocol("standard")).takes_transfer
