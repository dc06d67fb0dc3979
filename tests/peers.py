"""Import deepinv. It imports torchvision, whose wheel cannot load beside a CPU-only build of torch,
and then fails for want of two declarations that nothing here calls."""

import contextlib
import importlib.util
import warnings
from pathlib import Path

import torch

with contextlib.suppress(OSError):
    torch.ops.load_library(
        next(Path(importlib.util.find_spec("torchvision").origin).parent.glob("_C.*"))
    )
for name in ("nms", "qnms"):
    if not hasattr(torch.ops.torchvision, name):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
with warnings.catch_warnings(action="ignore"):
    import deepinv  # noqa: F401
