"""Sweeps on a real Slurm, started by slurm/local-cluster.sh."""

import json
import shutil
from pathlib import Path

import pytest
from slurm_support import GATED, ONE_COLUMN, REPORTING, SLURM, drain, job_of, jobs, slurm
from support import TINY, assert_same_results, command, finished, poisoned, start, wait_for

import bench
from bench.errors import UsageError

pytestmark = pytest.mark.slurm
CLUSTER = ["MaxArraySize=2"]


def test_two_submissions_at_once_run_each_job_once_and_give_the_local_results(gate, tmp_path, cli):
    out, run = tmp_path / 'it\'s "a" sweep, $HOME', [*TINY, "rows=[none,linf,l2]", "launcher.max_jobs=6"]
    both = [start("run", *run, *REPORTING, f"out={out}") for _ in range(2)]
    printed = sorted(process.communicate()[0].splitlines()[-2] for process in both)
    assert printed[0].startswith("submitted 0 tasks") and printed[1].startswith("submitted 9 tasks as 6 Slurm jobs")
    assert "queued" in cli("status", out)
    drain()
    assert (out / "report" / "index.html").exists() and "9 jobs: 9 done" in cli("status", out)
    cli("run", *run, "out=local")
    assert_same_results(out, tmp_path / "local")
    assert "hours of one worker" in cli("run", *run, *SLURM, f"out={out}", "seed=1", "dry_run=true")


def test_preemption_a_time_limit_a_kill_and_an_edit_change_no_result(gate, tmp_path, cli):
    out = tmp_path / "out"
    run = [*TINY, "rows=[none,gated]", "train_rungs=[1,2]", "columns=gated", "train.batch_size=8", "--config-dir", gate]
    run.append("train.epochs=3")
    command("run", *run, f"out={tmp_path / 'local'}")
    (gate / "slow").touch()
    command("run", *run, *SLURM, f"out={out}", "launcher.checkpoint_seconds=1")
    (gate / "gated.py").write_text("raise SystemExit('edited after submission')")
    preempted, timed_out = (job for job in jobs("train") if job != job_of(out, "none-"))
    wait_for(lambda: len(list(out.glob("models/gated-*/checkpoint.*"))) == 2 and len(list(gate.glob("renders-*"))) == 3)

    (evaluation,) = jobs("eval", "RUNNING")
    slurm("scancel", "--signal=KILL", evaluation)
    slurm("scancel", "--signal=USR2", timed_out)
    node = slurm("squeue", "-h", "-j", preempted, "-o", "%N").strip()
    wait_for(lambda: "requeueing" in (out / "scratch" / "slurm" / f"{timed_out}_0_log.out").read_text())
    slurm("sbatch", "--wait", "-p", "urgent", "-w", node, "-c", "2", "-o", "/dev/null", "--wrap", "true")
    (gate / "slow").unlink()
    drain()

    assert "5 done" in cli("status", out) and bench.load(out).grid().isna().sum(axis=None) == 1
    (gate / "gated.py").write_text(GATED)
    assert "submitted 1 tasks" in command("run", *run, *SLURM, f"out={out}")
    drain()
    assert_same_results(out, tmp_path / "local")
    assert all(json.loads(file.read_text())["run"]["resumed_at"] for file in out.glob("models/gated-*/record.json"))
    # A training renders three times a step or monitored batch, and a slow step outlasts the checkpoint interval.
    renders = sorted(file.stat().st_size for file in gate.glob("renders-*"))
    undisturbed = 3 * 3 * (32 + 4)
    assert len([count for count in renders if undisturbed <= count <= undisturbed + 2 * 3]) >= 2, renders


def test_a_failed_training_is_named_and_the_next_run_does_only_what_is_missing(gate, tmp_path, cli):
    out, run = tmp_path / "out", ["run", *ONE_COLUMN, *REPORTING, "rows=[none,gated]", "--config-dir", gate]
    (gate / "broken").touch()
    command(*run, f"out={out}")
    drain()
    status = cli("status", out)
    assert "2 done, 1 failed, 1 blocked" in status and "RuntimeError: the gate is broken" in status
    assert "Traceback" in Path(status.partition("log: ")[2].strip()).read_text()
    assert "Only 1 of 2 evaluations" in (out / "report" / "index.html").read_text()

    before = finished(out)
    (gate / "broken").unlink()
    assert "submitted 2 tasks" in command(*run, f"out={out}")
    drain()
    assert before.items() < finished(out).items() and "Only 1" not in (out / "report" / "index.html").read_text()


