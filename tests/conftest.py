import importlib
import os
import signal
import sys
import tarfile
from multiprocessing import forkserver
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # Before PyTorch loads, and for every process that the tests start.

import pytest
import torch
from hypothesis import settings

import bench
from bench.cli.main import dispatch
from bench.data.batches import read_tensors
from bench.data.loading import load_data
from bench.data.sampling import evaluation_sample
from bench.data.source import DataSettings
from bench.extensions import fingerprints, observation

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with Ctrl-C ignored.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True, scope="session")
def isolated_digest_cache(tmp_path_factory):
    """Keeps the digests of temporary files out of the user's cache. Downloaded models stay where they are."""
    with pytest.MonkeyPatch.context() as patch:
        directory = tmp_path_factory.mktemp("digests")
        patch.setattr("bench.store.file_digests.get_user_cache_directory", lambda: directory)
        yield


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process and returns what it printed. The report's files are slow, so only on request."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # An edit within a second would go unseen.

    # PyTorch's optimisers import this, which takes each new worker longer than a test's training does.
    preload = forkserver.set_forkserver_preload
    monkeypatch.setattr(forkserver, "set_forkserver_preload", lambda names, **_: preload([*names, "torch._dynamo"]))

    def forget_users_modules():
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]
        importlib.invalidate_caches()
        for process_state in (observation._written_files, observation._retained_reads, fingerprints._named_inputs):
            process_state.clear()

    def run(*arguments, status=0, report=False):
        load_data.cache_clear()
        forget_users_modules()
        with monkeypatch.context() as patch:
            if not report:
                patch.setattr("bench.cli.report.write_sweep_report", lambda *_: None)
            found = dispatch([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.out + printed.err

    yield run
    forget_users_modules()


@pytest.fixture
def quick(cli, monkeypatch):
    """As `cli`, with the jobs in this process too, where they start at once and see what a test has patched."""
    from support import InThisProcess

    monkeypatch.setattr("bench.cli.launch.LocalLauncher", InThisProcess)
    return cli


@pytest.fixture
def bfloat16(monkeypatch):
    """The search takes its half-precision path, whatever the kind of CPU."""
    monkeypatch.setattr("bench.devices.hardware.has_native_bfloat16", lambda device: True)


@pytest.fixture(scope="session")
def trained_sweep(tmp_path_factory):
    """A small finished sweep with real models. Copy it before changing it."""
    from support import TRAINED, command

    out = tmp_path_factory.mktemp("trained") / "sweep"
    command("run", *TRAINED, f"out={out}", report=True)
    return out


@pytest.fixture(scope="session")
def robust_model(trained_sweep):
    return bench.load_model(trained_sweep, "linf")


@pytest.fixture(scope="session")
def more_fashion():
    test = load_data(DataSettings()).test
    return read_tensors(test, evaluation_sample(test.labels, 240, seed=0), torch.device("cpu"))


@pytest.fixture(scope="session")
def fashion(more_fashion):
    return more_fashion[0][:100], more_fashion[1][:100]


@pytest.fixture(scope="session")
def test_data():
    if "BENCH_TEST_DATA" not in os.environ:
        pytest.skip("BENCH_TEST_DATA is not set")
    return Path(os.environ["BENCH_TEST_DATA"]) / "data"


@pytest.fixture(scope="session")
def imagenet_sample(test_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("imagenet")
    with tarfile.open(test_data / "imagenet100-sample.tar.gz") as archive:
        archive.extractall(root, filter="data")
    return root / "imagenet100-sample"
