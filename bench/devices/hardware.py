"""The cores and GPUs that this process may use."""

import os
import platform
import re
from pathlib import Path

import torch

from bench.errors import UsageError, first_line, require


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A container may see every core of its host and be allowed the time of a few.
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "")
    return cores if quota == "max" else max(1, min(cores, int(quota) // int(period)))


def usable_gpus(wanted: str) -> list[torch.device]:
    count = 0 if wanted == "cpu" else torch.cuda.device_count()
    require(count or wanted != "cuda", "launcher.device=cuda, but PyTorch sees no GPU here")
    return [torch.device("cuda", index) for index in range(count)]


def require_gpu() -> None:
    """For a job that was given one. On the CPU it would hold the GPU idle for days."""
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        cause = first_line(error)
        raise UsageError(
            f"the job was given a GPU, but PyTorch {torch.__version__} cannot use it: {cause.rstrip('.')} "
            f"(CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES', 'unset')}); mend the installation or "
            "launcher.train.setup, or set launcher.device=cpu"
        ) from error


def default_device(wanted: str) -> torch.device:
    return checked_device(next(iter(usable_gpus(wanted)), torch.device("cpu")))


def checked_device(device: torch.device) -> torch.device:
    """The device, once a kernel has run on it. PyTorch calls a GPU available even if its build has no code for it."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = first_line(error)
        raise UsageError(
            f"PyTorch {torch.__version__} cannot run a kernel on {device} ({cause}); install a build of PyTorch that "
            "supports this GPU, choose another with CUDA_VISIBLE_DEVICES, or set launcher.device=cpu"
        ) from error
    return device


def is_usable(device: torch.device) -> bool:
    try:
        return bool(checked_device(device))
    except UsageError:
        return False


def has_native_bfloat16(device: torch.device) -> bool:
    """Other devices emulate it, which is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # The second asks oneDNN, which may have been told to leave those instructions alone.
    return (
        device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.processor() or platform.machine()
