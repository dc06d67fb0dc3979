"""The top-level functions."""

from dawnsi.api.evaluating import evaluate
from dawnsi.api.plugins import register
from dawnsi.api.scans import read_scan
from dawnsi.api.simulating import simulate
from dawnsi.api.solving import load, solve
from dawnsi.api.solving_files import solve_files
from dawnsi.api.training import train

__all__ = [
    "evaluate",
    "load",
    "read_scan",
    "register",
    "simulate",
    "solve",
    "solve_files",
    "train",
]
