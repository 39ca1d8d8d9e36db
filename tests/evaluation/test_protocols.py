from dataclasses import replace

import numpy as np
import pytest
import torch
from support import FOR_GREY, ladder
from torch import nn

import bench
from bench.evaluation.protocols import named_protocol
from bench.report.references import UA_SUITE


def first(data, count):
    return data[0][:count], data[1][:count]


@pytest.mark.parametrize(("name", "order"), [("linf", torch.inf), ("l2", 2), ("l1", 1)])
def test_every_break_has_an_example_that_anyone_can_verify(name, order, robust_model, fashion):
    images, labels = first(fashion, 40)
    sizes = ladder(name, "fashion-mnist")[::-1]
    result = bench.evaluate(robust_model, images, labels, name, sizes, keep_examples=True)
    distance = 255 * (result.examples - images[:, None]).flatten(2).norm(order, dim=2)
    correct = robust_model(result.examples.flatten(0, 1)).argmax(1).view(40, -1) == labels[:, None]
    assert (distance <= torch.tensor(sizes) * 1.0001).all()
    assert result.examples.min() >= 0 and result.examples.max() <= 1
    assert (correct.numpy() == result.survived).all()
    assert (np.diff(result.accuracy) >= 0).all() and 0 < result.survived.mean() < 1


def test_the_curve_falls_from_the_clean_accuracy_to_the_result(robust_model, fashion):
    result = bench.evaluate(robust_model, *fashion, "l2", ladder("l2", "fashion-mnist"))
    assert (result.curve.diff().dropna() <= 0).all(axis=None)
    assert result.curve.iloc[0, 0] == pytest.approx(result.clean_accuracy)
    np.testing.assert_allclose(result.curve.iloc[-1], result.accuracy)


@pytest.mark.parametrize(("name", "most"), [("linf", 100), ("jpeg_l1", 100), ("elastic", 100), ("gabor", 250)])
def test_passes_are_counted_as_the_model_sees_them_and_stay_in_budget(name, most, robust_model, fashion):
    seen = []

    def counting(images):
        seen.append(len(images) * (1 if images.requires_grad else 0.5))
        return robust_model(images)

    result = bench.evaluate(counting, *fashion, name, ladder(name, "fashion-mnist"), training_steps=5)
    assert result.passes + result.check_passes == pytest.approx(sum(seen) / 100, abs=0.2)
    assert 0 < result.check_passes < result.passes <= most


@pytest.mark.parametrize(
    ("protocol", "training_steps", "least"), [("standard", 10, 100), ("standard", 40, 400), ("thorough", 10, 2000)]
)
def test_a_survivor_is_attacked_far_longer_than_in_training(protocol, training_steps, least):
    steps = []

    def safe(images):
        steps.append(images.requires_grad)
        return torch.stack([100 + images.mean((1, 2, 3)), 0 * images[:, 0, 0, 0]], 1)

    bench.evaluate(safe, torch.rand(1, 1, 4, 4), [0], "elastic", [1, 2], protocol, training_steps=training_steps)
    assert sum(steps) >= least


class Band(bench.Distortion):
    """ε is the brightness that is added, so no rung contains another. It does not declare that."""

    def feasible_set(self, images, eps, context):
        return bench.Box((1, 1, 1), eps, -0.01, 0.01)

    def render(self, images, latent, eps, context):
        return images + latent + bench.per_image(eps, images)


def test_a_lower_rung_that_breaks_takes_the_higher_ones_with_it():
    def blind_spot(images):
        distance = (images.mean((1, 2, 3)) - 0.2).abs()
        return torch.stack([distance - 0.05, 0 * distance], 1)

    arguments = blind_spot, torch.zeros(2, 1, 4, 4), [0, 0], Band(), [0.1, 0.2, 0.4]
    assert bench.evaluate(*arguments, replace(named_protocol("standard"), checks=False)).accuracy.tolist() == [
        100,
        0,
        0,
    ]
    assert bench.evaluate(*arguments, "kang2019").accuracy.tolist() == [100, 0, 100]


def test_a_distortion_that_leaves_its_set_or_the_range_is_an_error():
    with pytest.raises(ValueError, match=r"outside \[0, 1\]"):
        bench.evaluate(nn.Sequential(nn.Flatten(), nn.Linear(16, 2)), torch.ones(8, 1, 4, 4), [0, 1] * 4, Band(), 0.5)


@pytest.mark.parametrize("name", ["l1", "snow", "ua_gabor"])
def test_an_image_is_attacked_alike_in_any_batch_and_differently_with_another_seed(name, robust_model, fashion):
    def examples(count, seed=0, **options):
        protocol = bench.Protocol(method="kang2019", steps=1)
        return bench.evaluate(
            robust_model, *first(fashion, count), name, ladder(name)[-1], protocol, seed, keep_examples=True, **options
        ).examples

    torch.testing.assert_close(examples(8)[:5], examples(5, batch_size=2), atol=5e-3, rtol=0)
    assert name == "l1" or not torch.allclose(examples(5), examples(5, seed=1), atol=1e-2)


