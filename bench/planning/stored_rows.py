"""The plan behind `bench attack`: new cells for the rows that a folder has."""

from collections.abc import Container

from bench.evaluation.protocols import USUAL_TRAINING_STEPS
from bench.planning.plan import Plan, Plans
from bench.planning.planner import Planner
from bench.planning.settings import Settings
from bench.planning.stored_networks import plan_stored_network
from bench.store.tables import Table


def add_stored_rows(plans: Plans, settings: Settings, table: Table, wanted: Container[str]) -> Plan:
    """`wanted` has the ids of the rows."""
    planner = Planner(settings)
    plan, columns = planner.plan_in(plans), planner.column_names()
    planned = {(row.id, row.train): row for row in plan.catalogue.planned_rows}
    as_planned = {(row.id, row.name): row for row in plan.catalogue.planned_rows}
    for shown in (row for row in table.rows if row.id in wanted):
        row = as_planned.get((shown.id, shown.name)) or planned[shown.id, shown.train]
        if (record := plan.catalogue.model(row.id)) is None:
            plan.tell(f"{row.name} is not trained yet, so it is left out; run this again when it is.")
            continue
        definition = record["definition"]
        blueprint = plan_stored_network(plan, row, record).blueprint
        earlier = [cell.record for key, cell in table.cells.items() if key[0] == shown.name and cell.record]
        of_outside_row = max((each["definition"]["training_steps"] for each in earlier), default=0)
        steps = definition.get("training", {}).get(
            "steps", settings.train.steps or of_outside_row or USUAL_TRAINING_STEPS
        )
        planner.attack(plan, row, blueprint, steps, columns)
    return plan
