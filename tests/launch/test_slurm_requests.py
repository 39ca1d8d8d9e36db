"""From a profile and the site's variables to the options of sbatch."""

import sys

import pytest
from support import write

from bench.cli.config import Composer
from bench.errors import UsageError
from bench.launch.slurm.commands import Partition, minutes_of
from bench.launch.slurm.reasons import in_words, is_for_ever
from bench.launch.slurm.request import chosen_cluster, requests_of

CPU, GPU = Partition("cpu", None, [False]), Partition("gpu", 720, [True])
PARTITIONS = {"": CPU, "cpu": CPU, "gpu": GPU, "mixed": Partition("mixed", None, [True, False])}


@pytest.fixture
def requests(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])

    def of(train="", *arguments, **variables):
        write(tmp_path, {"launcher/site.yaml": f"defaults: [slurm]\ntrain:\n  partition: gpu\n  {train}\n"})
        launcher = Composer([str(tmp_path)]).runs(["launcher=site", *arguments], False)[0].settings().launcher
        launcher.validate()
        environment = {f"SBATCH_{name}": value for name, value in variables.items()}
        chosen_cluster(launcher, environment)
        return requests_of(launcher, PARTITIONS, environment, lambda note: None)

    return of


@pytest.mark.parametrize(
    ("profile", "has", "lacks"),
    [
        ("", {"gpus-per-node": "1", "time": 240, "mem": "8G", "cpus-per-task": 4, "requeue": True}, ["wckey"]),
        ("gpus: 0", {"cpus-per-task": 1}, ["gpus-per-node"]),
        ("mem_gb: null", {}, ["mem"]),
        ("sbatch: {gres: 'gpu:4'}", {"gres": "gpu:4", "ntasks-per-node": 4}, ["gpus-per-node"]),
        ("sbatch: {gres: 'lscratch:10'}", {"gres": "lscratch:10", "gpus-per-node": "1"}, []),
        ("sbatch: {G: 8, N: 2}", {"gpus": 8, "nodes": 2, "ntasks-per-node": 4}, ["gpus-per-node"]),
        ("sbatch: {--mem_per_cpu: 2G, cpus-per-gpu: 6}", {"mem-per-cpu": "2G"}, ["mem", "cpus-per-task"]),
        ("sbatch: {part: cpu}", {"partition": "cpu"}, ["part", "gpus-per-node"]),
        ("sbatch: {mem: false, gpus-per-node: null, exclusive: false}", {}, ["mem", "gpus-per-node", "exclusive"]),
        ("sbatch: {no-requeue: true, kill-on-invalid-dep: yes}", {"kill-on-invalid-dep": "yes"}, ["requeue"]),
        ("sbatch: {exclude: [a, b], wckey: lab}", {"exclude": "a,b", "wckey": "lab"}, []),
        ("sbatch: {t: 2-0}", {"time": 720}, []),
        ("sbatch:\n    time: 2:00:00", {"time": "2:00:00"}, []),
    ],
)
def test_a_users_option_replaces_ours_however_it_is_spelt(requests, profile, has, lacks):
    options = requests(profile)["train"].options
    assert has.items() <= options.items() and not options.keys() & lacks


def test_a_variable_reaches_sbatch_unless_the_user_has_asked_for_something_else(requests):
    site = {"QOS": "low", "RESERVATION": "r", "WCKEY": "k", "GRES": "gpu:v100:1", "PARTITION": "cpu", "WAIT": "1"}
    found = requests("gpus: 2\n  sbatch: {reservation: false}", "launcher.eval.qos=high", **site)
    assert found["train"].variables == {"SBATCH_QOS": "low", "SBATCH_WCKEY": "k"}
    assert found["eval"].variables.keys() == {"SBATCH_RESERVATION", "SBATCH_WCKEY", "SBATCH_GRES"}
    assert found["eval"].gpus == ("gres", "v100", 1) and "gpus-per-node" not in found["eval"].options
    assert requests(TIMELIMIT="7-00:00:00")["train"].options["time"] == 720


@pytest.mark.parametrize(
    ("arguments", "gpus"),
    [
        ([], 1),
        (["launcher.report.partition=cpu"], 0),
        (["launcher.report.partition=mixed"], 0),
        (["launcher.report.gpus=0"], 0),
        (["launcher.device=cpu"], 0),
        (["launcher.eval.partition=cpu", "launcher.report.partition=gpu"], 1),
    ],
)
def test_the_report_asks_for_a_gpu_only_where_it_may_not_run_without_one(requests, arguments, gpus):
    assert requests("", *arguments)["report"].gpus[2] == gpus


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ("gpus: two", "a type and a number"),
        ("gpus: -1", "a type and a number"),
        ("gpus: 'gpu:a100:1'", "a type and a number"),
        ("gpus: 'a100:1'\n  gpu_type: h100", "agree with its gpus"),
        ("minutes: 4:00:00", "bare number"),
        ("mem_gb: 16G", "bare number"),
        ("sbatch: {p: a, partition: b}", "partition twice"),
        ("sbatch: {nodes: 2-4}", "one number"),
        ("sbatch: {array: 0-3}", "its own arrays"),
        ("sbatch: {signal: false}", "not removed"),
        ("sbatch: {clusters: 'a,b'}", "one cluster"),
        ("sbatch: {'gres=gpu': true}", "long name"),
    ],
)
def test_what_cannot_be_meant_is_refused_by_name(requests, profile, message):
    with pytest.raises(UsageError, match=message):
        requests(profile)


def test_numbers_may_be_quoted(requests):
    options = requests("minutes: '60'\n  mem_gb: '16'\n  gpus: '2'")["train"].options
    assert (options["time"], options["mem"], options["ntasks-per-node"]) == (60, "16G", 2)


def test_time_limits_are_read_as_sbatch_reads_them():
    limits = {90: 90, "30:01": 31, "2:00:00": 120, "1-2": 1560, "1-2:03": 1563, "1-00:00:00": 1440, "infinite": None}
    assert {limit: minutes_of(limit) for limit in limits} == limits


def test_a_reason_that_never_passes_is_told_from_one_that_will():
    assert all(map(is_for_ever, ["QOSMinGRES", "QOSMaxWallDurationPerJobLimit", "AssocMaxCpuPerJobLimit"]))
    assert not any(map(is_for_ever, ["QOSMaxJobsPerUserLimit", "QOSMaxGRESPerUser", "Priority", "New"]))
    assert "maintenance" in in_words("ReqNodeNotAvail, UnavailableNodes:n1") and in_words("New").endswith("(New)")
