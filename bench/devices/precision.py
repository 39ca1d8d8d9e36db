"""PyTorch's global flags, set for a block and then put back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def flag(owner: Any, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def full_float32() -> Iterator[None]:
    """No TF32 or bfloat16 inside float32 convolutions and matrix products, whatever the user has allowed."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    with ExitStack() as flags:
        # Parents first: a flag that only inherits its value is then left alone, and goes on inheriting afterwards.
        for owner in (
            backends,
            cudnn,
            cudnn.conv,
            cudnn.rnn,
            backends.cuda.matmul,
            mkldnn.matmul,
            mkldnn.conv,
            mkldnn.rnn,
        ):
            if owner.fp32_precision != "ieee":
                flags.enter_context(flag(owner, "fp32_precision", "ieee"))
        yield
