"""The copy of the code that Slurm jobs run from."""

import stat

import pytest
from support import write
from user_code import TRAIN, write_user_code

from bench.launch.slurm.snapshot import MAX_COPIED_BYTES, snapshot

READER = """
from pathlib import Path
import bench, helpers
from hydra.utils import get_method

HERE = Path(__file__).parent

class Reader(bench.Method):
    def __init__(self, loss):
        self.loss_path = loss

    def start(self, model, trainer):
        self.sizes = [len((HERE / f"{name}.bin").read_bytes()) for name in ("private", "large")]

    def after_epoch(self, model, trainer):
        self.late = (HERE / "tables" / "late.txt").read_text() + (HERE / f"epoch_{trainer.epoch}.txt").read_text()
        get_method(self.loss_path)
"""


@pytest.fixture
def root(cli, tmp_path, monkeypatch):
    write_user_code(tmp_path)
    files = {"reader.py": READER, "method/reader.yaml": "_target_: reader.Reader\nloss: helpers.losses.kl"}
    files |= {"tables/late.txt": "late", "epoch_1.txt": "1"}
    files |= {"helpers/__init__.py": "", "helpers/losses.py": "kl = print", "helpers/unused.py": ""}
    files |= {"private.bin": "1", "large.bin": "1" * (MAX_COPIED_BYTES + 1), "token.txt": "x", "unused.py": "x = 1"}
    write(tmp_path / "mine", files)
    (tmp_path / "mine/private.bin").chmod(0o600)
    (tmp_path / "mine").chmod(0o700)
    roots = []

    def make_snapshot(plans, config_dirs):
        fingerprints = [fingerprint for _, fingerprint in plans[0].extensions.fingerprints.values()]
        roots.append(snapshot(plans[0].folder, {"reader.Reader", "nets.linear"}, config_dirs, fingerprints))
        return 0

    monkeypatch.setattr("bench.cli.run.launch", make_snapshot)
    cli(*TRAIN, "model.factory=nets.linear", "method=reader")
    return roots[0]


def test_it_holds_only_what_the_job_reads_and_keeps_the_modes(root):
    names = {str(file.relative_to(root)) for file in root.rglob("*") if file.is_file()}
    expected = {"complete", "nets.py", "reader.py", "private.bin", "large.bin", "tables/late.txt"}
    expected |= {"epoch_1.txt", "helpers/__init__.py", "helpers/losses.py"}
    assert {name for name in names if not name.startswith("bench/")} == expected
    assert [stat.S_IMODE(path.stat().st_mode) for path in (root, root / "private.bin")] == [0o700, 0o600]
    assert (root / "large.bin").is_symlink() and not (root / "private.bin").is_symlink()
