"""What real sites add: on a real Slurm, behind stand-ins where it takes accounting or a busy controller."""

import json
import os
import re
import shutil
import sys
import time

import pytest
from slurm_support import ONE_COLUMN, REPORTING, SLURM, drain, job_of, jobs, slurm
from support import BRIEF, assert_same_results, command, wait_for, write

import bench
from bench.errors import UsageError

pytestmark = pytest.mark.slurm
CLUSTER = ["--site"]
RUN = ["run", *BRIEF, *SLURM]
HELD = [*RUN, "+launcher.train.sbatch.hold=true"]
STAND_IN = """#!{python} -S
import os, subprocess, sys
from pathlib import Path
real, arguments, calls = {real!r}, sys.argv[1:], Path({calls!r})
with calls.open("a") as log:
    print(*arguments, file=log)
count = len(calls.read_text().splitlines())
{body}
os.execv(real, [real, *arguments])
"""
AT_MOST = """
live = subprocess.check_output(["squeue", "-a", "-h", "-r"]).splitlines()
array = ("" if "--wrap" in arguments else Path(arguments[-1]).read_text()).partition("--array=0-")[2].partition("%")[0]
if len(live) + int(array or 0) + 1 > {}:
    sys.exit("sbatch: error: QOSMaxSubmitJobPerUserLimit\\nsbatch: error: Batch job submission failed: "
             "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)")
"""


@pytest.fixture
def wrap_command(gate, tmp_path, monkeypatch):
    """Puts some Python before one of Slurm's commands, and returns the file that lists its calls."""
    home, path = tmp_path / "bin", os.environ["PATH"]
    monkeypatch.setenv("PATH", f"{home}:{path}")

    def put(name, body=""):
        calls = home / f"{name}.calls"
        text = STAND_IN.format(python=sys.executable, real=shutil.which(name, path=path), calls=str(calls), body=body)
        (write(home, {name: text, calls.name: ""}) / name).chmod(0o755)
        return calls

    yield put
    shutil.rmtree(home, ignore_errors=True)


def shown(kind):
    """What Slurm made of the first job of that kind."""
    return dict(re.findall(r"(\S+?)=(\S*)", slurm("scontrol", "show", "job", jobs(kind)[0])))


def hold_other_jobs(count):
    return [
        slurm("sbatch", "--parsable", "--hold", "-J", "bench-other", "--wrap", "true").strip() for _ in range(count)
    ]


def test_what_the_user_asks_for_beats_the_sites_variables_and_those_beat_our_defaults(gate, cli, monkeypatch):
    site = {"PARTITION": "gpu", "ACCOUNT": "lab", "TIMELIMIT": "1:30:00", "JOB_NAME": "theirs", "MEM_PER_CPU": "100"}
    for name, value in site.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    cli(*HELD, "launcher.eval.partition=main", "launcher.eval.minutes=120", "+launcher.eval.sbatch.A=mine")
    keys = "Partition", "Account", "TimeLimit", "TresPerNode", "MinMemoryCPU"
    assert [shown("train").get(key) for key in keys] == ["gpu", "lab", "01:30:00", "gres:gpu:1", "100M"]
    assert [shown("eval").get(key) for key in keys] == ["main", "mine", "02:00:00", None, "100M"]
    assert "wckey" not in slurm("scontrol", "write", "batch_script", jobs("eval")[0], "-")


@pytest.mark.parametrize(
    "typed",
    [
        ["launcher.train.gpus=a100:2"],
        ["launcher.train.gpus=2", "launcher.train.gpu_type=a100"],
        ["+launcher.train.sbatch.gres=gpu:a100:2"],
        ["+launcher.train.sbatch.gpus_per_node=a100:2"],
    ],
    ids=lambda typed: typed[-1],
)
def test_a_typed_gpu_reaches_every_job_in_a_hidden_partition(wrap_command, cli, typed):
    # Root sees hidden partitions anyway.
    wrap_command("sinfo", 'if "--all" not in arguments: arguments.append("--partition=main")')
    cli(*HELD, "launcher.train.partition=secret", *typed)
    asked = [shown(kind)["TresPerNode"] for kind in ("train", "eval", "report")]
    assert asked == ["gres:gpu:a100:2", "gres:gpu:a100:1", "gres:gpu:a100:1"] and shown("train")["NumTasks"] == "2"


