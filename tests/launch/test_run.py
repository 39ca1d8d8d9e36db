"""`bench run` on this machine."""

import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time

import pandas as pd
import pytest
from support import TINY, TRAINED, assert_same_results, command, finished, image_folder, start, wait_for

import bench
from bench.errors import UsageError


@pytest.fixture
def out(trained_sweep, tmp_path):
    return shutil.copytree(trained_sweep, tmp_path / "moved")


def test_a_sweep_gives_a_grid_a_report_and_per_image_outcomes(trained_sweep):
    results, report = bench.load(trained_sweep), trained_sweep / "report"
    cells = pd.read_csv(report / "cells.csv")
    assert len(cells) == 2 * (1 + 2 * 3) and cells["accuracy"].between(cells["ci_low"], cells["ci_high"]).all()
    pd.testing.assert_frame_equal(
        pd.read_csv(report / "grid.csv", index_col=0), results.grid(), atol=1e-4, check_names=False
    )
    outcomes = results.outcomes("linf", "l2")
    assert outcomes["label"].value_counts().tolist() == [4] * 10 and outcomes.index.is_unique
    assert 100 * outcomes[[80, 320, 1280]].to_numpy().mean() == pytest.approx(results.grid().loc["linf", "l2"])
    assert (report / "heat_map.png").read_bytes().startswith(b"\x89PNG")


def test_the_api_gives_what_the_sweep_stored(trained_sweep, robust_model, fashion):
    result = bench.evaluate(
        robust_model,
        fashion[0][:40],
        fashion[1][:40],
        "l2",
        [80, 320, 1280],
        bench.Protocol(steps=50, min_steps=50, checks=True),
        training_steps=2,
    )
    assert (result.survived == bench.load(trained_sweep).outcomes("linf", "l2").iloc[:, 2:]).all(axis=None)


def test_a_folder_holds_no_path_or_host_name_outside_scratch(trained_sweep):
    for file in trained_sweep.rglob("*"):
        if file.is_file() and "scratch" not in file.parts:
            assert str(trained_sweep.parent).encode() not in file.read_bytes()
            assert f'"{socket.gethostname()}"'.encode() not in file.read_bytes()


def test_running_again_does_no_work_even_after_a_move(out, cli):
    def files():
        return {
            file: file.stat().st_mtime_ns for file in out.rglob("*") if file.is_file() and "scratch" not in file.parts
        }

    before = files()
    assert "trained against" in cli("run", *TRAINED, f"out={out}", "launcher.workers=1", report=True)
    assert files() == before


def test_a_new_column_or_protocol_retrains_nothing(out, cli):
    models = finished(out, "models")
    cli("run", *TRAINED, f"out={out}", "columns=elastic", "distortions.elastic.ladder=0.5")
    cli("run", *TRAINED, f"out={out}", "protocol=random", "protocol.steps=10")
    assert finished(out, "models") == models
    assert list(bench.load(out).grid(protocol="standard(steps=50)")) == ["linf", "l2", "elastic"]
    with pytest.raises(UsageError, match=r"protocol='standard\(steps=50\)'; protocol='random'"):
        bench.load(out).grid()


def test_a_changed_setting_makes_a_new_model_and_keeps_the_old(out, cli):
    before, old = finished(out), bench.load(out).grid()
    cli("run", *TRAINED, f"out={out}", "train.learning_rate=0.001")
    assert before.items() <= finished(out).items() and len(finished(out)) == 2 * len(before)
    assert not bench.load(out).grid().equals(old)
    cli("run", *TRAINED, f"out={out}")
    assert bench.load(out).grid().equals(old) and len(finished(out)) == 2 * len(before)


def test_rows_of_other_training_settings_get_a_table_of_their_own(out, cli):
    cli("run", *TINY, "eval.images=40", f"out={out}", "rows=l2")
    results = bench.load(out)
    assert [list(results.grid(table=name).index) for name in results.tables["table"]] == [["none", "linf"], ["l2"]]
    assert "train.epochs=1,train.images=256" in results.grid(table=results.tables["table"][1]).attrs["about"]


def test_a_weakened_protocol_never_passes_for_the_real_one(out, cli):
    before = bench.load(out).grid()
    assert "protocol standard(method=random,steps=1)" in cli(
        "run", *TRAINED, f"out={out}", "protocol.method=random", "protocol.steps=1"
    )
    assert bench.load(out).grid(protocol="standard(steps=50)").equals(before)


@pytest.mark.parametrize("module", ["bench.evaluation.protocols", "bench.training.settings"])
def test_results_of_two_versions_never_share_a_table(module, out, cli, monkeypatch):
    monkeypatch.setattr(f"{module}.VERSION", 1000)
    assert "4 finished evaluations are outdated" in cli("run", *TRAINED, f"out={out}", "rows=none")
    assert list(bench.load(out).grid().index) == ["none"]


