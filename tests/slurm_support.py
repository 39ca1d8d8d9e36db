"""What the tests on a real Slurm share."""

import json
import subprocess

from support import TINY, wait_for

REPORTING = ["launcher=slurm", "launcher.threads=1"]
SLURM = [*REPORTING, "launcher.report.setup=[exit]"]
"""Its report job ends at once."""
ONE_COLUMN = [*TINY, "columns=linf"]

GATED = """
import os, time
from pathlib import Path
from bench.distortions.elastic import Elastic

class Gated(Elastic):
    \"\"\"Crawls while a file named slow exists and fails while one named broken does.\"\"\"

    def __init__(self, gate):
        self.gate = Path(gate)

    def render(self, images, latent, eps, context):
        if "SLURM_JOB_ID" in os.environ:
            with (self.gate / f"renders-{os.environ['SLURM_JOB_ID']}").open("a") as tally:
                tally.write(".")
            time.sleep(0.3 * (self.gate / "slow").exists())
            if (self.gate / "broken").exists():
                raise RuntimeError("the gate is broken")
        return super().render(images, latent, eps, context)
"""


def slurm(*arguments):
    return subprocess.run(arguments, check=True, capture_output=True, text=True).stdout


def jobs(kind="", states="PENDING,RUNNING,COMPLETING,REQUEUED"):
    lines = slurm("squeue", "-a", "-h", "-r", "-t", states, "-o", "%i %j").splitlines()
    return [line.split()[0] for line in lines if line.split()[1].startswith(f"bench-{kind}")]


def drain():
    wait_for(lambda: not jobs())


def job_of(out, prefix):
    records = [json.loads(file.read_text()) for file in sorted(out.glob("scratch/slurm/submitted/*.json"))]
    return [job for record in records for job, keys in record["elements"].items() if keys[0].startswith(prefix)][-1]
