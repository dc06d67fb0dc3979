"""A simulated Apple GPU. Its tensors lie on the CPU, and say that they are on "mps".

Any operation is rejected that has float64 on the device, that mixes the device with the CPU, or for
which torch's own table of kernels lists none for MPS.
"""

import contextlib
import functools
from pathlib import Path
from unittest import mock

import torch
import torch._dynamo  # a dispatch mode imports it, which fails while torch.Generator is replaced
import torchgen
import yaml
from torch.nn.utils import clip_grad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

MPS, CPU = torch.device("mps"), torch.device("cpu")
_Generator = torch.Generator
_CROSSING = {"copy_", "_foreach_copy_", "_has_compatible_shallow_copy_type", "set_"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class DeviceError(AssertionError):
    """What a real MPS device would raise."""


def on_device(x):
    return isinstance(x, torch.Tensor) and getattr(x.untyped_storage(), "on_mps", False)


def _place(x):
    if x.dtype in (torch.float64, torch.complex128):
        raise DeviceError(f"MPS has no {x.dtype}")
    x.untyped_storage().on_mps = True
    return x


@functools.cache
def _without_kernel():
    """The operations that have a kernel for the CPU, and none for MPS."""
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    table = {entry["func"].partition("(")[0]: entry for entry in entries}

    def backends(name):
        entry = table[name]
        delegate = table.get(entry.get("structured_delegate"), {})
        keys = [*entry.get("dispatch", {}), *delegate.get("dispatch", {})]
        return {backend.strip() for key in keys for backend in key.split(",")}

    missing = {name for name in table if "CPU" in backends(name) and "MPS" not in backends(name)}
    return {x for x in missing if not any(key.startswith("Composite") for key in backends(x))}


class _Rules(TorchDispatchMode):
    """Below autograd, so it also sees the backward pass."""

    def __init__(self):
        super().__init__()
        self.within_device_call = False
        self.in_backward = False
        self.operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        # A composite operation makes its own temporary tensors on the device of its input.
        there = any(map(on_device, tensors)) or (self.within_device_call and not tensors)
        name = function.overloadpacket.__name__
        if there:
            self.operations += 1
            self._check(function, name, args, kwargs or {}, tensors)
        result = function(*args, **kwargs or {})
        if there and name not in _CROSSING:
            for x in tree_leaves(result):
                if isinstance(x, torch.Tensor):
                    _place(x)
        return result

    def _check(self, function, name, args, kwargs, tensors):
        if function.__name__.removesuffix(".default") in _without_kernel():
            raise DeviceError(f"{function} has no kernel for MPS")
        generators = [x for x in tree_leaves((args, kwargs)) if isinstance(x, _Generator)]
        if name in _CROSSING or self.in_backward or generators:
            return
        if name in _INDEXING:  # indices may come from the host
            tensors = [x for x in (args[0], *args[2:3]) if isinstance(x, torch.Tensor)]
        if any(x.ndim and not on_device(x) for x in tensors):
            raise DeviceError(f"{function} mixes the CPU and MPS")


class _DeviceGenerator(_Generator):
    pass


def _generator(device="cpu"):
    return _DeviceGenerator() if torch.device(device).type == "mps" else _Generator()


class _Placement(TorchFunctionMode):
    """Answers where a tensor is, and moves and creates tensors."""

    def __init__(self, rules):
        super().__init__()
        self.rules = rules

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu"):
            return self._moved(name, args, kwargs)
        if name in ("numpy", "__array__") and on_device(args[0]):
            raise DeviceError("NumPy cannot read a tensor on MPS")
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name in ("backward", "grad"):
            return self._differentiated(function, args, kwargs)
        inputs_there = any(map(on_device, tree_leaves(args)))
        there = inputs_there
        if kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]).type == "mps"
            kwargs["device"] = CPU
        for generator in tree_leaves((args, kwargs)):
            if type(generator) is (_Generator if there else _DeviceGenerator):
                raise DeviceError(f"{name} has a generator from another device")
        if there and (name == "new_tensor" or not inputs_there):
            if f"{name}.out" in _without_kernel():
                raise DeviceError(f"{name} has no kernel for MPS")
            return _place(function(*args, **kwargs).clone())
        self.rules.within_device_call = there
        try:
            return function(*args, **kwargs)
        finally:
            self.rules.within_device_call = False

    def _differentiated(self, function, args, kwargs):
        """Autograd sees no moves between devices here, so each gradient is put with its input."""
        with mock.patch.object(self.rules, "in_backward", True):
            gradients = function(*args, **kwargs)
        if gradients is None:
            return None
        gradients = [x.clone() for x in gradients]
        for gradient, x in zip(gradients, args[1], strict=True):
            gradient.untyped_storage().on_mps = on_device(x)
        return tuple(gradients)

    def _attribute(self, function, x):
        name = getattr(function.__self__, "__name__", "")
        if name in ("device", "is_mps", "is_cpu") and on_device(x):
            return {"device": MPS, "is_mps": True, "is_cpu": False}[name]
        return function(x)

    def _moved(self, name, args, kwargs):
        x, *rest = args
        copy = kwargs.pop("copy", False)
        if name == "cpu":
            device, dtype, layout = CPU, None, None
        else:
            device, dtype, _, layout = torch._C._nn._parse_to(*rest, **kwargs)
            if rest and on_device(rest[0]):
                device = MPS
        there = on_device(x) if device is None else device.type == "mps"
        layout = layout or torch.preserve_format
        if there == on_device(x):
            return x.to(dtype or x.dtype, copy=copy, memory_format=layout)
        moved = x.to(x.dtype if on_device(x) else dtype or x.dtype, copy=True, memory_format=layout)
        if there:
            return _place(moved)
        if dtype == torch.float64:
            raise DeviceError("MPS cannot convert to float64 on the way to the CPU")
        moved.untyped_storage().on_mps = False
        return moved.to(dtype or x.dtype)


@contextlib.contextmanager
def simulated_mps():
    """Yields the rules, whose `operations` counts those that ran on the device."""
    rules = _Rules()
    with (
        mock.patch.object(torch.mps, "is_available", lambda: True),
        mock.patch.object(torch, "Generator", _generator),
        mock.patch.object(clip_grad, "_has_foreach_support", lambda tensors, device: False),
        mock.patch.object(clip_grad, "_device_has_foreach_support", lambda device: False),
        rules,
        _Placement(rules),
    ):
        yield rules
