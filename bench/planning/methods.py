"""Runs a training step with the user's method or optimiser, to find the files and modules that they read."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple

from torch.optim import Optimizer

from bench.distortions.base import Distortion
from bench.extensions.definitions import Definition
from bench.extensions.fingerprints import Fingerprint, get_code_directory, select_reads
from bench.extensions.loading import import_object, is_shipped
from bench.extensions.observation import MODULE, Read, digest_input_file
from bench.extensions.origins import Origin, get_origin
from bench.extensions.source_digests import Source, find_source
from bench.models.blueprint import NETWORK_TYPES
from bench.planning.extension_registry import ExtensionRegistry, observe_steady_reads
from bench.training.contract import MethodCheck
from bench.training.methods.base import Method
from bench.training.methods.registry import NamedMethod
from bench.training.settings import Training

CALLER_TYPES = Method, Distortion, Optimizer, *NETWORK_TYPES


def list_user_targets(method: NamedMethod, training: Training) -> list[str]:
    targets = [*(entry["target"] for _, entry in method.parts), training.optimiser.get("_target_", "torch")]
    return [target for target in targets if not is_shipped(target)]


class IdentifiedMethod(NamedTuple):
    method: NamedMethod
    """With the identities that ids have."""
    optimiser_inputs: list[str]
    paths: frozenset[Path]
    """The data files and directories that the trial read."""


class MethodTrials:
    """The results of one method's trials, by row. Rows share a result unless the method reads other files for each."""

    def __init__(self) -> None:
        self._results: dict[tuple[tuple[str, ...], int], IdentifiedMethod] = {}

    def identify(
        self, distortions: tuple[str, ...], rung: int, run_trial: Callable[[], IdentifiedMethod]
    ) -> IdentifiedMethod:
        if (distortions, rung) not in self._results:
            if shared := self._find_shared_result(distortions, rung):
                return shared
            self._results[distortions, rung] = run_trial()
        return self._results[distortions, rung]

    def _find_shared_result(self, *row: Hashable) -> IdentifiedMethod | None:
        if len({result.paths for result in self._results.values()}) != 1:
            return None
        first = next(iter(self._results.values()))
        # Equal reads for two distortions and for two rungs are taken to hold for all. Jobs record any other read.
        tried_values = [set(values) for values in zip(*self._results, strict=True)]
        is_covered = all(value in tried or len(tried) > 1 for value, tried in zip(row, tried_values, strict=True))
        return first if is_covered or not first.paths else None


def identify_method(trial: MethodCheck, registry: ExtensionRegistry) -> IdentifiedMethod:
    method = trial.method
    reads: list[Read] = []
    if targets := list_user_targets(method, trial.training):
        _, reads = observe_steady_reads(targets[0], trial.require_a_step)
    parts, display_settings = [], {}
    for name, entry in method.parts:
        definition = Definition("method", name, entry["target"], entry["settings"])
        built = definition.build(Method)
        own_reads = [] if is_shipped(definition.target) else select_reads(reads, (type(built),), CALLER_TYPES)
        identity, display_settings[name] = registry.register_plug_in(definition, built, own_reads)
        parts.append((name, identity))
    optimiser = trial.training.optimiser.get("_target_", "torch")
    return IdentifiedMethod(
        method.replace_parts(parts, display_settings),
        _identify_optimiser(optimiser, reads, registry),
        frozenset(read.path for read in reads if read.kind != MODULE),
    )


def _identify_optimiser(target: str, reads: list[Read], registry: ExtensionRegistry) -> list[str]:
    """Formats 1 and 2 did not hash an optimiser's source, so it counts among its inputs."""
    if is_shipped(target):
        return []
    optimiser_type = import_object(target, "optimiser._target_")
    source = find_source(optimiser_type)
    files = [file for file in source.files if get_origin(str(file)) is Origin.USER]
    own_reads = [Read(file, MODULE, digest_input_file(file), True, (), frozenset()) for file in files]
    own_reads += select_reads(reads, (optimiser_type,), CALLER_TYPES)
    fingerprint = Fingerprint.from_reads(target, {}, Source([], [], []), own_reads, get_code_directory(source))
    return registry.register(fingerprint).identity.inputs
