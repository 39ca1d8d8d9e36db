"""Compares the files that a running job reads with those that were planned for it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from torch.optim import Optimizer

from bench.attacks.base import Attack
from bench.control import Interrupted
from bench.distortions.base import Distortion
from bench.errors import require
from bench.extensions.fingerprints import get_code_directory, select_reads
from bench.extensions.inputs import Inputs, collect_inputs, resolve_path
from bench.extensions.loading import import_object, is_shipped, observe_targets
from bench.extensions.manifests import Manifests, describe_changed_input
from bench.extensions.observation import Observation
from bench.extensions.source_digests import find_source
from bench.models.blueprint import NETWORK_TYPES
from bench.store.extension_history import Identity
from bench.store.folder import SweepFolder
from bench.training.methods.base import Method


@dataclass
class InputMonitor:
    sweep_directory: SweepFolder
    identities: list[Identity]
    observation: Observation

    def save_late_inputs(self) -> None:
        """Store the inputs that were not planned, so that the next plan notices a change in them, and the outputs.

        Raises `UsageError` if a planned input was read with other content.
        """
        manifests, reads = Manifests(self.sweep_directory), self.observation.list_reads()
        targets = [import_object(identity.target, "_target_") for identity in self.identities]
        plug_in_types = tuple(target for target in targets if _is_plug_in_class(target))
        for identity, target in zip(self.identities, targets, strict=True):
            source = find_source(target)
            planned = manifests.read_inputs(identity) or (Inputs({}, []), get_code_directory(source))
            owner_types = (target,) if target in plug_in_types else NETWORK_TYPES
            own_writes = select_reads(self.observation.list_writes(), owner_types, plug_in_types + NETWORK_TYPES)
            manifests.write_outputs(identity, {write.path for write in own_writes})
            own_reads = select_reads(reads, owner_types, plug_in_types + NETWORK_TYPES)
            actual = collect_inputs(own_reads, source.files, code_directory := get_code_directory(source))
            late = self._find_late_inputs(identity, actual, code_directory, *planned)
            if late.digests:
                manifests.write_late_inputs(identity, late, planned[1])

    def _find_late_inputs(
        self, identity: Identity, actual: Inputs, code_directory: Path, planned: Inputs, planned_directory: Path
    ) -> Inputs:
        late = {}
        for path, value in actual.digests.items():
            if path.is_relative_to(self.sweep_directory.code_snapshots):
                path = resolve_path(os.path.relpath(path, code_directory), planned_directory)
            if path.is_file() and path in planned.digests:
                require(value == planned.digests[path], describe_changed_input(identity, path))
            elif not planned.covers(path) and value not in identity.source:
                late[path] = value
        return Inputs(late, actual.suffixes)


def _is_plug_in_class(target: object) -> bool:
    return isinstance(target, type) and issubclass(target, (Attack, Distortion, Method, Optimizer))


@contextmanager
def monitor_inputs(sweep_directory: SweepFolder, identities: list[Identity]) -> Iterator[InputMonitor]:
    """Observe the reads of a job that runs the code of `identities`. An interrupted job's inputs are saved too."""
    identities = [identity for identity in identities if not is_shipped(identity.target)]
    with observe_targets(*(identity.target for identity in identities)) as observation:
        monitor = InputMonitor(sweep_directory, identities, observation)
        try:
            yield monitor
        except Interrupted:
            monitor.save_late_inputs()
            raise