def test_retrain_mends_weights_that_are_damaged_within(out, cli, trained_sweep):
    file = next(out.glob("models/none*/weights.safetensors"))
    file.write_bytes(file.read_bytes()[:-4] + b"oops")
    with pytest.raises(UsageError, match="retrain=true"):
        bench.load_model(out, "none")
    cli("run", *TRAINED, f"out={out}", "retrain=true")
    assert_same_results(out, trained_sweep)


def test_without_weights_a_new_column_is_refused_until_retrain(out, cli):
    before = bench.load(out).grid()
    next(out.glob("models/linf*/weights.safetensors")).unlink()
    cli("run", *TRAINED, f"out={out}")
    wider = [*TRAINED, f"out={out}", "columns=[linf,l2,elastic]", "distortions.elastic.ladder=0.5"]
    with pytest.raises(UsageError, match="retrain=true"):
        cli("run", *wider)
    assert bench.load(out).grid().equals(before)
    normal = {key: value for key, value in finished(out, "models").items() if "none" in key}
    cli("run", *wider, "retrain=true")
    assert bench.load(out).grid().notna().all(axis=None) and normal.items() <= finished(out).items()


@pytest.mark.parametrize(
    "pattern",
    ["evals/l2-*/record.json", "evals/l2-*/outcomes.parquet", "models/linf*/record.json", "plans/*", "sweep.json"],
)
def test_a_truncated_file_is_named_and_only_its_job_is_redone(pattern, out, cli, trained_sweep):
    before, file = finished(out), next(out.glob(pattern))
    file.write_bytes(file.read_bytes()[:7])
    assert str(file) in cli("status", out)
    assert str(file) in cli("run", *TRAINED, f"out={out}")
    assert {key for key, written in finished(out).items() if before[key] != written} <= {file.parent.name}
    assert_same_results(out, trained_sweep)


def test_a_full_disk_is_named_and_loses_nothing(out, cli):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    before = finished(out)
    printed = command(
        "run", *TRAINED, f"out={out}", "rows=l2", "train.images=256", status=2, report=True, preexec_fn=small_files
    )
    assert "cannot write" in printed and "weights.safetensors" in printed and "Traceback" not in printed
    assert finished(out) == before and not list(out.rglob("*.draft"))


def alive(pids):
    states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(pids)], capture_output=True, text=True).stdout.split()
    return [state for state in states if not state.startswith("Z")]


def test_killed_at_any_moment_the_same_command_ends_with_the_same_results(tmp_path, trained_sweep):
    out = tmp_path / "out"
    run = ["run", *TRAINED, f"out={out}", "launcher.checkpoint_seconds=0.1"]
    moments = {
        "plans/*.json": signal.SIGKILL,
        "models/*/checkpoint.*": signal.SIGKILL,
        "models/*/record.json": signal.SIGINT,
        "evals/*/record.json": signal.SIGKILL,
    }
    for pattern, how in moments.items():
        process = start(*run, start_new_session=True)
        wait_for(lambda pattern=pattern: any(out.glob(pattern)))
        family = subprocess.run(["pgrep", "-s", str(process.pid)], capture_output=True, text=True).stdout.split()
        os.kill(process.pid, how)
        assert "Traceback" not in process.communicate()[0]
        wait_for(lambda family=family: not alive(family), seconds=30)
    command(*run)
    assert_same_results(out, trained_sweep)
    assert any(json.loads(file.read_text())["run"]["resumed_at"] for file in out.glob("models/*/record.json"))


@pytest.mark.parametrize(("sign", "delay"), [("plans/*", 0), ("plans/*", 1), ("report", 0), ("report", 1.5)])
def test_ctrl_c_gives_one_line_whenever_it_comes(sign, delay, out):
    if sign == "report":
        shutil.rmtree(out / "report")
        process, sign = start("report", out, start_new_session=True), "scratch/claims/report-files"
    else:
        shutil.rmtree(out)
        process = start("run", *TRAINED, "train.epochs=100", f"out={out}", start_new_session=True)
    wait_for(lambda: any(out.glob(sign)))
    time.sleep(delay)
    os.killpg(process.pid, signal.SIGINT)
    printed = process.communicate(timeout=120)[0]
    assert process.returncode == 130 and printed.endswith("interrupted; the same command goes on from here\n")
    assert "Traceback" not in printed and "KeyboardInterrupt" not in printed