def test_cancel_stops_this_sweep_for_good_and_no_other(gate, tmp_path, cli):
    out, run = tmp_path / "out", ["run", *ONE_COLUMN, *SLURM, "rows=gated", "train.batch_size=8", "--config-dir", gate]
    (gate / "slow").touch()
    cli("run", *ONE_COLUMN, *SLURM, "rows=none", "out=other", "+launcher.train.sbatch.hold=true")
    others = jobs()
    command(*run, f"out={out}")
    wait_for(lambda: any(gate.glob("renders-*")))
    assert "no Slurm jobs" in cli("cancel", shutil.copytree(out, tmp_path / "copy"))
    assert "1 running, 1 queued" in cli("status", out)

    assert "cancelled 3 Slurm jobs" in cli("cancel", out)
    wait_for(lambda: jobs() == others)
    assert "2 cancelled" in cli("status", out) and any(out.glob("models/*/checkpoint.*"))
    cli("cancel", "other")
    (gate / "slow").unlink()
    assert "submitted 2 tasks" in command(*run, f"out={out}")
    drain()
    assert "2 done" in cli("status", out)


def test_a_training_on_two_nodes_resumes_and_a_sharded_evaluation_is_joined(gate, tmp_path):
    run = [
        "run",
        *ONE_COLUMN,
        *SLURM,
        "rows=gated",
        "train.batch_size=9",
        "launcher.train.nodes=2",
        "--config-dir",
        gate,
    ]
    run += ["distortions.linf.ladder=[32]", "eval.images=600"]
    command(*run, f"out={tmp_path / 'calm'}")
    drain()
    for tally in gate.glob("renders-*"):
        tally.unlink()
    (gate / "slow").touch()
    out = tmp_path / "out"
    assert "submitted 3 tasks" in command(*run, f"out={out}", "launcher.shard_images=512")
    wait_for(lambda: any(gate.glob("renders-*")))
    slurm("scancel", "--signal=USR2", *jobs("train"))
    wait_for(lambda: any(out.glob("models/*/checkpoint.*")))
    (gate / "slow").unlink()
    drain()
    record = json.loads(next(out.glob("models/*/record.json")).read_text())
    assert record["run"]["processes"] == 2 and record["run"]["resumed_at"]
    assert_same_results(out, tmp_path / "calm")


def test_calibration_and_a_multirun_are_submitted_whole(gate, tmp_path, cli):
    packed = [*ONE_COLUMN, *REPORTING, "launcher.max_jobs=4", "out=out"]
    assert "submitted 18 tasks" in cli("calibrate", "-m", *packed, "distortion=l2,elastic", "calibrate.doublings=3")
    drain()
    assert sorted(file.name for file in (tmp_path / "out").glob("calibration/*.yaml")) == ["elastic.yaml", "l2.yaml"]


def test_after_a_cuda_error_a_job_comes_back_for_its_other_tasks_and_runs_an_attack_of_ones_own(gate, tmp_path):
    (gate / "attack").mkdir()
    (gate / "attack" / "few.yaml").write_text("_target_: few.Few\nsteps: 2\n")
    (gate / "attack" / "few.py").write_text(
        "from bench.attacks.random_points import RandomPoints\nclass Few(RandomPoints): ..."
    )
    assert "as 3 Slurm jobs" in command(*poisoned(gate), *SLURM, "launcher.max_jobs=3", "protocol.method=few")
    (gate / "attack" / "few.py").unlink()
    drain()
    assert bench.load(gate / "out").grid()["linf"].isna().to_dict() == {"none": False, "poison": True}
    assert "CUDA error" in command("status", gate / "out")


def test_what_slurm_cannot_take_is_refused_with_its_cause(gate, tmp_path, cli):
    with pytest.raises(UsageError, match="reads %"):
        cli("run", *TINY, *SLURM, "out=pct%20x")
    assert not (tmp_path / "pct%20x").exists()
    with pytest.raises(UsageError, match=r"Slurm refused the train jobs.*partition"):
        cli("run", *TINY, *SLURM, "launcher.train.partition=nowhere")
    assert not jobs()
