"""What a row's training starts from: a new network, a checkpoint, or another row."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bench.errors import UsageError, require
from bench.models.blueprint import trainable
from bench.models.settings import ModelSettings
from bench.models.stored import weights_are_intact
from bench.planning.networks import Network, plan_trainable_network
from bench.planning.outside_row import import_model
from bench.planning.plan import Plan
from bench.planning.planner import Planner
from bench.planning.stored_networks import plan_stored_network
from bench.store.cells import Row, named_row
from bench.store.file_digests import digest_files, read_status
from bench.store.identity import digest


class Start(NamedTuple):
    network: Network
    model_id: str | None = None
    row: Row | None = None
    checkpoint: str = ""
    """The name of weights that are no row's."""


def plan_common_start(planner: Planner, plan: Plan) -> Start:
    """Return the start of the rows whose method names none."""
    settings, model, data = planner.settings, planner.settings.model, planner.data
    if settings.train.start_from:
        require(not model.weights, "train.start_from and model.weights both name first weights; give one")
        return _plan_row_start(planner, plan, settings.train.start_from)
    if model.weights or model.source == "hf":
        model_id, network = import_model(planner, plan)
        if (file := Path(model.weights or "").absolute()).is_file():
            inputs = {digest(str(file)): digest_files([read_status(file)])}
            plan.extensions.track_inputs(model_id, inputs, inputs)
        return Start(network, model_id, checkpoint=Path(model.weights or "").stem or network.blueprint.arch)
    return Start(plan_trainable_network(trainable(model, list(data.shape), len(data.classes)), plan.extensions))


def get_planned_start(plan: Plan, row: Row) -> Start:
    """Return the start from a `row` that `plan` trains."""
    job = plan.trainings[row.id]
    return Start(Network(job.blueprint, job.source, job.inputs), row.id, row)


def _plan_row_start(planner: Planner, plan: Plan, name: str) -> Start:
    """Of several seeds of the row `name`, this uses the run's own."""
    known, data = (plan.catalogue.rows | plan.rows).values(), planner.data
    require(known, f"train.start_from={name} names a row, but {plan.folder.path} has none; give the `out` that has it")
    matches = [row for row in known if name in row.names]
    matches = [row for row in matches if row.seed == planner.settings.seed] or matches
    row = named_row(matches, name) if matches else plan.catalogue.row(name)
    if row.id in plan.trainings:
        start = get_planned_start(plan, row)
    else:
        record = plan.folder.model_record(row.id)
        if record is None or not weights_are_intact(plan.folder, row.id, record):
            raise UsageError(f"train.start_from={name}: {row.name} is not finished, or its weights are gone")
        change = plan.catalogue.latest.get_row_change(plan.catalogue.get_defined_row(row))
        require(not change, f"train.start_from={name}: {row.name} is outdated, because {change}; run its command again")
        start = Start(plan_stored_network(plan, row, record), row.id, row)
    model, shape, blueprint = planner.settings.model, list(data.shape), start.network.blueprint
    require(blueprint.shape == shape, f"{row.name} takes other images than those of {data.name}")
    require(
        model == ModelSettings(arch="small")
        or trainable(model, shape, len(data.classes)).name == replace(blueprint, display_args=None).name,
        f"{row.name} is a {blueprint.name}, and fine-tuning keeps the network; leave model= out",
    )
    return start
