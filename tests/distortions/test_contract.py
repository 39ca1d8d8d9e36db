import pytest
import torch
import torch.nn.functional as F
from support import DISTORTIONS, ladder

import bench
from bench.distortions import snow
from bench.distortions.contract import Contract


def faults(distortion, shape=(3, 32, 32), sizes=(1, 2, 4), device="cpu"):
    images = bench.Draws.seeded(1, torch.arange(3, device=device)).uniform(*shape, low=-0.2, high=1.1).clamp(0, 1)
    return {clause: fault for clause, fault in Contract(distortion, images, list(sizes)).findings() if fault}


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 32, 32), (3, 19, 42), (1, 7, 5), (3, 70, 90)], ids=str)
@pytest.mark.parametrize("name", DISTORTIONS)
def test_every_distortion_keeps_the_contract(name, shape):
    found = faults(bench.distortion(name), shape, ladder(name)[:3])
    assert "needs RGB data" in str(found) if name == "recolor" and shape[0] == 1 else found == {}


@pytest.mark.cuda
@pytest.mark.parametrize("name", DISTORTIONS)
def test_every_distortion_keeps_the_contract_on_cuda(name):
    assert faults(bench.distortion(name), sizes=ladder(name)[:3], device="cuda") == {}


@pytest.mark.parametrize("name", DISTORTIONS)
def test_no_distortion_makes_a_tensor_on_another_device(name):
    """PyTorch's meta device refuses to mix with the CPU, as a GPU does."""
    draws = bench.Draws.seeded(0, torch.arange(2, device="meta"))
    threat = bench.distortions.threat.Threat.draw(
        bench.distortion(name), draws.uniform(3, 32, 32), draws.uniform(), draws
    ).redrawn(draws, 0)
    latent = threat.start(draws).requires_grad_()
    (gradient,) = torch.autograd.grad(threat.render(latent).sum(), latent)
    assert threat.feasible.ascend(latent.detach(), gradient, 0.1).is_meta


class Shift(bench.Distortion):
    def __init__(self, render):
        self.draw = render

    def feasible_set(self, images, eps, context):
        return bench.LinfBall(images.shape[1:], eps / 50)

    def render(self, images, latent, eps, context):
        return self.draw(images, latent, bench.per_image(eps, images))


@pytest.mark.parametrize(
    ("render", "explanation"),
    [
        (lambda x, z, eps: x + z, "end render with clamp"),
        (lambda x, z, eps: (x + z.detach()).clamp(0, 1), "does not depend on the latent"),
        (lambda x, z, eps: (255 * (x + z)).round().clamp(0, 255) / 255, "gradient is zero"),
        (lambda x, z, eps: (x + z.sqrt()).clamp(0, 1), "NaN"),
        (lambda x, z, eps: (x + z / z.abs().max()).clamp(0, 1), "changes with its batch"),
        (lambda x, z, eps: (x + z * torch.rand_like(z)).clamp(0, 1), "from `draws`"),
        (lambda x, z, eps: (x.mul_(0.9) + z).clamp(0, 1), "in-place"),
        (lambda x, z, eps: (x + z * eps).clamp(0, 1), "nested = False"),
        (lambda x, z, eps: (x + z).clamp(0, 1)[..., 1:], "render gives (3, 3, 32, 31)"),
        (lambda x, z, eps: x + z[..., 1:], "test_contract.py"),
    ],
)
def test_each_fault_is_explained(render, explanation):
    assert explanation in " ".join(faults(Shift(render)).values())


def test_snow_on_sides_that_four_does_not_divide_is_the_plain_definition():
    draws, distortion = bench.Draws.seeded(0, torch.arange(1)), bench.distortion("snow")
    kernels, latent, images = draws.uniform(7, 13, 13), draws.uniform(7, 5, 3, high=0.5), torch.zeros(1, 1, 18, 9)
    layers = torch.zeros(1, 7, 24, 16)
    for layer, (row, column) in enumerate(snow.OFFSETS):
        layers[0, layer, row : row + 20 : 4, column : column + 12 : 4] = latent[0, layer] ** 4
    expected = 0.125 + 0.5 * F.conv2d(layers[..., :18, :9], kernels, padding=6)
    context = distortion.context(images, draws) | {"weights": snow.phase_weights(kernels)}
    torch.testing.assert_close(distortion.render(images, latent, torch.tensor([0.5]), context), expected.clamp(0, 1))


def test_gabor_is_differentiated_with_its_gain_held_constant():
    draws, distortion = bench.Draws.seeded(0, torch.arange(1)), bench.distortion("gabor")
    images, latent, slope = (
        torch.full((1, 1, 32, 32), 0.3),
        draws.normal(32, 32).requires_grad_(),
        draws.normal(1, 32, 32),
    )
    kernel = draws.normal(23, 23)
    context = {"spectrum": bench.distortions.filters.kernel_spectrum(kernel, images.shape)}
    noise = F.conv2d(latent[None], kernel[None], padding=11)
    noise = noise - noise.mean().detach()
    pattern = noise * (1.001 / (0.001 + noise.abs() / noise.abs().max())).detach()
    expected = images + (pattern - pattern.min().detach()) / (pattern.max() - pattern.min()).detach() * 25 / 255
    found = distortion.render(images, latent, torch.tensor([25.0]), context)
    wanted, got = (torch.autograd.grad(each, latent, slope)[0] for each in (expected, found))
    assert (wanted - got).norm() < 1e-3 * wanted.norm()
