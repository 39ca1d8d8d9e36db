"""Builds a network while a sweep is planned, to check it and to find all that defines it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bench.errors import UsageError, require
from bench.extensions.fingerprints import Fingerprint
from bench.extensions.observation import Read
from bench.models.as_given import as_it_predicts, in_float32
from bench.models.blueprint import Blueprint
from bench.models.comparisons import hides_gradient_in_comparisons
from bench.models.model_state import make_probe_images, matches_probe
from bench.models.randomness import generators_restored, seed_generators
from bench.models.stored import CPU, capture_model, rebuild_model
from bench.models.unregistered import PREFIXES, move_model
from bench.planning.extension_registry import ExtensionRegistry, observe_steady_reads
from bench.store.records import Record
from bench.training.methods.base import Method


@dataclass(frozen=True)
class Network:
    """A blueprint with the digests of its factory's source and input files, as a model's definition has them."""

    blueprint: Blueprint
    source: list[str]
    inputs: list[str]


@dataclass
class BuiltNetwork:
    blueprint: Blueprint
    model: nn.Module
    reads: list[Read]
    device: torch.device

    @classmethod
    def from_function(
        cls, target: str, build: Callable[[], tuple[Blueprint, nn.Module]], device: torch.device
    ) -> "BuiltNetwork":
        """`build` constructs the model under seed 0 and runs it. `target` is the factory, or empty if there is none."""
        (blueprint, model), reads = observe_steady_reads(target or "bench", build)
        return cls(blueprint, model, reads, device)

    @classmethod
    def from_blueprint(cls, blueprint: Blueprint, device: torch.device = CPU) -> "BuiltNetwork":
        target = blueprint.arch if blueprint.source == "factory" else ""
        return cls.from_function(target, lambda: (blueprint, _build_and_run(blueprint, device)), device)

    @cached_property
    def captured(self) -> tuple[dict[str, Tensor], Record]:
        return capture_model(self.blueprint, self.model, self.device)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        blueprint, source = self.blueprint, self.blueprint.find_source(self.model)
        return Fingerprint.from_reads(blueprint.arch, blueprint.args, source, self.reads, foreign_types=(Method,))

    @property
    def has_unregistered_tensors(self) -> bool:
        return any(name.startswith(PREFIXES) for name in self.captured[0])

    def matches_probe(self, probe: dict[str, Any] | None, model: nn.Module | None = None) -> bool:
        images = make_probe_images(self.blueprint.shape, self.device)
        return matches_probe(self.model if model is None else model, images, probe)

    def check_rebuild(self) -> None:
        """Raise `UsageError` if a job could not rebuild this model from its stored tensors."""
        if self.blueprint.source == "factory":
            state, record = self.captured
            require(
                self.matches_probe(record["probe"], rebuild_model(self.blueprint, state, 0, self.device)),
                f"model.factory={self.blueprint.arch} builds another function on each call, with the same seed and "
                "tensors; keep what it draws in a tensor, or use the global generator of torch, NumPy or Python",
            )

    def draws_unregistered_state(self) -> bool:
        """Return whether the state dict alone, which is all that formats 1 and 2 stored, leaves the model undefined."""
        other = rebuild_model(self.blueprint, dict(self.model.state_dict()), 1, self.device)
        return not self.matches_probe(self.captured[1]["probe"], other)

    def has_legacy_fault(self) -> bool:
        with as_it_predicts(self.model):
            images = make_probe_images(self.blueprint.shape, self.device)
            return hides_gradient_in_comparisons(self.model, images) or self.draws_unregistered_state()

    def register(self, registry: ExtensionRegistry, tracks_inputs: bool = True) -> Network:
        if self.blueprint.source != "factory":
            return Network(self.blueprint, [], [])
        identity, display_args = registry.register(self.fingerprint, self.has_legacy_fault, tracks_inputs)
        blueprint = replace(self.blueprint, stored_args=identity.settings, display_args=display_args)
        return Network(blueprint, identity.source, identity.inputs)


def plan_trainable_network(blueprint: Blueprint, registry: ExtensionRegistry) -> Network:
    built = BuiltNetwork.from_blueprint(blueprint)
    require(
        any(weight.requires_grad for weight in built.model.parameters()), f"{blueprint.name} has no weights to train"
    )
    built.check_rebuild()
    return built.register(registry)


def _build_and_run(blueprint: Blueprint, device: torch.device) -> nn.Module:
    try:
        with torch.no_grad(), generators_restored():
            seed_generators(0)
            images = torch.zeros(2, *blueprint.shape, device=device)
            model = in_float32(move_model(blueprint.build(), device), images)
            with as_it_predicts(model):
                output_count = model(images).shape[1]
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{blueprint.name} cannot take images of shape {tuple(blueprint.shape)}: {error}") from error
    class_count = blueprint.outputs // blueprint.output_step
    require(
        output_count == class_count,
        f"{blueprint.name} has {output_count} outputs, but the data has {class_count} classes",
    )
    return model
