"""The sweep behind `bench calibrate`: a model at each of some doubling sizes, and at each L∞ rung."""

import math
from dataclasses import replace

from bench.data.loading import load_data
from bench.distortions.base import Distortion
from bench.distortions.registry import built, defined
from bench.distortions.sizes import checked_sizes
from bench.errors import UsageError, require
from bench.planning.plan import Plan, Plans
from bench.planning.settings import Settings
from bench.planning.threats import entry, listed_ladder, sizes_of
from bench.planning.trained_rows import TrainingPlanner
from bench.store.cells import CALIBRATION, YARDSTICK
from bench.units import as_written

MOST_DOUBLINGS = 24


def add_calibration(plans: Plans, settings: Settings) -> Plan:
    name = settings.distortion
    if name is None:
        raise UsageError("name the distortion to calibrate, as in `bench calibrate distortion=fog`")
    require(
        name != YARDSTICK,
        f"{YARDSTICK} is the reference that the others are calibrated against; set its ladder by hand",
    )
    original = entry(settings.distortions, name)
    distortion = built(defined(name, original))
    sizes = _doublings(settings, name, distortion)
    planner = TrainingPlanner(
        replace(
            settings,
            distortions=settings.distortions | {name: original | {"ladder": as_written(sizes, distortion.white)}},
            chosen=[*settings.chosen, f"{name}.ladder"],
        )
    )
    rungs = len(planner.threat(YARDSTICK).ladder)
    require(
        len(sizes) >= rungs,
        f"only {len(sizes)} sizes from {sizes[0]:g} are left to choose {rungs} rungs from; "
        "lower calibrate.first, or raise calibrate.doublings or calibrate.cap",
    )
    plan = planner.plan_in(plans, CALIBRATION)
    rows = [
        planner.add_row(plan, [threat], rung, [threat.name]).name
        for threat in map(planner.row_threat, (YARDSTICK, name))
        for rung in range(1, len(threat.ladder) + 1)
    ]
    plan.settings[-1]["calibrate"] = {"name": name, "entry": original, "ladders": planner.data.ladders, "rows": rows}
    if original.get("pixel_range", settings.pixel_range) == 1:
        plan.settings[-1]["calibrate"]["white"] = distortion.white
    return plan


def _doublings(settings: Settings, name: str, distortion: Distortion) -> list[float]:
    wanted, data = settings.calibrate, load_data(settings.dataset)
    present = listed_ladder(settings.distortions, name, data)
    require(
        wanted.first is not None or present,
        f"'{name}' has no ladder to start from; give the smallest size to try with calibrate.first=EPS",
    )

    def size(key: str) -> float:
        given = [getattr(wanted, key)]
        return checked_sizes(distortion, given, f"calibrate.{key}", data.shape, settings.pixel_range)[0]

    first = sizes_of(distortion, name, present, settings, data)[0] / 2 if wanted.first is None else size("first")
    cap = math.inf if wanted.cap is None else size("cap")
    require(0 < first <= cap, f"calibrate.first={first:g} must be above 0, and at most calibrate.cap")
    require(1 <= wanted.doublings <= MOST_DOUBLINGS, f"calibrate.doublings must be from 1 to {MOST_DOUBLINGS}")
    return [each for power in range(wanted.doublings) if (each := first * 2**power) <= cap]
