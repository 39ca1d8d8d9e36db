"""Planning, status and the report on large folders."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import bench
from analysis.speed.commands import seconds_of
from analysis.subjects import TEN, Subjects
from analysis.synthetic import column, row, write_sweep


def large_folders(subjects: Subjects) -> Iterator[dict]:
    """Made-up folders of 10 attacks on 10,000 images, and a plan of 10,000 jobs"""
    for seeds in (1, 10):
        with tempfile.TemporaryDirectory() as out:
            rows = [row(name, rung, seed) for name in TEN for rung in range(1, 7) for seed in range(seeds)]
            write_sweep(Path(out), rows, [column(name, 10_000) for name in TEN])
            started = time.perf_counter()
            bench.load(out).grid()
            yield _line(f"load and grid, {len(rows)} models", time.perf_counter() - started, 3 * seeds)
            yield _line(f"bench report, {len(rows)} models", seconds_of("report", out), 30 * seeds)
    with tempfile.TemporaryDirectory() as out:
        rows = [row(name, rung, seed) for name in TEN for rung in range(1, 7) for seed in range(16)]
        write_sweep(Path(out), rows, [column(name, 10) for name in TEN])
        yield _line(f"bench status, {11 * len(rows):,} finished jobs", seconds_of("status", out), 10)
        sweep = [
            "-m",
            "seed=range(19)",
            "train_rungs=[1,2,3,4,5,6]",
            "launcher=slurm",
            "dry_run=true",
            f"out={out}/new",
        ]
        yield _line("planning 10,450 jobs", seconds_of("run", *sweep), 10)


def _line(title: str, seconds: float, limit: float) -> dict:
    return {"what": title, "s": round(seconds, 1), "verdict": "ok" if seconds <= limit else "FAIL"}
