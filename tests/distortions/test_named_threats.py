"""Fog and Gabor can draw only what their names say, and the papers' protocol gets the paper's Gabor."""

import numpy as np
import pytest
import torch

import bench
from bench.attacks.fixed_steps import untargeted
from bench.distortions.filters import kernel_spectrum
from bench.distortions.fractal import fractal
from bench.distortions.gabor import evenly_oriented_kernels
from bench.distortions.threat import Threat


def threat(distortion, images, eps):
    draws = bench.Draws.seeded(0, torch.arange(len(images)))
    return Threat.draw(distortion, images, torch.full((len(images),), float(eps)), draws), draws


def best_match(distortion, pattern, eps):
    """The correlation with `pattern` of the closest that an attack can draw on a grey image."""
    found, draws = threat(distortion, torch.full((16, 1, *pattern.shape), 0.3), eps)

    def linear(images):
        score = (images * pattern).sum((1, 2, 3))
        return torch.stack([-score, score], 1)

    drawn = found.defined().render(untargeted(found, torch.zeros(16).long(), 100, draws).last_latent(linear))
    return np.mean([np.corrcoef(each.flatten(), pattern.flatten())[0, 1] for each in drawn])


@pytest.mark.parametrize("side", [32, 224])
def test_fog_has_one_scale_whatever_its_latent(side):
    found, draws = threat(bench.distortion("fog"), torch.full((3, 1, side, side), 0.5), 255)
    latent = 0.5 + (found.start(draws) - 0.5) * torch.tensor([[0], [0.01], [1]])
    torus = 64 if side == 32 else 256
    heights = fractal(latent, torus)[:, None, 16 : 16 + side, 16 : 16 + side]
    torch.testing.assert_close(found.render(latent), (0.5 + (0.5 + heights / 270).clamp(0, 1)) / 1.5)
    assert (found.render(latent)[1] - 2 / 3).abs().max() < 0.01


def test_fog_cannot_draw_pixel_noise():
    found, draws = threat(bench.distortion("fog"), torch.full((8, 1, 32, 32), 0.5), 255)
    thickness = 1.5 * found.render(found.feasible.vertex(draws.normal(*found.feasible.shape))) - 0.5
    assert thickness.diff(dim=3).abs().mean() < 0.03


def test_gabor_keeps_the_frequencies_with_a_tenth_of_the_largest_gain_and_no_others():
    images = torch.zeros(32, 1, 32, 32)
    band, whole = (threat(bench.distortion("gabor", band=on), images, 1)[0].context["spectrum"] for on in (True, False))
    inside = whole.abs() >= 0.1 * whole.abs().amax((1, 2), keepdim=True)
    assert torch.equal(band[inside], whole[inside]) and not band[~inside].any() and whole[~inside].all()
    assert 0.01 < inside.float().mean() < 0.4


def test_gabor_draws_its_own_waves_and_not_a_chequerboard():
    class OneKernel(type(bench.distortion("gabor"))):
        def context(self, images, draws):
            class Fixed:
                integers = staticmethod(lambda **_: torch.ones(len(images)).long())
                uniform = staticmethod(lambda low=0.0, high=1.0: torch.full((len(images),), (low + high) / 2))
                coins = draws.coins

            return super().context(images, Fixed)

    kernel = evenly_oriented_kernels(*torch.tensor([[1], [0.25], [4.375], [torch.pi / 2]]))
    assert kernel_spectrum(kernel, (32, 32)).abs()[0].argmax() % 25 == 0  # Its waves run along the rows.
    place = torch.arange(32.0)
    waves = torch.cos(2 * torch.pi * 4.375 / 22 * place)[:, None].expand(32, 32).sign()
    chequerboard = (-1) ** (place[:, None] + place)
    assert best_match(OneKernel(), waves, 50) > 0.9
    assert best_match(OneKernel(), chequerboard, 50) < 0.3


@pytest.mark.parametrize(
    ("attack", "protocol", "band"),
    [
        ("gabor", "standard", True),
        ("gabor", "kang2019", False),
        (bench.distortion("gabor"), "kang2019", False),
        (bench.distortion("gabor", band=True), "kang2019", True),
        (bench.distortion("gabor", band=False), "standard", False),
        ("gabor", bench.Protocol("mine", "random", distortions={"gabor": {"band": False}}), False),
    ],
)
def test_a_protocol_chooses_the_band_unless_the_user_has(attack, protocol, band, monkeypatch):
    kind, seen = type(bench.distortion("gabor")), set()
    context = kind.context
    monkeypatch.setattr(kind, "context", lambda self, *given: (seen.add(self.band), context(self, *given))[1])
    bench.evaluate(lambda images: images.flatten(1)[:, :2], torch.full((1, 1, 8, 8), 0.5), [0], attack, 8, protocol)
    assert seen == {band}


def test_the_band_is_true_or_false():
    with pytest.raises(ValueError, match="band='no' must be true or false"):
        bench.distortion("gabor", band="no")
