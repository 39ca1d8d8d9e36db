"""Checks that a stored row's network is still the one that was stored, before more work is planned on it."""

from dataclasses import replace

from bench.errors import require
from bench.models.stored import check_source, read_blueprint, stored_model, weights_are_intact
from bench.planning.legacy_ids import are_unchanged_since, find_first_import
from bench.planning.networks import BuiltNetwork, Network
from bench.planning.plan import Plan, get_planning_device
from bench.store.cells import OUTSIDE, Row
from bench.store.extension_history import Identity, get_factory_identity
from bench.store.records import Record


def plan_stored_network(plan: Plan, row: Row, record: Record) -> Network:
    """Return the network of the finished `row`. Raises `UsageError` if its factory now builds another one."""
    definition = record["definition"]
    blueprint = read_blueprint(plan.folder, definition)
    if (identity := get_factory_identity(definition)) is None:
        return Network(blueprint, [], [])

    is_imported, device = row.recipe == OUTSIDE, get_planning_device(plan.launcher)
    built = BuiltNetwork.from_blueprint(blueprint, device)
    check_source(plan.folder, blueprint, built.model, identity.source)
    actual = built.register(plan.extensions, tracks_inputs=not is_imported)
    if not is_imported:
        is_unchanged = identity == Identity(
            blueprint.arch, actual.blueprint.stored_args or {}, actual.source, actual.inputs
        )
    elif "probe" in record:
        is_unchanged = True  # Its whole state is stored, and `stored_model` compares its logits.
    else:
        first = find_first_import(row.id, plan.catalogue.all_plans)
        has_same_inputs = not first or are_unchanged_since(built.fingerprint.inputs.list_files(), first[1])
        is_unchanged = (has_same_inputs or not built.has_unregistered_tensors) and not built.has_legacy_fault()
    require(
        is_unchanged,
        f"{row.name} was built by {blueprint.arch} from files or state that have changed or were not recorded; run the "
        "row's command again",
    )
    if is_imported and weights_are_intact(plan.folder, row.id, record):
        stored_model(plan.folder, row.id, device)
    plan.extensions.add_manifest(identity, built.fingerprint)
    blueprint = replace(blueprint, display_args=plan.extensions.history.display_settings.get(identity.key))
    return Network(blueprint, identity.source, identity.inputs)