def test_a_time_limit_is_lowered_to_the_partitions_and_status_says_why_jobs_wait(gate, cli):
    printed = cli(*HELD, "launcher.train.partition=short")
    assert "The partition short allows 10 minutes, so the train jobs ask for that and not for 240" in printed
    assert {shown(kind)["TimeLimit"] for kind in ("train", "eval", "report")} == {"00:10:00"}
    slurm("scontrol", "update", "PartitionName=short", "MaxTime=5")
    slurm("scontrol", "release", first := jobs("train")[0])
    wait_for(lambda: slurm("squeue", "-h", "-j", first, "-o", "%r").strip() == "PartitionTimeLimit")
    status = cli("status", "out")
    assert f"1 Slurm job ({first}): its time limit is over the partition's" in status
    assert re.search("1 Slurm job .*: it is held", status) and re.search("3 Slurm jobs .*: an earlier job", status)


def test_a_smoke_test_says_what_each_job_found_and_fails_on_a_gpu_that_cannot_be_used(gate, tmp_path, cli):
    smoke = ["run", "launcher.smoke=true", "launcher.train.partition=gpu", f"out={tmp_path / 'out'}"]
    printed = cli(*smoke, *SLURM, "launcher.train.setup=['export CUDA_VISIBLE_DEVICES=7']", status=1)
    assert "the job was given a GPU, but PyTorch" in printed and "The smoke test FAILED" in printed
    assert not list(tmp_path.rglob("weights.safetensors"))

    printed = cli(*smoke, *REPORTING, "launcher.device=cpu", "launcher.train.gpus=1", "launcher.eval.gpus=1")
    assert printed.endswith("The smoke test passed.\n") and printed.count("g1, in the partition gpu") == 3
    assert printed.count("Slurm gave 1") == printed.count("9,000 training and 2,000 test images") == 2
    assert printed.count(sys.executable) == printed.count("shared and writable") == 3
    assert not (tmp_path / "out" / "plans").exists()


def test_a_sweep_that_is_preempted_with_a_grace_time_ends_with_the_same_cells(gate, tmp_path, cli):
    out = tmp_path / "out"
    run = ["run", *ONE_COLUMN, "rows=[none,gated]", "columns=gated", "train.batch_size=8", "--config-dir", gate]
    command(*run, f"out={tmp_path / 'calm'}", "launcher.threads=1")
    (gate / "slow").touch()
    command(*run, *SLURM, f"out={out}", "launcher.train.partition=grace-cancel", "launcher.eval.partition=grace")
    wait_for(lambda: len(list(gate.glob("renders-*"))) == 2)
    running = jobs(states="RUNNING")
    assert len(running) == 2
    # It ends long before the grace time would, which is the only other way for it to start.
    slurm(
        "timeout", "50", "sbatch", "--wait", "-p", "urgent", "-N2", "--exclusive", "-o", "/dev/null", "--wrap", "true"
    )
    (gate / "slow").unlink()
    drain()
    assert all("preempted; requeueing" in (out / f"scratch/slurm/{job}_0_log.out").read_text() for job in running)
    assert json.loads(next(out.glob("models/gated-*/record.json")).read_text())["run"]["resumed_at"]
    assert_same_results(out, tmp_path / "calm")


def test_a_job_requeues_itself_though_slurm_times_out_and_one_that_then_fails_stays_failed(
    wrap_command, gate, tmp_path
):
    out = tmp_path / "out"
    timeout = 'sys.exit("error: Socket timed out on send/recv operation")'
    asked = wrap_command(
        "squeue", f'if any("--jobs" in each for each in arguments) and Path("{gate}/slow").exists(): {timeout}'
    )
    wrap_command("scontrol", f'if "requeue" in arguments and calls.read_text().count("requeue") == 1: {timeout}')
    (gate / "slow").touch()
    run = [*ONE_COLUMN, *SLURM, "rows=gated", "train.batch_size=8", "launcher.train.partition=grace"]
    command("run", *run, f"out={out}", "--config-dir", gate)
    (tally,) = wait_for(lambda: list(gate.glob("renders-*")))
    slurm("scancel", "--signal=USR2", job := job_of(out, "gated-"))
    wait_for(lambda: job in jobs(states="PENDING"))
    tally.unlink()
    wait_for(tally.exists)
    (gate / "broken").touch()
    (gate / "slow").unlink()
    drain()
    assert "the gate is broken" in command("status", out) and "Restarts=1" in slurm("scontrol", "show", "job", job)
    assert all(
        "--user=" in line or "--jobs=" in line for line in asked.read_text().splitlines() if "--format" in line.lower()
    )


def test_a_job_whose_sbatch_timed_out_is_found_and_runs_once(wrap_command, tmp_path, cli):
    timeout = 'sys.exit("sbatch: error: Batch job submission failed: Socket timed out on send/recv operation")'
    calls = wrap_command("sbatch", f"if count == 1: subprocess.run([real, *arguments])\nif count <= 2: {timeout}")
    assert "as 5 Slurm jobs" in cli(*RUN)
    assert "submitted 0 tasks" in cli(*RUN) and len(calls.read_text().splitlines()) == 1 + 2 + 1 + 1
    drain()
    assert "6 done" in cli("status", "out")


