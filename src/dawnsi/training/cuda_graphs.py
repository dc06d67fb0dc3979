"""CUDA graphs: small networks spend a GPU's time on launching kernels, which a replay saves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from dawnsi.training.budget import Budget

# In shorter runs, the tracing would not pay back.
_MIN_MINUTES = 1
_MIN_STEPS = 2000


def pays_back(device: torch.device, budget: Budget) -> bool:
    long = (budget.minutes or 0) >= _MIN_MINUTES or (budget.steps or 0) >= _MIN_STEPS
    return device.type == "cuda" and long


class Graphs:
    """For networks whose inputs have one shape all through training. It needs no compiler."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        self._replays = {
            network: torch.compile(network.forward, backend="cudagraphs", dynamic=False)
            for network in networks
        }

    @contextmanager
    def step(self) -> Iterator[None]:
        """Within this, the networks replay. Their outputs last only until the next step."""
        if self._replays:
            torch.compiler.cudagraph_mark_step_begin()
        for network, replay in self._replays.items():
            network.forward = replay
        try:
            yield
        finally:
            for network in self._replays:
                del network.forward