def test_later_chunks_follow_what_the_first_one_decided(monkeypatch, robust_model, fashion):
    monkeypatch.setattr("bench.evaluation.api.chunk_size", lambda *_: 50)
    hasty = bench.Protocol(steps=2, checks=True)
    result = bench.evaluate(robust_model, *fashion, "linf", [8, 16], hasty, training_steps=0)
    assert result.escalated_by
    assert result.survived[50:].sum() <= bench.evaluate(robust_model, *fashion, "linf", [8, 16]).survived[50:].sum()


def test_kang2019_takes_its_published_steps():
    """On a linear model of two classes the gradient's direction never changes, so each step can be followed."""
    model, images, seen = nn.Sequential(nn.Flatten(), nn.Linear(16, 2)), torch.full((1, 1, 4, 4), 0.5), []

    def path(name, eps):
        seen.clear()
        bench.evaluate(
            lambda x: (seen.append(x.detach()) if x.requires_grad else None, model(x))[1],
            images,
            [0],
            name,
            eps,
            "kang2019",
        )
        return 255 * (torch.cat(seen[-200:]) - 0.5).flatten(1)

    towards = (model[1].weight[1] - model[1].weight[0]).detach()
    linf = path("linf", 8)
    torch.testing.assert_close(linf[1], (linf[0] + 8 / 200**0.5 * towards.sign()).clamp(-8, 8), atol=1e-3, rtol=0)
    l2 = path("l2", 100)
    moved = l2[0] + 100 / 200**0.5 * towards / towards.norm()
    torch.testing.assert_close(l2[1], moved * min(1, 100 / moved.norm()), atol=1e-3, rtol=0)
    vertex = 100 * towards.sign() * (towards.abs() == towards.abs().max())
    torch.testing.assert_close(path("l1", 100)[1], vertex, atol=1e-2, rtol=0)
    assert len(seen) == 202  # With two that try the model's own gradient.


def test_the_protocols_rank_as_they_should(robust_model, fashion):
    data = first(fashion, 30)
    found = {
        name: bench.evaluate(robust_model, *data, "l2", [320, 640], name).survived
        for name in ("thorough", "standard", "kang2019", "random")
    }
    assert (found["thorough"] <= found["standard"]).all()
    assert found["standard"].sum() < found["kang2019"].sum() < found["random"].sum()


@pytest.mark.parametrize("name", UA_SUITE)
def test_standard_is_at_or_below_ua2023(name, robust_model, more_fashion):
    """Under `pixel` the two differ on about one image in 25, so fewer images would leave the outcome to rounding."""
    data = more_fashion if name == "pixel" else first(more_fashion, 60)
    ours, published = (
        bench.evaluate(robust_model, *data, name, ladder(name)[1:], each) for each in ("standard", "ua2023")
    )
    assert ours.accuracy.mean() <= published.accuracy.mean()
    steps = {
        "ua_jpeg": 50,
        "ua_elastic": 30,
        "wood": 70,
        "glitch": 60,
        "kaleidoscope": 30,
        "pixel": 60,
        "ua_snow": 20,
        "ua_gabor": 80,
    }
    assert published.passes == 2 * (steps[name] + 0.5) + 0.5


class Lottery(bench.Distortion):
    """One render in five is white, whatever the latent."""

    random_render = True

    def redraw(self, images, draws):
        return {"unlucky": draws.coins(probability=0.2).float()}

    def feasible_set(self, images, eps, context):
        return bench.Box((1, 1, 1), eps, 0, 0.01)

    def render(self, images, latent, eps, context):
        return (images + latent + bench.per_image(context["unlucky"], images)).clamp(0, 1)


@pytest.mark.parametrize("protocol", ["standard", "thorough", "random"])
def test_a_random_render_is_never_scored_on_its_luckiest_draw(protocol):
    def dark(images):
        return torch.stack([0.5 - images.mean((1, 2, 3)), 0 * images[:, 0, 0, 0]], 1)

    result = bench.evaluate(dark, torch.zeros(400, 1, 4, 4), [0] * 400, Lottery(), [1, 2, 3], protocol, batch_size=400)
    np.testing.assert_allclose(result.accuracy, 80, atol=6)


@pytest.mark.parametrize("name", [name for name in FOR_GREY if name != "ua_gabor"])
def test_the_gradient_free_search_climbs_under_every_distortion(name, robust_model, fashion):
    margins = []

    def unbreakable(images):
        logits = robust_model(images)
        margin = logits[:, 1] - logits[:, 0] - 1000
        margins.append(margin.detach())
        return torch.stack([0 * margin, margin], 1)

    protocol = bench.Protocol(method="gradient_free", steps=30, attacks={"gradient_free": {"from_strongest": False}})
    bench.evaluate(unbreakable, fashion[0][:8], [0] * 8, name, ladder(name)[2], replace(protocol, checks=False))
    start, queries, verdict = margins[-32], torch.stack(margins[-32:-1]), margins[-1]
    assert (verdict > start).float().mean() > 0.7
    torch.testing.assert_close(verdict, queries.amax(0), atol=2e-3, rtol=0)
