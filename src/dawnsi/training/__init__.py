"""One training loop for every learned method, and the simulated measurements that feed it."""

from dawnsi.training.examples import Examples, Scaling
from dawnsi.training.loop import Budget, Progress, Record, Trainable, fit, no_progress
from dawnsi.training.schedule import Schedule
from dawnsi.training.simulator import Batch, Simulator

__all__ = [
    "Batch",
    "Budget",
    "Examples",
    "Progress",
    "Record",
    "Scaling",
    "Schedule",
    "Simulator",
    "Trainable",
    "fit",
    "no_progress",
]
