"""l0, patch and rotation against known answers, and a search of the user's own."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import BRIEF, image_folder, ladder

import bench
from analysis.peers import exhaustive
from bench.training.adversary import Adversary
from bench.training.settings import Training


@pytest.mark.parametrize("name", ["l0", "patch"])
def test_a_linear_model_is_broken_exactly_where_it_can_be(name):
    draws = bench.Draws.seeded(0, torch.arange(24))
    images, weights, sizes = draws.uniform(3, 16, 16), draws.normal(3, 16, 16)[:4], [1, 2, 3, 4]

    def model(images):
        return (images - 0.5).flatten(1) @ weights.flatten(1).T

    logits = model(images)
    labels = logits.argmax(1)
    towards = weights[None] - weights[labels][:, None]
    gains = (towards * ((towards > 0).float() - images[:, None])).sum(2)
    best = [
        gains.flatten(2).topk(size).values.sum(2)
        if name == "l0"
        else size**2 * F.avg_pool2d(gains, size, 1).amax((2, 3))
        for size in sizes
    ]
    expected = np.column_stack([(logits + each).argmax(1) == labels for each in best])
    result = bench.evaluate(model, images, labels, name, sizes, bench.Protocol(steps=30), training_steps=3)
    assert 0 < expected.sum() < expected.size and (result.survived == expected).all()


@pytest.mark.parametrize(
    ("name", "eps", "search", "allowed"),
    [("l0", 1, exhaustive.every_pixel, 1), ("rotation", 5, exhaustive.published_grid, 0)],
)
def test_nothing_is_missed_that_trying_everything_finds(name, eps, search, allowed, robust_model, fashion):
    data = fashion[0][:24], fashion[1][:24]
    result = bench.evaluate(robust_model, *data, name, [eps])
    theirs = search(robust_model, *data, name, eps) & result.clean
    assert theirs.any() and (result.survived[:, 0] & ~theirs).sum() <= allowed and result.flags == []


def test_a_point_of_a_smaller_rungs_grid_is_found_although_the_larger_grids_miss_it():
    image = torch.rand(1, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    needle = bench.distortion("rotation").render(image, torch.tensor([[7 * 4 / 15, 3.5, -7]]), None, {})

    def model(images):
        distance = (images - needle).abs().amax((1, 2, 3))
        return torch.stack([(distance > 1e-4).float(), 0.5 + 0 * distance], 1)

    protocol = bench.Protocol(steps=2)
    assert bench.evaluate(model, image, [0], "rotation", [1, 7, 30], protocol).accuracy.tolist() == [100, 0, 0]


def test_a_search_that_rounding_cut_short_goes_on_in_float32(robust_model, fashion, monkeypatch):
    """The fast copy calls everything broken."""
    from bench.attacks.own.patch import PatchPlaces
    from bench.attacks.own.refinement import Refinement
    from bench.attacks.search.attack import Search

    def flattered(self, trial):
        view = trial.network.through(lambda network, images: -network(images))
        view.noise, view.exact = 1e-6, trial.network.exact
        return [view]

    monkeypatch.setattr(Search, "by_gradient_steps", lambda *_: None)
    arguments = (
        robust_model,
        fashion[0][:16],
        fashion[1][:16],
        "patch",
        8,
        bench.Protocol(attacks=[PatchPlaces()], steps=16, checks=False),
    )
    plain = bench.evaluate(*arguments, training_steps=0, tuned=False)
    monkeypatch.setattr(Refinement, "views", flattered)
    misled = bench.evaluate(*arguments, training_steps=0, tuned=False)
    assert plain.accuracy < plain.clean_accuracy - 20 and misled.accuracy <= plain.accuracy


def test_rotation_trains_on_the_worst_of_ten_draws():
    seen = []

    def network(images):
        seen.append(images)
        return torch.stack([images.mean((1, 2, 3)), 0 * images[:, 0, 0, 0]], 1)

    draws, labels = bench.Draws.seeded(0, torch.arange(4)), torch.zeros(4, dtype=torch.long)
    training = Training("standard", 0, 1, 4, 4, 0.1, 0, 0, [], False, 0, steps=3)
    attacked = Adversary(network, [(bench.distortion("rotation"), 30)], training, 2).attack(
        draws.uniform(1, 8, 8), labels, draws
    )
    assert len(seen) == 10 and torch.equal(attacked.mean((1, 2, 3)), torch.stack(seen).mean((2, 3, 4)).amin(0))


class Needle(bench.Attack):
    def run(self, trial, budget):
        for batch in trial.batches(trial.survivors(), 0):
            trial.propose(batch.indices, batch.rungs, torch.full((len(batch.indices), 1), 0.25), 1)


class Brightness(bench.Distortion):
    def feasible_set(self, images, eps, context):
        return bench.LinfBall((1,), eps)

    def render(self, images, latent, eps, context):
        return (images + bench.per_image(latent[:, 0], images)).clamp(0, 1)


def test_a_users_distortion_brings_its_own_search():
    def model(images):
        mean = images.mean((1, 2, 3))
        return torch.stack([1 - 0.1 * mean, 2.0 * (mean == 0.25)], 1)

    distortion = Brightness()
    arguments = model, torch.zeros(2, 1, 4, 4), [0, 0], distortion, 1, bench.Protocol(steps=20)
    assert bench.evaluate(*arguments).accuracy == 100
    distortion.search = Needle()
    assert bench.evaluate(*arguments).accuracy == 0
    distortion.search = Needle
    with pytest.raises(ValueError, match="must be an instance of"):
        bench.evaluate(*arguments)


@pytest.mark.parametrize("name", ["l0", "patch", "rotation"])
def test_a_random_model_is_searched_too(name, robust_model, fashion, monkeypatch):
    monkeypatch.setattr("bench.attacks.own.grid.GRID_POINTS", 30)
    monkeypatch.setattr("bench.attacks.search.attack.RANDOM_MODEL_STEPS", 3)
    arguments = fashion[0][:8], fashion[1][:8], name, ladder(name)[-1], bench.Protocol(steps=8)
    with pytest.warns(UserWarning, match="the model is random"):
        result = bench.evaluate(lambda x: robust_model(x + 0.01 * torch.randn_like(x)), *arguments, training_steps=0)
    assert result.accuracy <= result.clean_accuracy / 2


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("columns=recolor", "needs RGB data"),
        ("columns=l0 distortions.l0.ladder=[0.5]", "whole number"),
        ("columns=stadv distortions.stadv.ladder=[2]", "not in pixels"),
        ("columns=patch protocol=kang2019", "far too weak for Patch"),
        ("rows=l0 train.recipe=kang2019", "far too weak for L0"),
        ("columns=[linf,fog] protocol=autoattack", "not for Fog"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_any_job(typed, message, cli, tmp_path):
    with pytest.raises(ValueError, match=message):
        cli("run", *typed.split(), "launcher=slurm", "out=out")
    assert not (tmp_path / "out").exists()


def test_the_multirobust_table_has_the_fields_sizes(quick, tmp_path):
    root = image_folder(tmp_path / "data", counts=(("train", 4), ("val", 1)))
    small = [
        "dataset=folder",
        f"dataset.root={root}",
        "model=small",
        "model.width=2",
        "train.epochs=1",
        "train.steps=1",
    ]
    brief = [each for each in BRIEF if each.startswith(("protocol.", "out", "train.monitor"))]
    quick("run", "experiment=multirobust", *small, *brief)
    cells = bench.load(tmp_path / "out", pixel_range=255).cells.query("rung > 0")
    assert dict(zip(cells["attack"], cells["eps"], strict=True)) == {
        "linf": 8,
        "l2": 127.5,
        "l1": 3060,
        "stadv": 0.05,
        "recolor": 0.06,
    }
    assert set(cells["train"]) == {"none", "linf", "l2", "l1", "linf+l2+l1", "stadv", "recolor"}


def test_a_model_that_gives_nan_for_some_turns_does_not_survive_them():
    def model(images):
        logits = images.new_tensor([1.0, 0]) * images.mean((1, 2, 3))[:, None]
        return logits + torch.where(images[:, :, 0, 0] == 0, torch.nan, 0)

    result = bench.evaluate(model, torch.ones(2, 1, 8, 8), [0, 0], "rotation", 30, bench.Protocol(steps=2))
    assert result.accuracy == 0 and "non_finite" in result.flags
