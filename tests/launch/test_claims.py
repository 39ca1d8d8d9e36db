import json
import os
import threading
import time

import pytest

from bench.store import claims
from bench.store.folder import SweepFolder


class Waited(Exception):
    pass


def impatient():
    raise Waited


def test_only_one_holds_a_claim_at_a_time(tmp_path):
    inside, most = [], []

    def work():
        with claims.claim(SweepFolder(tmp_path), "job"):
            inside.append(1)
            time.sleep(0.02)
            most.append(len(inside))
            inside.pop()

    threads = [threading.Thread(target=work) for _ in range(5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert most == [1] * 5


def foreign_claim(folder, **holder):
    file = claims.claim_file(folder, "job")
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps({"host": "elsewhere", "slurm_job": "7", "restart": None} | holder))
    return file


def test_another_hosts_claim_holds_until_it_expires(tmp_path):
    folder = SweepFolder(tmp_path)
    file = foreign_claim(folder)
    with pytest.raises(Waited), claims.claim(folder, "job", impatient):
        pass
    os.utime(file, (0, time.time() - claims.EXPIRY_SECONDS - 1))
    with claims.claim(folder, "job", impatient):
        assert claims.is_held(file)
    assert not file.exists()


def test_a_requeued_job_takes_over_its_own_claim_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert not claims.is_held(foreign_claim(SweepFolder(tmp_path)))
