"""The verdict is on the distortion that the user named, and no shortcut of its own can weaken the attack unseen."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import ladder

import bench
from bench.attacks.fixed_steps import untargeted
from bench.control import Control
from bench.data.loading import load_data
from bench.data.source import DataSettings
from bench.devices.fast_path import FastPath
from bench.distortions.contract import Contract
from bench.distortions.pixel_norms import PixelNorm
from bench.distortions.threat import Threat
from bench.models.blueprint import trainable
from bench.models.settings import ModelSettings
from bench.training.settings import Training
from bench.training.trainer import Trainer

QUICK = bench.Protocol(steps=30)


@pytest.fixture(scope="module")
def few(fashion):
    return fashion[0][:40], fashion[1][:40]


class Darkened:
    def render(self, *arguments):
        return 0.1 * super().render(*arguments)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["fog", "gabor", "snow", "wood"])
def test_a_render_from_a_mixin_is_attacked_as_one_that_is_defined_directly(name, robust_model, few):
    parent = type(bench.distortion(name))
    mixed = type("Dark", (Darkened, parent), {})
    direct = type("Dark", (parent,), {"render": lambda self, *given: 0.1 * parent.render(self, *given)})
    size = ladder(name, "fashion-mnist")[0]
    found = [bench.evaluate(robust_model, *few, each(), size, QUICK).survived for each in (mixed, direct, parent)]
    assert (found[0] == found[1]).all() and found[0].sum() < found[2].sum() - 8


class Sound(PixelNorm):
    def search_render(self, images, latent, eps, context):
        return (images + latent).double().float()


class Inherited(Darkened, Sound):
    pass


def with_search_render(function):
    return type("Faulty", (PixelNorm,), {"search_render": lambda self, images, latent, *_: function(images, latent)})()


FAULTS = {
    "halves the latent": (lambda x, z: x + z / 2, "other images"),
    "is a little off": (lambda x, z: x + 0.97 * z, "other images"),
    "is NaN": (lambda x, z: x + z * torch.nan, "other images"),
    "turns the gradient round": (lambda x, z: x + 2 * z.detach() - z, "leads elsewhere"),
    "mirrors the gradient": (lambda x, z: x + z.detach() + (z - z.detach()).flip(3), "leads elsewhere"),
    "has no gradient": (lambda x, z: x + z.detach(), "leads elsewhere"),
    "raises": (lambda x, z: x + z[..., 1:], "search_render fails"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_search_render_is_named_and_weakens_nothing(fault, robust_model, few):
    function, cause = FAULTS[fault]
    with pytest.warns(UserWarning, match=f"running without search_render.*{cause}"):
        result = bench.evaluate(robust_model, *few, with_search_render(function), [8, 16], QUICK)
    expected = bench.evaluate(robust_model, *few, type("Faulty", (PixelNorm,), {})(), [8, 16], QUICK)
    assert (result.survived == expected.survived).all() and cause in result.dropped["search_render"]
    assert any(cause in (fault or "") for _, fault in Contract(with_search_render(function), few[0], [8]).findings())


def test_a_search_render_is_dropped_only_where_the_render_has_moved_away_from_it(robust_model, few):
    assert bench.evaluate(robust_model, *few, Sound(), 2, QUICK).dropped == {}
    with pytest.warns(UserWarning, match="Inherited.search_render gives other images"):
        assert bench.evaluate(robust_model, *few, Inherited(), 2, QUICK).accuracy < 50


def test_a_search_render_that_fails_only_on_later_images_is_caught_at_their_verdicts(robust_model, few):
    images = few[0].clone()
    images[20:, 0, 0, 0] = 0.5
    faulty = with_search_render(lambda x, z: x + z * (x[:, :, :1, :1] == 0))
    with pytest.warns(UserWarning, match="other images"):
        found = bench.evaluate(robust_model, images, few[1], faulty, 16, QUICK)
    expected = bench.evaluate(robust_model, images, few[1], type("Faulty", (PixelNorm,), {})(), 16, QUICK)
    assert (found.survived == expected.survived).all()


def trained(distortion, eps, folder, fast=None, **changes):
    training = replace(Training("standard", 0, 1, 64, 16, 0.05, 5e-4, 0.2, [], False, 0, steps=2), **changes)
    blueprint, data = trainable(ModelSettings(arch="small"), [1, 32, 32], 10), load_data(DataSettings())
    trainer = Trainer(blueprint, training, [(distortion, eps)], data, torch.device("cpu"), fast or FastPath())
    trainer.run(folder / "checkpoint", Control())
    return trainer.model.eval()


def test_training_does_without_a_faulty_search_render(tmp_path):
    faulty = trained(with_search_render(FAULTS["halves the latent"][0]), 8, tmp_path, fast := FastPath())
    assert "other images" in fast.dropped["search_render"]
    torch.testing.assert_close(faulty.state_dict(), trained(PixelNorm(), 8, tmp_path).state_dict())


@pytest.mark.parametrize("name", ["fog", "gabor", "snow"])
def test_training_meets_the_threat_that_evaluation_measures(name, more_fashion, tmp_path):
    distortion, eps, (images, labels) = bench.distortion(name), ladder(name, "fashion-mnist")[3], more_fashion
    model = trained(distortion, eps, tmp_path, images=3000, batch_size=64, epochs=2, steps=5, random_eps=True)
    draws = bench.Draws.seeded(0, torch.arange(len(images)))
    threat = Threat.draw(distortion, images, torch.full((len(images),), float(eps)), draws)
    with torch.no_grad():
        attacked = threat.render(untargeted(threat, labels, 5, draws).last_latent(model))
        in_training = 100 * np.mean(
            ((model(attacked).argmax(1) == labels) & (model(images).argmax(1) == labels)).numpy()
        )
    (measured,) = bench.evaluate(model, images, labels, name, eps, training_steps=5).accuracy
    assert measured > 30 and in_training - measured <= 10


@pytest.mark.parametrize("hook", ["search_form", "relaxation"])
def test_a_removed_hook_is_refused_by_name(hook, robust_model, few, cli, tmp_path):
    mixin = type("Mixin", (), {hook: lambda self: self})
    with pytest.raises(ValueError, match=f"Old defines {hook}.*CHANGELOG"):
        bench.evaluate(robust_model, *few, type("Old", (mixin, PixelNorm), {})(), 8)
    (tmp_path / "distortion").mkdir()
    (tmp_path / "distortion" / "old.yaml").write_text(f"_target_: with_{hook}.Old\nladder: [8]\n")
    (tmp_path / f"with_{hook}.py").write_text(
        f"from bench.distortions.fog import Fog\nclass Old(Fog):\n    def {hook}(self): ...\n"
    )
    for command in (["check", "old"], ["run", "rows=old", "train_rungs=1"], ["run", "columns=old"]):
        with pytest.raises(ValueError, match=f"Old defines {hook}"):
            cli(*command, "--config-dir", tmp_path)


def test_relaxation_is_refused_by_name():
    with pytest.raises(ValueError, match=r"Relaxation.*CHANGELOG"):
        from bench.distortions.base import Relaxation  # noqa: F401
