"""The rules by which jobs that formats 1 and 2 stored keep their ids."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from bench.data.folders import JPEG, FolderSplit
from bench.data.source import Data
from bench.extensions.inputs import normalize_numbers
from bench.store.catalogue import Catalogue
from bench.store.cells import Row
from bench.store.extension_history import ExtensionHistory, Identity, list_column_identities, list_model_identities
from bench.store.file_digests import FileStatus
from bench.store.plans import StoredPlan

MAX_UNSAMPLED_BYTES = 2**28
"""Format 2 hashed only samples of a larger split."""


class LegacyIdentity(NamedTuple):
    identity: Identity
    first_plan: StoredPlan


def is_legacy_plan(plan: StoredPlan) -> bool:
    return not any("format" in settings for settings in plan.settings)


def are_unchanged_since(files: Iterable[FileStatus], plan: StoredPlan) -> bool:
    """Formats 1 and 2 stored no digest of input files, so only their timestamps show that they are the same."""
    # `created` is truncated to seconds, and is empty in a plan that a merge has reconstructed.
    planned_ns = (datetime.fromisoformat(plan.created).timestamp() + 1) * 1e9 if plan.created else 0
    return all(max(file.modified_ns, file.changed_ns) < planned_ns for file in files)


def _list_fingerprint_entries(plans: list[StoredPlan], listing: str) -> Iterator[tuple[dict, dict, StoredPlan]]:
    for plan in plans:
        for settings in plan.settings:
            entries = (entry for entry in settings.get("fingerprints", []) if entry["listing"] == listing)
            yield from ((entry, settings["dataset"], plan) for entry in entries)


def find_sampled_fingerprint(data: Data, split: str, plans: list[StoredPlan]) -> str | None:
    """Return the fingerprint that format 2 made from samples of a large split, if it stands for the present content."""
    images = getattr(data, split)
    if not isinstance(images, FolderSplit) or sum(file.size for file in images.statuses) <= MAX_UNSAMPLED_BYTES:
        return None
    entries = list(_list_fingerprint_entries(plans, data.listing_fingerprint(split)))
    aliases = {entry["contents"]: entry["sampled"] for entry, _, _ in entries if entry.get("sampled")}
    if (contents := data.get_identity(split)["fingerprint"]) in aliases:
        return aliases[contents]
    first_plans: dict[str, StoredPlan] = {}
    for entry, dataset, plan in entries:
        if is_legacy_plan(plan) and (dataset.get("bits") or 16) == (images.bits or 16):
            first_plans.setdefault(entry["contents"], plan)
    # An edit changes a JPEG's size, which is part of the listing.
    files = [file for file in images.statuses if not file.path.lower().endswith(JPEG)]
    unclaimed = ((sampled, plan) for sampled, plan in reversed(first_plans.items()) if sampled not in aliases.values())
    return next((sampled for sampled, plan in unclaimed if are_unchanged_since(files, plan)), None)


def find_listing_fingerprint(data: Data, split: str, plans: list[StoredPlan]) -> str | None:
    """Return format 1's fingerprint of the names and sizes, if stored jobs have it for the present content.

    It stands for the content that was first recorded with it, and no other.
    """
    listing, images = data.listing_fingerprint(split), getattr(data, split)
    known = {column.data["fingerprint"] for plan in plans for column in plan.columns}
    known |= {row.training.get("train_data") for plan in plans for row in plan.rows}
    if listing not in known or getattr(images, "bits", None) not in (None, 16):
        return None
    contents = data.get_identity(split)["fingerprint"]
    first_contents = next((entry["contents"] for entry, _, _ in _list_fingerprint_entries(plans, listing)), contents)
    return listing if first_contents in (contents, find_sampled_fingerprint(data, split, plans)) else None


def find_first_import(model_id: str, plans: list[StoredPlan]) -> tuple[Row, StoredPlan] | None:
    """Return the first row that formats 1 or 2 planned with `model_id`, which covered the state dict alone.

    Models that differ only in unregistered tensors shared that id, and its results are those of the first one.
    """
    rows = ((row, plan) for plan in filter(is_legacy_plan, plans) for row in plan.rows)
    return next(((row, plan) for row, plan in rows if row.id == model_id), None)


class LegacyIdentities:
    def __init__(self, catalogue: Catalogue, history: ExtensionHistory) -> None:
        self._catalogue, self._history = catalogue, history

    @cached_property
    def _identities(self) -> dict[str, LegacyIdentity]:
        identities: dict[str, LegacyIdentity] = {}
        for plan in filter(is_legacy_plan, self._catalogue.all_plans):
            definitions = [self._catalogue.get_defined_row(row).definition for row in plan.rows]
            groups = [*map(list_model_identities, definitions), *map(list_column_identities, plan.columns)]
            for identity in (identity for group in groups for identity in group):
                identities.setdefault(identity.key, LegacyIdentity(identity, plan))
        return identities

    def contains(self, identity: Identity) -> bool:
        return identity.key in self._identities

    def find_equivalents(self, typed: Identity, legacy_source: list[str]) -> list[LegacyIdentity]:
        """Return the stored identities with the code and settings of `typed`, an exact match of the settings first."""
        equivalents = [
            legacy
            for legacy in self._identities.values()
            if legacy.identity.target == typed.target
            and self._get_settings_key(legacy.identity) == self._get_settings_key(typed)
            and (
                legacy.identity.source == legacy_source
                or self._history.normalize_source(legacy.identity.source) == typed.source
            )
        ]
        return sorted(equivalents, key=lambda legacy: legacy.identity._replace(source=typed.source).key != typed.key)

    @staticmethod
    def _get_settings_key(identity: Identity) -> str:
        return Identity("", normalize_numbers(identity.settings), [], []).key
