"""Local workers: trying the GPUs, sharing one, and starting afresh after a failure."""

import json

import pytest
import torch
from support import TINY, command, poisoned

import bench
from bench.cli.config import Composer
from bench.devices.hardware import checked_device
from bench.errors import UsageError
from bench.launch.local import LocalLauncher
from bench.planning.trained_rows import TrainingPlanner

MISSING_GPU = torch.device("cuda", 99)


def test_a_gpu_that_runs_no_kernel_is_refused_before_anything_is_written(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.launch.local.usable_gpus", lambda wanted: [MISSING_GPU])
    with pytest.raises(UsageError, match=r"cannot run a kernel on cuda:99.*launcher\.device=cpu") as refusal:
        cli("run", *TINY)
    assert "\n" not in str(refusal.value) and not list(tmp_path.iterdir())
    with pytest.raises(UsageError, match="cannot run a kernel"):
        checked_device(MISSING_GPU)


@pytest.mark.cuda
def test_a_gpu_that_runs_no_kernel_is_left_out_if_another_does(cli, monkeypatch):
    monkeypatch.setattr("bench.launch.local.usable_gpus", lambda wanted: [MISSING_GPU, torch.device("cuda", 0)])
    assert "cuda:99 is left out" in cli("run", *TINY, "out=out", "launcher.workers=2")
    assert bench.load("out").grid().notna().all(axis=None)


@pytest.mark.parametrize(
    ("arguments", "workers"),
    [
        (["model=resnet10"], [0, 1] * 3),
        (["model=resnet10", "launcher.workers=3"], [0, 1, 0]),
        (["model=resnet10", "train.batch_size=4096"], [0, 1]),
        (["model=wideresnet"], [0, 1]),
    ],
)
def test_only_small_jobs_share_a_gpu(arguments, workers, monkeypatch):
    monkeypatch.setattr("bench.launch.local.usable_gpus", lambda wanted: [torch.device("cuda", n) for n in (0, 1)])
    monkeypatch.setattr("bench.launch.local.usable_cores", lambda: 16)
    planner = TrainingPlanner(Composer([]).runs(["columns=linf", *arguments], multirun=False)[0].settings())
    planner.add_sweep(plan := planner.plan_in({}), rungs_were_chosen=False)
    assert [slot.device.index for slot in LocalLauncher(plan, tasks=20).slots] == workers


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_worker_is_replaced_after_an_error_that_would_fail_its_next_jobs(device, tmp_path):
    printed = command(*poisoned(tmp_path), "launcher.workers=1", f"launcher.device={device}", status=1)
    assert "1 job failed" in printed and "CUDA error" in printed
    assert bench.load(tmp_path / "out").grid()["linf"].isna().to_dict() == {"none": False, "poison": True}


@pytest.mark.cuda
def test_a_sweep_takes_the_fast_path_unasked(tmp_path):
    command("run", *TINY, "model=resnet10", "train.batch_size=64", f"out={tmp_path}")
    runs = [json.loads(file.read_text())["run"] for file in tmp_path.glob("*/*/record.json")]
    assert len(runs) == 6 and all({"bfloat16", "graphs"} <= set(run["search"]) and not run["dropped"] for run in runs)
