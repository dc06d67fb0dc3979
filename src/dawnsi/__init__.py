"""Reconstructions with error bars that hold, for deblurring, CT and other inverse problems."""

import importlib
from typing import TYPE_CHECKING, Any

from dawnsi.errors import InputError, NotApplicableError

if TYPE_CHECKING:
    from dawnsi import io, methods, operators
    from dawnsi.api import evaluate, load, read_scan, register, simulate, solve, solve_files, train
    from dawnsi.model import Model
    from dawnsi.posterior import Posterior

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "Model",
    "NotApplicableError",
    "Posterior",
    "evaluate",
    "io",
    "load",
    "methods",
    "operators",
    "read_scan",
    "register",
    "simulate",
    "solve",
    "solve_files",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import torch only on first use, so that the command line's help is instant."""
    if name in ("io", "methods", "operators"):
        return importlib.import_module(f"dawnsi.{name}")
    if name in __all__:
        home = {"Model": "model", "Posterior": "posterior"}.get(name, "api")
        return getattr(importlib.import_module(f"dawnsi.{home}"), name)
    raise AttributeError(f"module 'dawnsi' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
