"""Call the user's code with the kind of array that it takes."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dawnsi import hardware
from dawnsi.boundary import default_dtype
from dawnsi.errors import InputError, format_shape

_KINDS = ("tensor", "cloning", "detached")


class _Cloning(TorchFunctionMode):
    """Autograd cannot keep tensors that were made in inference mode, but it can keep copies."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args = [x.clone() if isinstance(x, Tensor) and x.is_inference() else x for x in args]
        return function(*args, **kwargs or {})


class _Convention(NamedTuple):
    """One way to call the user's function."""

    kind: str
    """What to pass: "tensor"; "cloning", a tensor under `_Cloning`; "detached"; or "numpy"."""
    device: torch.device
    dtype: torch.dtype
    default_dtype: torch.dtype


class Bridge:
    """A function of the user's, made to take tensors of any precision and on any device.

    The function may hold tensors on one device or of one precision, or be written in NumPy. The
    first call finds what it accepts, and later calls convert their input to that. The result always
    has the device and the dtype of the input.

    Args:
        function: The user's code.
        label: What to call the function in messages.
        owner: A module whose parameters and buffers the function uses. It follows the input.
    """

    def __init__(
        self, function: Callable[..., Any], label: str, owner: nn.Module | None = None
    ) -> None:
        self.function = function
        self.label = label
        self._owner = owner
        self._accepted: dict[tuple[torch.device, torch.dtype, bool], _Convention] = {}

    @classmethod
    def of(cls, function: Callable[..., Any], label: str) -> "Bridge":
        """For a function, or for a module that is called as one."""
        return cls(function, label, function if isinstance(function, nn.Module) else None)

    def __call__(self, batch: Tensor, *others: Tensor) -> Tensor:
        key = (batch.device, batch.dtype, batch.requires_grad)
        if key in self._accepted:
            conventions = [self._accepted[key]]
        else:
            conventions = _conventions(batch)
        errors = []
        for convention in conventions:
            try:
                result = self._call(convention, batch, *others)
            except (torch.OutOfMemoryError, MemoryError):
                raise
            except Exception as error:  # the user's code may fail in any way
                errors.append(error)
            else:
                self._accepted[key] = convention
                return self._as_batch(result, batch)
        raise InputError(
            f"{self.label} fails on a batch of shape {format_shape(tuple(batch.shape))}, "
            f"(N, C, *spatial): {errors[0]}"
        ) from errors[0]

    def _call(self, convention: _Convention, *tensors: Tensor) -> Tensor:
        given: list[Any] = [hardware.move(x, convention.device, convention.dtype) for x in tensors]
        if convention.kind in ("detached", "numpy"):
            given = [x.detach() for x in given]
        if convention.kind == "numpy":
            given = [x.numpy() for x in given]
        if self._owner is not None:
            self._owner.to(convention.device)
        mode = _Cloning() if convention.kind == "cloning" else contextlib.nullcontext()
        with default_dtype(convention.default_dtype), mode:
            result = self.function(*given)
        return result if isinstance(result, Tensor) else torch.tensor(np.asarray(result))

    def _as_batch(self, result: Tensor, batch: Tensor) -> Tensor:
        if result.is_complex() or result.ndim == 0 or len(result) != len(batch):
            raise InputError(
                f"{self.label} must give real numbers, with one result for each item along the "
                "first axis. Stack real and imaginary parts as channels."
            )
        if result.ndim < 3:
            result = result.reshape(len(result), 1, -1)
        return hardware.move(result, batch.device, batch.dtype)


def _conventions(batch: Tensor) -> list[_Convention]:
    """The conventions to try, in order: from the batch as it is, to a NumPy array."""
    devices = list(dict.fromkeys([batch.device, *hardware.devices()]))
    dtypes = dict.fromkeys([batch.dtype, torch.float32, torch.float64])
    precisions = [(dtype, torch.float32) for dtype in dtypes] + [(torch.float64, torch.float64)]
    places = [*itertools.product(_KINDS, devices), ("numpy", hardware.CPU)]
    return [
        _Convention(kind, device, dtype, default)
        for kind, device in places
        for dtype, default in precisions
        if dtype != torch.float64 or hardware.has_float64(device)
    ]
