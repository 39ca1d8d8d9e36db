"""The fingerprint by which a sweep folder knows a split of the data."""

from pathlib import Path
from typing import Any

from bench.data.source import Data, DataSettings
from bench.planning.legacy_ids import find_listing_fingerprint, find_sampled_fingerprint
from bench.planning.plan import Plan
from bench.store.identity import digest
from bench.store.outdated import get_split_key
from bench.store.plans import DIRECTORY_SOURCES, StoredPlan


def place_of(settings: DataSettings) -> str:
    is_folder = settings.source in DIRECTORY_SOURCES
    return digest([settings.source, str(Path(settings.root or "").resolve())]) if is_folder else ""


def identity_in(plan: Plan, data: Data, settings: DataSettings, split: str, sampled_as_before: bool) -> dict[str, Any]:
    """Return the identity of the `train` or `test` split, with the fingerprint that stored jobs have for it."""
    identity = data.get_identity(split)
    if not (place := place_of(settings)):
        return identity
    plans = plan.catalogue.all_plans
    sampled = find_sampled_fingerprint(data, split, plans)
    listing = find_listing_fingerprint(data, split, plans) if sampled_as_before else None
    entry = {
        "place": place,
        "split": split,
        "listing": data.listing_fingerprint(split),
        "contents": identity["fingerprint"],
        "sampled": sampled,
        "used": listing or sampled or identity["fingerprint"],
    }
    if split == "test":
        # A column of formats 1 and 2 has no split name, and used the first of the available splits.
        entry["aliases"] = [get_split_key(data.split_name), *[get_split_key("")] * data.is_first_split]
    plan.settings[-1].setdefault("fingerprints", []).append(entry)
    return identity | {"fingerprint": entry["used"]}


def is_same_test_split(stored_identity: dict[str, Any], data: Data, plans: list[StoredPlan]) -> bool:
    legacy = (find(data, "test", plans) for find in (find_sampled_fingerprint, find_listing_fingerprint))
    identity = data.test_identity
    return stored_identity == identity or any(stored_identity == identity | {"fingerprint": value} for value in legacy)
