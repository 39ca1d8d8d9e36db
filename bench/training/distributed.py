"""Data-parallel training: the processes that share one training. Usually there is just one."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor, nn

from bench.training.shared_norms import with_shared_norms


def join_process_group(address: str, rank: int, local_rank: int, size: int, device: torch.device) -> torch.device:
    """Meet the other processes at `host:port`. Returns this one's own device."""
    if device.type == "cuda":
        device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", f"tcp://{address}", rank=rank, world_size=size)
    return device


class ProcessGroup:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def prepare(self, model: nn.Module, images: Tensor) -> nn.Module:
        """With batch statistics over the whole batch, which PyTorch can share between GPUs only."""
        return with_shared_norms(model, images) if self.size > 1 and self.device.type == "cuda" else model

    def sum_gradients(self, weights: Iterable[Tensor], share: float) -> None:
        """Each weighted by its process's share of the batch.

        A parameter whose `grad` is None in some processes counts as zero there. If it is None in all, it stays None.
        DistributedDataParallel would allow a method only one forward and one backward pass in a step.
        """
        if self.size == 1:
            return
        gradients = self._align_gradients(
            list({id(weight): weight for weight in weights if weight.requires_grad}.values())
        )
        if not gradients:
            return
        summed = self.total(torch.cat([each.flatten() for each in gradients]).mul_(share))
        for gradient, part in zip(gradients, summed.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(part.view(gradient.shape))

    def _align_gradients(self, parameters: list[Tensor]) -> list[Tensor]:
        """The gradients of the `parameters` that have one in any process. A missing `grad` is set to zeros."""
        has_gradient = [parameter.grad is not None for parameter in parameters]
        if all(has_gradient):
            # Only the other processes need the counts. Copying flags to or from a GPU would block the host.
            self.total(torch.ones(len(parameters), dtype=torch.int32, device=self.device))
        else:
            for parameter, is_used in zip(parameters, self.any(*has_gradient), strict=True):
                if is_used and parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
        return [parameter.grad for parameter in parameters if parameter.grad is not None]

    def total(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values := values.to(self.device, copy=True))
        return values

    def share_statistics(self, model: nn.Module) -> None:
        """All attack the first process's model, which is also the one that a checkpoint restores."""
        if self.size > 1 and self.device.type != "cuda":
            for buffer in model.buffers():
                dist.broadcast(buffer, 0)

    def any(self, *votes: bool) -> list[bool]:
        """For each question, whether any process says yes."""
        return self.total(torch.tensor(votes, dtype=torch.int32)).bool().tolist() if self.size > 1 else list(votes)
