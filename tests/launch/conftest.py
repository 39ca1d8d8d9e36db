import os
import shutil
import subprocess
import tempfile

import pytest
from slurm_support import GATED, drain, jobs, slurm
from support import REPOSITORY, unavailable


@pytest.fixture(scope="module")
def cluster(request):
    if not os.environ.get("BENCH_TEST_SLURM"):
        unavailable("BENCH_TEST_SLURM=1 is not set; these tests start a local Slurm that has no authentication")
    if not shutil.which("sbatch") or not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        unavailable("Slurm is not installed (Debian's slurm-wlm)")
    script = REPOSITORY / "slurm" / "local-cluster.sh"
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        started = subprocess.run([script, "start", home, *request.module.CLUSTER], capture_output=True, text=True)
        if started.returncode:
            unavailable(started.stderr)
        patch.setenv("SLURM_CONF", f"{home}/slurm.conf")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        yield
        subprocess.run([script, "stop", home], check=True)


@pytest.fixture
def gate(cluster, tmp_path):
    home = tmp_path / "mine"
    (home / "distortion").mkdir(parents=True)
    (home / "gated.py").write_text(GATED)
    (home / "distortion" / "gated.yaml").write_text(f"_target_: gated.Gated\ngate: {home}\nladder: [0.1, 0.3]\n")
    yield home
    if left := jobs():
        slurm("scancel", "--quiet", *left)
    drain()
