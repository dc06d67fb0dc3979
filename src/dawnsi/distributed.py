"""The processes that `torchrun` starts. Alone, a process is rank 0 of 1, and nothing is sent."""

import atexit
import importlib
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed


def join() -> None:
    """Join the process group, if `torchrun` started this process. A second call does nothing."""
    if "TORCHELASTIC_RUN_ID" in os.environ and not distributed.is_initialized():
        gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
        if gpu:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        # Imported any later, this module keeps the group in its default arguments. The group's
        # threads then outlive the interpreter, and abort the process as it exits.
        importlib.import_module("torch.distributed.nn")
        distributed.init_process_group("cpu:gloo,cuda:nccl" if gpu else "gloo")
        atexit.register(distributed.destroy_process_group)


def size() -> int:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size()
    return 1


def rank() -> int:
    return distributed.get_rank() if size() > 1 else 0


def add_up(tensors: Sequence[Tensor], divisor: float = 1) -> None:
    """Replace each tensor by its sum over the ranks, over `divisor`, in one message."""
    if size() > 1:
        flat = torch.cat([x.flatten() for x in tensors])
        if not (flat.is_cuda and "nccl" in distributed.get_backend()):
            flat = flat.cpu()  # gloo cannot read the memory of every device
        distributed.all_reduce(flat)
        flat = flat.to(tensors[0].device) / divisor
        parts = flat.split([x.numel() for x in tensors])
        for x, part in zip(tensors, parts, strict=True):
            x.copy_(part.view(x.shape))


def largest(*values: float) -> list[float]:
    """Each value's maximum over the ranks, for what all must agree on, such as when to stop."""
    if size() == 1:
        return list(values)
    shared = torch.tensor(values, dtype=torch.float64)
    distributed.all_reduce(shared, distributed.ReduceOp.MAX)
    return shared.tolist()


def gather(value: Any) -> list[Any]:
    """Each rank's value, on every rank."""
    values = [value] * size()
    if size() > 1:
        distributed.all_gather_object(values, value)
    return values