def test_a_job_whose_submitter_died_before_sbatch_answered_is_not_submitted_again(wrap_command, tmp_path, cli):
    wrap_command("sbatch", "if count == 1: subprocess.run([real, *arguments]); os.kill(os.getppid(), 9); sys.exit()")
    command(*HELD, status=-9, cwd=tmp_path)
    assert "submitted 4 tasks as 3 Slurm jobs; 2 were queued already" in cli(*HELD)
    assert "cancelled 5 Slurm jobs" in cli("cancel", "out")


def test_at_the_limit_on_jobs_the_sweep_is_packed_into_the_room_that_is_left(wrap_command, tmp_path, cli):
    wrap_command("sbatch", AT_MOST.format(6))
    rows = "rows=[none,linf,l2,linf+l2,fog]"
    others = hold_other_jobs(2)
    assert "submitted 15 tasks as 4 Slurm jobs" in cli(*HELD, rows) and len(jobs()) == 6
    assert "submitted 18 tasks as 4 Slurm jobs" in cli(*HELD, rows.replace("fog", "fog,l1"))
    with pytest.raises(UsageError, match="no more jobs of yours, and you have 6"):
        cli(*RUN, "out=second")
    cli("cancel", "out")
    others += hold_other_jobs(3)
    assert "submitted 15 tasks as 1 Slurm jobs" in cli(*RUN, rows, "out=tight")
    wait_for(lambda: sorted(jobs()) == sorted(others))
    assert "15 done" in cli("status", "tight") and (tmp_path / "tight" / "report" / "index.html").exists()


def test_max_jobs_counts_the_jobs_that_the_user_already_has(gate, cli):
    hold_other_jobs(2)
    cli(*HELD, "launcher.max_jobs=5")
    assert len(jobs()) == 5


@pytest.mark.parametrize("named", ["launcher.cluster=far", "+launcher.train.sbatch.clusters=far", None])
def test_every_command_goes_to_the_sweeps_cluster(wrap_command, cli, monkeypatch, named):
    for name in ("squeue", "sinfo", "scontrol", "scancel"):
        only_there = (
            'if "--clusters=far" in arguments: arguments.remove("--clusters=far"); print("CLUSTER: far", flush=True)'
        )
        wrap_command(name, f'{only_there}\nelif "-h" not in arguments: sys.exit()')
    wrap_command(
        "sbatch",
        "script = Path(arguments[-1]); before, line, after = script.read_text().partition('#SBATCH --clusters=far')\n"
        "assert line; script.write_text(before + after)",
    )
    with monkeypatch.context() as patch:
        patch.setenv("SBATCH_CLUSTERS", "near" if named else "far")
        assert "as 5 Slurm jobs" in cli(*HELD, *filter(None, [named]))
        assert "submitted 0 tasks" in cli(*HELD, *filter(None, [named]))
    assert "6 queued" in cli("status", "out") and "cancelled 5" in cli("cancel", "out")
    drain()


def test_parallelism_limits_a_whole_sweep_that_fine_tunes_on_two_processes_and_is_attacked_again(gate, tmp_path, cli):
    run = [*RUN, "rows=linf+l2", "method=eat_tuned", "columns=linf", "launcher.train.nodes=2", "launcher.parallelism=1"]
    assert "submitted 4 tasks as 5 Slurm jobs" in cli(*run)
    most = 0
    while jobs():
        most = max(most, wait_for(lambda: len(jobs(states="RUNNING")) or not jobs()))
        time.sleep(0.5)
    assert most == 1 and "4 done" in cli("status", "out")
    assert "submitted 2 tasks as 1 Slurm jobs" in cli("attack", "columns=l2", "out=out", *SLURM, "launcher.max_jobs=1")
    drain()
    assert bench.load(tmp_path / "out").grid().notna().sum(axis=None) == 4


def test_an_evaluation_that_killed_its_job_comes_last_the_next_time(gate, tmp_path, quick):
    out = tmp_path / "out"
    quick("run", *BRIEF, "rows=none", "columns=elastic")
    quick("attack", "columns=[linf,l2]", "out=out", *SLURM, "+launcher.eval.sbatch.hold=true")
    job = job_of(out, "linf-")
    first = json.loads(min(out.glob("scratch/slurm/submitted/*.json")).read_text())["elements"][job][0]
    os.utime(write(out / "scratch" / "claims", {first: "{}"}) / first, (0, 0))
    slurm("scontrol", "release", job)
    drain()
    assert re.findall(r"^attack .* with (\w+)", (out / f"scratch/slurm/{job}_0_log.out").read_text(), re.M) == [
        "l2",
        "linf",
    ]