@pytest.mark.parametrize(
    "library",
    [
        "try: press()\nexcept BaseException: pass",
        "try: press()\nexcept BaseException: raise ImportError",
        "type('Leftover', (), {'__del__': press})()",
    ],
)
def test_ctrl_c_counts_though_a_library_swallows_it(library):
    script = f"""
import signal
from bench.cli import main
press = lambda *_: signal.raise_signal(signal.SIGINT)
main.dispatch = lambda _: exec({library!r})
main.main()
"""
    found = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (found.returncode, found.stderr) == (130, "interrupted; the same command goes on from here\n")


def test_sharding_changes_no_outcome(cli, tmp_path):
    run = ["run", *TINY, "rows=none", "columns=linf", "distortions.linf.ladder=[16,32]", "eval.images=1100"]
    cli(*run, "out=whole")
    assert "4/4 jobs" in cli(*run, "out=sharded", "launcher.shard_images=512")
    assert_same_results(tmp_path / "whole", tmp_path / "sharded")


def test_rows_are_attacked_as_they_finish_until_few_trainings_are_left(cli, tmp_path):
    printed = cli("run", *TINY, "rows=linf", "columns=l2", "-m", "seed=0,1,2,3", "launcher.workers=1")
    order = re.findall(r"jobs.*: (train|attack) ", printed)
    assert order == ["train", "attack", "train", "train", "train", "attack", "attack", "attack"]


def test_one_failure_leaves_a_gap_and_the_other_rows_finish(cli, tmp_path):
    (tmp_path / "distortion").mkdir()
    (tmp_path / "distortion" / "fatal.yaml").write_text("_target_: fatal.Fatal\nladder: [1, 2]\n")
    (tmp_path / "fatal.py").write_text(
        "import os\nfrom bench.distortions.elastic import Elastic\n\n"
        "class Fatal(Elastic):\n    def context(self, images, draws):\n        "
        "return os._exit(9) if len(images) > 2 else {}\n"
    )
    assert "1 job failed" in cli("run", *TINY, "rows=[fatal,none]", "out=out", "--config-dir", tmp_path, status=1)
    assert bench.load(tmp_path / "out").grid().isna().all(axis=1).to_dict() == {"none": False, "fatal": True}
    printed = cli("status", "out")
    assert "3 done, 1 failed, 2 blocked" in printed and "died with status 9" in printed


def test_a_multirun_shares_a_folder_with_seeds_pooled_and_variants_apart(cli, tmp_path):
    cli("run", "-m", *TINY, "rows=none", "columns=linf", "seed=0,1", "train.weight_decay=0,0.01")
    results = bench.load(tmp_path / "results" / "runs" / "fashion-mnist")
    assert list(results.tables["variant"]) == ["train.weight_decay=0", "train.weight_decay=0.01"]
    assert results.seed_spread(variant="train.weight_decay=0")["seeds"].tolist() == [2, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["results"]


def test_joint_rows_rungs_and_short_ladders_share_a_grid_on_folder_data(cli, tmp_path):
    root = image_folder(tmp_path / "mes données, 2=b")
    arguments = [
        "rows=[linf+elastic,wood]",
        "columns=[wood,l2]",
        "train.epochs=1",
        "train.steps=1",
        "protocol.steps=5",
        "protocol.min_steps=5",
        "protocol.checks=false",
    ]
    assert "wood has a ladder of 3, so it trains at rung 2" in cli(
        "run", "dataset=folder", f"dataset.root={root}", *arguments, "out=l'été (1)"
    )
    results = bench.load(tmp_path / "l'été (1)")
    assert list(results.cells["model"].unique()) == [
        f"{row}_small_mes données, 2=b_s0" for row in ("linf+elastic-8+1", "wood-0.05")
    ]
    assert results.grid().notna().all(axis=None) and list(results.grid(rung=5)) == ["l2"]
    assert results.outcomes("wood", "l2").index[0].endswith(".png")


def test_a_dry_run_lists_what_is_left_and_writes_nothing(out, cli, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    printed = cli("run", *TRAINED, f"out={out}", "rows=[none,linf,l2]", "dry_run=true")
    assert "3 trainings (2 done) and 6 evaluations (4 done)" in printed and "hours of one worker" in printed
    assert "Hours follow once" in cli("run", "launcher=slurm", "dry_run=true")
    assert sorted(tmp_path.rglob("*")) == before


def test_help_and_status_import_neither_pytorch_nor_pandas(trained_sweep):
    script = f"""
import sys
from bench.cli.main import dispatch
dispatch(["--help"]); dispatch(["status", {str(trained_sweep)!r}]); dispatch(["cancel", {str(trained_sweep)!r}])
assert not {{"torch", "pandas", "numpy", "hydra"}} & set(sys.modules)
"""
    assert (
        "6 jobs: 6 done"
        in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )


def test_a_folder_from_a_later_version_is_refused(out):
    (out / "sweep.json").write_text('{"format": 99}')
    with pytest.raises(UsageError, match="upgrade"):
        bench.load(out)
