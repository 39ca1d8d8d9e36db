"""Chooses a distortion's ladder: the sizes whose ATA comes closest to that of the L∞ rungs."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from scipy.optimize import linear_sum_assignment

from bench.errors import require
from bench.report import export, scores
from bench.report.results import Results
from bench.store.cells import YARDSTICK
from bench.store.files import write_whole
from bench.units import as_written
from bench.yaml_loader import FLOAT

HEADING = f"# Calibrated against {YARDSTICK}"
CLOSE_ENOUGH = 5
"""In points. It is about the luck of a few hundred images."""


class _Dumper(yaml.SafeDumper):
    """Also quotes the strings that our loader reads as numbers and YAML 1.1 does not, such as 08 and 1e3."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(f"^(?:{FLOAT.pattern})$"), list("-+0123456789."))


def matching_rungs(ata: np.ndarray, yardstick: np.ndarray) -> np.ndarray:
    """The places in `ata`, rising, that differ least in total from the yardstick's."""
    return np.sort(linear_sum_assignment(np.abs(yardstick[:, None] - ata))[1])


@dataclass
class Calibrated:
    name: str
    table: pd.DataFrame
    """A line per size tried, with its ATA and the yardstick's rung that it was matched with."""
    ladder: list
    """Empty while cells are missing."""
    file: Path

    @property
    def verdict(self) -> str:
        """How well the ladder matches, and where to look for a better one if its worst rung is at the edge."""
        excess = self.table["ata"] - self.table["linf_ata"]
        place = excess.abs().idxmax()
        advice = ""
        if place == self.table.index[-1] and excess[place] > CLOSE_ENOUGH:
            advice = " Even the largest size is too easy; raise calibrate.doublings, or calibrate.cap if you set one."
        elif place == self.table.index[0] and excess[place] < -CLOSE_ENOUGH:
            advice = " Even the smallest size is too hard; lower calibrate.first."
        return f"The worst match is {abs(excess[place]):.0f} points off.{advice}"


def calibrate(results: Results) -> list[Calibrated]:
    """Writes calibration/NAME.yaml for each distortion whose models have all been measured."""
    wishes = {each["calibrate"]["name"]: each for plan in results.catalogue.plans for each in plan.settings}
    return [_calibrate(results, settings["calibrate"]) for settings in wishes.values()]


def _calibrate(results: Results, wish: dict[str, Any]) -> Calibrated:
    name, cells = wish["name"], results.cells
    # Rows of earlier calibrations, at other sizes or with other settings, take no part.
    asked = [
        (cell.plans[-1], each.table.name)
        for each in results.measured
        if (cell := each.table.cells.get((wish["rows"][-1], name)))
    ]
    cells = cells[cells["model"].isin(wish["rows"]) & (cells["table"] == max(asked, default=(0, ""))[1])]
    best = scores.ata(cells)
    table, yardstick = (best[best["attack"] == each].reset_index(drop=True) for each in (name, YARDSTICK))
    table, file = table[["eps", "ata", "in_doubt"]], results.folder.path / "calibration" / f"{name}.yaml"
    is_ours = not file.exists() or file.read_bytes().startswith(HEADING.encode())
    require(is_ours, f"{file} is not ours, so it stays; move it, and run `bench report` to get the ladder")
    if len(table) < len(yardstick) or yardstick.empty or best["ata"].isna().any():
        file.unlink(missing_ok=True)
        return Calibrated(name, table, [], file)

    chosen = matching_rungs(table["ata"].to_numpy(), yardstick["ata"].to_numpy())
    table = table.join(
        pd.DataFrame({"rung": yardstick["rung"].to_numpy(), "linf_ata": yardstick["ata"].to_numpy()}, chosen)
    )
    table = table.astype({"rung": "Int64"})[["eps", "ata", "rung", "linf_ata", "in_doubt"]]
    ladder = [int(eps) if eps.is_integer() else eps for eps in table["eps"][chosen].tolist()]
    ladder = as_written(ladder, wish.get("white"))
    entry = {key: value for key, value in wish["entry"].items() if key != "ladder"}
    entry |= (
        {"ladders": entry.get("ladders", {}) | {wish["ladders"]: ladder}} if wish["ladders"] else {"ladder": ladder}
    )
    text = yaml.dump(entry, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True)
    write_whole(file, f"{HEADING}; {name}.csv has the ATA of each size.\n{text}".encode())
    write_whole(file.with_suffix(".csv"), export.to_csv(table).encode())
    return Calibrated(name, table, ladder, file)
