"""One training loop for every learned method, and the simulated measurements that feed it."""

from dawnsi.training.budget import Budget, Record
from dawnsi.training.examples import Examples
from dawnsi.training.flaws import Flawed
from dawnsi.training.loop import Trainable, batch_size, fit
from dawnsi.training.run import Checkpoint
from dawnsi.training.schedule import Schedule
from dawnsi.training.simulator import Batch, Pairs, Simulator

__all__ = [
    "Batch",
    "Budget",
    "Checkpoint",
    "Examples",
    "Flawed",
    "Pairs",
    "Record",
    "Schedule",
    "Simulator",
    "Trainable",
    "batch_size",
    "fit",
]
