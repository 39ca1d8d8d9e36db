"""The plan behind `bench evaluate`. The model's weights are copied into the folder, so its jobs are like any row's."""

from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from bench.errors import require
from bench.evaluation.protocols import USUAL_TRAINING_STEPS
from bench.models.stored import serialised, store_model, weights_are_intact
from bench.planning.legacy_ids import find_first_import
from bench.planning.networks import BuiltNetwork, Network
from bench.planning.plan import Plan, Plans
from bench.planning.planner import Planner
from bench.planning.sanity_check import sanity_checked
from bench.planning.settings import Settings
from bench.store.cells import NORMAL, OUTSIDE, Row
from bench.store.identity import digest
from bench.store.records import Record, content_digest

LONGEST_NAME = 200


def import_model(planner: Planner, plan: Plan, title: str | None = None) -> tuple[str, Network]:
    """Return the model's id and network. The plan will copy its state into the sweep directory.

    `title` is that of its row, or None if it is only the starting point of a training.
    """
    settings, device = planner.settings.model, planner.planning_device
    build = partial(sanity_checked, settings, planner.data, device, plan.tell)
    built = BuiltNetwork.from_function(settings.factory or "", build, device)
    network = built.register(plan.extensions, tracks_inputs=title is None)
    state, record = built.captured
    content = serialised(state)
    definition = {"model": network.blueprint.definition, "source": network.source, "weights": content_digest(content)}
    definition |= {"inputs": network.inputs} if network.inputs else {}
    definition = _find_stored_definition(plan, built, definition, title)
    model_id = _get_model_id(definition)
    plan.imported.add(model_id)
    stored = plan.folder.model_record(model_id)
    if not (stored and weights_are_intact(plan.folder, model_id, stored)):
        built.check_rebuild()
        if definition["weights"] != content_digest(content):  # The id of format 2 covers the state dict alone.
            content = serialised(built.model.state_dict())
        plan.preparations.append(
            partial(store_model, plan.folder, model_id, content, record | {"definition": definition})
        )
    return model_id, network


def _get_model_id(definition: Record) -> str:
    return f"{OUTSIDE}-{digest(definition)}"


def _find_stored_definition(plan: Plan, built: BuiltNetwork, definition: Record, title: str | None) -> Record:
    """Return the definition under which the sweep directory stores this very model, or else an unused one."""
    if built.has_unregistered_tensors:
        legacy = definition | {"weights": content_digest(serialised(built.model.state_dict()))}
        model_id, legacy_id, aliases = (
            _get_model_id(definition),
            _get_model_id(legacy),
            plan.extensions.history.model_aliases,
        )
        first = find_first_import(legacy_id, plan.catalogue.all_plans)
        is_first_model = first[0].train == title if first else title is None and plan.folder.model_record(legacy_id)
        if aliases.get(model_id) == legacy_id or (is_first_model and legacy_id not in aliases.values()):
            plan.extensions.add_model_alias(model_id, legacy_id)
            return legacy
    # Models with the same code and tensors can still differ, for example by a number from an environment variable.
    revisions = (definition | ({"revision": revision} if revision else {}) for revision in count())
    return next(
        candidate
        for candidate in revisions
        if built.matches_probe((plan.folder.model_record(_get_model_id(candidate)) or {}).get("probe"))
    )


def add_outside_row(plans: Plans, settings: Settings, seed: int | None = None) -> None:
    """Rows of one name with different seeds are averaged in the tables."""
    planner = Planner(settings)
    plan, columns = planner.plan_in(plans), planner.column_names()
    for name in columns:
        planner.threat(name)
    title = settings.name or (Path(settings.model.weights).stem if settings.model.weights else settings.model.factory)
    model_id, network = import_model(planner, plan, title or "")
    blueprint, title = network.blueprint, title or network.blueprint.arch
    require(
        title.isprintable() and 0 < len(title.strip()) <= LONGEST_NAME,
        f"name must be one line of up to {LONGEST_NAME} characters",
    )
    present = (plan.catalogue.rows | plan.rows).values()
    taken = {NORMAL, *settings.distortions, *(name for row in present if row.recipe != OUTSIDE for name in row.names)}
    require(title not in taken, f"'{title}' is the name of a trained row or of a distortion; choose another with name=")
    name = planner.row_name(title, "" if seed is None else f"s{seed}")
    row = Row(
        name, model_id, planner.data.name, blueprint.name, OUTSIDE, title, title, seed=seed, variant=settings.variant
    )
    row = replace(row, definition={"model": blueprint.definition, "source": network.source})
    for other in (each for each in present if each.dataset == row.dataset):
        if other.recipe != OUTSIDE or (other.train, other.variant) != (title, row.variant):
            require(other.name != name, f"another row is named '{name}'; choose another name=")
        elif (other.seed or 0) != (seed or 0):
            require(other.id != model_id, f"these weights are seed {other.seed or 0} of '{title}' already")
            require(
                other.arch == row.arch,
                f"'{title}' is a {other.arch}, so a {row.arch} cannot be another seed of it; choose another name=",
            )
        elif other.id != model_id:
            require(
                settings.name,
                f"the folder has another model named '{title}'; give this one a name=, or the same name to replace it",
            )
            plan.tell(
                f"This model replaces the earlier row '{other.name}'. To keep both as one line, give each a seed=."
            )
    plan.claim_name(row)
    planner.attack(plan, row, blueprint, settings.train.steps or USUAL_TRAINING_STEPS, columns)
