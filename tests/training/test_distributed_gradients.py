"""`ProcessGroup.sum_gradients` in two gloo processes."""

import multiprocessing
import os
import socket
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from torch import nn

from bench.training.distributed import ProcessGroup

DTYPES = (torch.float32, torch.bfloat16, torch.float64)
CASES = {
    "disjoint": ([1, None], [None, 10], [0.5, 5]),
    "one rank has all": ([1, 2], [None, 10], [0.5, 6]),
    "unused parameter": ([1, None, 2], [3, None, None], [2, None, 1]),
    "one rank has none": ([None, None, None], [2, 4, 6], [1, 2, 3]),
    "no rank has any": ([None, None], [None, None], [None, None]),
}
"""The gradients on rank 0, those on rank 1, and the expected result on both."""


def create_dense_gradients(rank):
    return torch.randn(3, 50, generator=torch.Generator().manual_seed(rank))


def run_rank(rank, store_path):
    os.environ["GLOO_SOCKET_IFNAME"] = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    dist.init_process_group("gloo", f"file://{store_path}", timedelta(seconds=120), world_size=2, rank=rank)
    group, results = ProcessGroup(torch.device("cpu")), {}
    for name, gradients in CASES.items():
        parameters = [nn.Parameter(torch.zeros(index + 1, dtype=DTYPES[index])) for index in range(len(gradients[0]))]
        for parameter, value in zip(parameters, gradients[rank], strict=True):
            parameter.grad = None if value is None else torch.full_like(parameter, value)
        group.sum_gradients([*parameters, parameters[0]], 0.5)
        results[name] = [None if parameter.grad is None else parameter.grad.tolist() for parameter in parameters]

    parameters = [nn.Parameter(torch.zeros(50)) for _ in range(3)]
    for parameter, gradient in zip(parameters, create_dense_gradients(rank), strict=True):
        parameter.grad = gradient
    with patch.multiple(torch.Tensor, tolist=None, item=None, __bool__=None), patch.object(torch, "tensor", None):
        group.sum_gradients(parameters, (0.3, 0.7)[rank])
    results["dense"] = [parameter.grad.tolist() for parameter in parameters]
    dist.destroy_process_group()
    return results


@pytest.fixture(scope="module")
def rank_results(tmp_path_factory):
    store_path = tmp_path_factory.mktemp("gloo") / "store"
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        return list(executor.map(run_rank, range(2), [store_path] * 2))


@pytest.mark.parametrize("name", CASES)
def test_a_missing_gradient_counts_as_zero_unless_all_ranks_lack_it(name, rank_results):
    expected = [None if value is None else [value] * (index + 1) for index, value in enumerate(CASES[name][2])]
    assert [results[name] for results in rank_results] == [expected, expected]


def test_complete_gradients_are_summed_exactly_without_host_transfers(rank_results):
    expected = (create_dense_gradients(0) * 0.3 + create_dense_gradients(1) * 0.7).tolist()
    assert [results["dense"] for results in rank_results] == [expected, expected]
