"""`bench cancel`."""

from argparse import Namespace

from bench.launch.slurm.queue import Queue
from bench.store.folder import SweepFolder


def main(options: Namespace) -> int:
    queue = Queue(SweepFolder.existing(options.folder)).refresh()
    if live := queue.live():
        queue.cancel(live)
        print(f"cancelled {len(live)} Slurm jobs; finished work is kept, and `bench run` submits the rest again")
    else:
        print("this sweep has no Slurm jobs to cancel")
    return 0
