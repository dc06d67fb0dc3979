"""Device and precision, picked from the machine."""

import functools
from typing import Any

import torch
from torch import Tensor

from dawnsi.errors import InputError

CPU = torch.device("cpu")


def devices() -> list[torch.device]:
    """The kinds of device on this machine, with the CPU first."""
    available = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}
    return [torch.device(kind) for kind, found in available.items() if found]


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else CUDA if there is one, or else the CPU.

    MPS must be asked for, since dawnsi has run only on a simulation of it.
    """
    _keep_freed_memory()
    present = [device.type for device in devices()]
    if name is None or name == "auto":
        return torch.device("cuda" if "cuda" in present else "cpu")
    kind, _, index = str(name).partition(":")
    if kind not in present:
        raise InputError(f"There is no device '{name}' here. Use {' or '.join(present)}.")
    if index and index not in map(str, range(max(torch.cuda.device_count(), 1))):
        raise InputError(f"There is no device '{name}' here. Leave out its number.")
    return torch.device(name)


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def precise_dtype(device: torch.device) -> torch.dtype:
    """The most precise type of float that the device has."""
    return torch.float64 if has_float64(device) else torch.float32


def move(x: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """`x.to(device, dtype)`, in an order that never puts float64 on a device without it."""
    if has_float64(device):
        return x.to(device).to(dtype)
    return x.to(dtype).to(device)


def _keep_freed_memory() -> None:
    """Spare every step thousands of page faults, which cost a sixth of its time.

    glibc returns freed memory to the system above a threshold, which grows with the largest block
    yet freed, up to 32 MiB (see M_MMAP_THRESHOLD in mallopt(3)). So free one that large.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


def queued(device: torch.device) -> bool:
    """Whether work waits in a queue, which stalls whenever the host reads a value back."""
    return device.type != "cpu"


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Values from the host, without waiting for the device's queue to drain."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@functools.cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        features = torch.cpu.get_capabilities()
        return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return False


def mixed_precision(device: torch.device) -> torch.autocast:
    """The context that networks run in. Operators and losses stay outside it, in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))


def chunk_size(pixels: int, device: torch.device) -> int:
    """How many items of `pixels` each stay in a CPU's cache, or fill a GPU."""
    return max(1, (2**17 if device.type == "cpu" else 2**22) // pixels)


def chunks(items: int, pixels: int, device: torch.device) -> list[slice]:
    """Split `items` of `pixels` each into runs of `chunk_size`."""
    return runs(items, chunk_size(pixels, device))


def runs(items: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, items)) for start in range(0, items, size)]


def check_seed(seed: int) -> int:
    if not 0 <= seed < 2**62 or seed != int(seed):
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed}.")
    return int(seed)
