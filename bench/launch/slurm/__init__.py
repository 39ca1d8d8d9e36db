"""The Slurm launcher: it submits the whole graph of jobs and returns."""
