"""What the attacks rely on in a distortion. `bench check` and the tests both run it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from bench.distortions.base import Distortion
from bench.distortions.search_render import search_render_fault
from bench.distortions.threat import Threat
from bench.draws import Draws
from bench.errors import UsageError, located

ROUNDING = 2e-3
"""Generous, because Gabor's almost binary pattern magnifies the last bit of an FFT."""


class Broken(Exception):
    pass


class Finding(NamedTuple):
    clause: str
    fault: str | None


def _expect(condition: object, fault: str) -> None:
    if not condition:
        raise Broken(fault)


def _close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and bool(((first - second).abs() > ROUNDING).float().mean() < 0.002)


class Contract:
    """The images take the ladder's sizes in turn, so that each has an ε of its own."""

    def __init__(self, distortion: Distortion, images: Tensor, ladder: list[float]) -> None:
        self.distortion, self.images = distortion, images
        self.sizes = [size for size in ladder if size > 0] or [1.0]
        self.eps = torch.tensor(self.sizes, device=images.device)[torch.arange(len(images)) % len(self.sizes)]

    def findings(self) -> Iterator[Finding]:
        clauses: list[Callable[[], None]] = [
            *(self.renders, self.stays_feasible, self.stays_in_range, self.has_a_gradient, self.repeats),
            *(self.ignores_the_batch, self.leaves_its_inputs, self.follows_eps, self.is_nested_as_declared),
            self.searches_what_it_renders,
        ]
        for clause in clauses:
            fault = None
            try:
                clause()
            except (Broken, UsageError) as broken:
                fault = str(broken)
            except Exception as error:
                fault = located(error)
            yield Finding(clause.__doc__ or "", fault)
            if fault and clause == self.renders:
                return

    def _draws(self, part: slice = slice(None)) -> Draws:
        return Draws.seeded(0, torch.arange(len(self.images), device=self.images.device)[part])

    def _threat(self, part: slice = slice(None), eps: Tensor | None = None) -> Threat:
        sizes = self.eps[part] if eps is None else eps
        return Threat.draw(self.distortion, self.images[part].clone(), sizes.clone(), self._draws(part)).redrawn(
            self._draws(part), 0
        )

    def _points(self, threat: Threat, draws: Draws) -> dict[str, Tensor]:
        feasible, start = threat.feasible, threat.start(draws)
        noise = draws.normal(*feasible.shape)
        return {
            "the start": start,
            "a projection": feasible.project(start + 3 * feasible.radius * noise),
            "an extreme point": feasible.vertex(noise),
            "a step": feasible.ascend(start, noise, 0.3),
        }

    def _rendered(self, part: slice = slice(None)) -> Tensor:
        threat = self._threat(part).defined()
        return threat.render(self._points(threat, self._draws(part))["a step"])

    def renders(self) -> None:
        """It renders images of the same shape"""
        for name, values in self._threat().context.items():
            _expect(
                isinstance(values, Tensor) and values.shape[:1] == self.images.shape[:1],
                f"context['{name}'] must be a tensor with the image as its first axis",
            )
        rendered = self._rendered()
        _expect(
            rendered.shape == self.images.shape, f"render gives {tuple(rendered.shape)} for {tuple(self.images.shape)}"
        )
        _expect(rendered.dtype == torch.float32, f"render gives {rendered.dtype}, and models take float32")

    def stays_feasible(self) -> None:
        """Starts, steps and projections are feasible"""
        threat = self._threat()
        for name, latent in self._points(threat, self._draws()).items():
            _expect(
                threat.feasible.contains(latent).all(), f"{name} lies outside the set; do its bounds admit any point?"
            )
            moved = (threat.feasible.project(latent) - latent).abs()
            _expect(
                (moved <= 1e-3 * threat.feasible.radius).all(), f"projecting {name} moves it, although it is feasible"
            )

    def stays_in_range(self) -> None:
        """Images are finite and in [0, 1]"""
        threat = self._threat().defined()
        for name, latent in self._points(threat, self._draws()).items():
            images = threat.render(latent)
            _expect(images.isfinite().all(), f"{name} renders NaN or infinity; guard divisions, roots and logarithms")
            lowest, highest = images.aminmax()
            _expect(
                lowest >= 0 and highest <= 1,
                f"{name} renders from {lowest:.3g} to {highest:.3g}; end render with clamp(0, 1)",
            )

    def has_a_gradient(self) -> None:
        """The gradient is finite and not zero"""
        threat = self._threat()
        latent = threat.start(self._draws()).requires_grad_()
        with torch.enable_grad():
            true, guided = threat.defined().render(latent), threat.render(latent)
        for images in (true, guided):
            _expect(
                images.requires_grad, "the image does not depend on the latent; avoid detach, NumPy and integer casts"
            )
            (gradient,) = torch.autograd.grad(images, latent, self._draws().normal(*images.shape[1:]))
            _expect(
                gradient.isfinite().all(), "the gradient has NaN or infinity; guard roots, powers and divisions at 0"
            )
            _expect(
                gradient.flatten(1).any(1).all(),
                "an image's gradient is zero at its start; avoid rounding, and a start at which the render is flat",
            )

    def repeats(self) -> None:
        """The same draws give the same images"""
        state = torch.get_rng_state()
        same = torch.equal(self._rendered(), self._rendered()) or (
            self.images.is_cuda and _close(self._rendered(), self._rendered())
        )
        _expect(
            same and torch.equal(state, torch.get_rng_state()),
            "take every random number from `draws`, not from torch, NumPy or random",
        )

    def ignores_the_batch(self) -> None:
        """An image does not depend on its batch, and may be alone"""
        alone = torch.cat([self._rendered(slice(at, at + 1)) for at in range(len(self.images))])
        _expect(
            _close(alone, self._rendered()),
            "an image changes with its batch; reduce over each image's own axes, and use each image's own eps",
        )

    def leaves_its_inputs(self) -> None:
        """Nothing is changed in place"""
        threat = self._threat()
        latent = threat.start(self._draws())
        inputs = [threat.images, threat.eps, latent, *threat.context.values()]
        before = [self.images, self.eps, *(each.clone() for each in inputs[2:])]
        threat.render(latent)
        _expect(
            all(map(torch.equal, inputs, before)),
            "the images, eps, latent or context were overwritten; avoid in-place operations on them",
        )

    def follows_eps(self) -> None:
        """ε makes a difference"""
        threats = [self._threat(eps=self.eps * factor) for factor in (0.25, 1)]
        small, large = (threat.render(self._points(threat, self._draws())["an extreme point"]) for threat in threats)
        _expect(not torch.equal(small, large), "eps changes neither the feasible set nor the render")

    def is_nested_as_declared(self) -> None:
        """It is nested if it says so"""
        _expect(
            not self.distortion.nested or self._threat().is_nested(self.eps / 2, self._draws()),
            "what a smaller ε reaches is not reached by the same latent at a larger one; set `nested = False`",
        )

    def searches_what_it_renders(self) -> None:
        """search_render, if it has one, gives the same images and a useful gradient"""
        fault = search_render_fault(self.distortion, self.images, self.sizes)
        _expect(fault is None, fault or "")
