"""What each distortion costs at 224 px, beside ResNet-18's own pass."""

import time
from collections.abc import Callable, Iterator

import torch

import bench
from analysis.subjects import Subjects, ladder
from bench.attacks.step import with_momentum
from bench.devices.fast_path import FastPath
from bench.distortions.threat import Threat
from bench.evaluation.evaluator import default_batch_size
from bench.models.networks import imagenet_resnet
from bench.models.surrogate import Surrogate
from bench.shipped import option_files


def fastest(work: Callable[[], torch.Tensor], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work().sum().item()
        times.append(time.perf_counter() - started)
    return min(times)


def render_cost(subjects: Subjects) -> Iterator[dict]:
    """Render, backward pass and projected step at 224 px, per image, against ResNet-18's own pass"""
    count = default_batch_size(torch.empty(1, 3, 224, 224, device=subjects.device), FastPath())
    draws = bench.Draws.seeded(0, torch.arange(count, device=subjects.device))
    images, slope = draws.uniform(3, 224, 224), draws.normal(3, 224, 224)
    network = Surrogate(
        imagenet_resnet("resnet18", [3, 224, 224], 100).to(subjects.device).eval(), images[:2], FastPath(), count
    )
    variable = images.clone().requires_grad_()
    model = fastest(lambda: torch.autograd.grad(network(variable).sum(), variable)[0])
    yield {"": "ResNet-18", "ms": round(1000 * model / count, 1), "share": "100%", "verdict": ""}

    for name in option_files("distortion"):
        eps = images.new_full((count,), ladder(name, "imagenet100")[2])
        threat = Threat.draw(bench.distortion(name), images, eps, draws)
        latent = threat.start(draws).requires_grad_()

        def one_step(threat=threat, latent=latent) -> torch.Tensor:
            (gradient,) = torch.autograd.grad(threat.redrawn(draws, 0).render(latent), latent, slope)
            return with_momentum(threat.feasible, latent.detach(), gradient, gradient, 0.1)[0]

        seconds = fastest(one_step)
        share = seconds / model
        yield {
            "": name,
            "ms": round(1000 * seconds / count, 1),
            "share": f"{share:.0%}",
            "verdict": "ok" if share <= 0.15 else "FAIL",
        }
