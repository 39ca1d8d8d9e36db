"""Runs a plan: the worker, the local launcher, Slurm, and the status of their jobs."""
