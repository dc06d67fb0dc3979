"""How long a run may take, and how it went."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch

from dawnsi.errors import InputError

_STEPS_A_MINUTE = 1500
_GPU_SPEED_UP = 10  # a cautious estimate


@dataclass(frozen=True)
class Budget:
    """Either minutes, counted from when the budget is made, or steps."""

    minutes: float | None = None
    steps: int | None = None
    start: float = field(default_factory=time.perf_counter)

    def __post_init__(self) -> None:
        if (self.minutes is None) == (self.steps is None):
            raise InputError("Give a budget in minutes or in steps, not both.")
        if not 0 < (self.minutes or self.steps or 0) < math.inf:
            raise InputError("The budget, in minutes or steps, must be above 0.")

    def effort(self, device: torch.device) -> float:
        """About how many minutes of a laptop's CPU the run is worth."""
        if self.minutes is None:
            return (self.steps or 0) / _STEPS_A_MINUTE
        if device.type == "cuda":
            return self.minutes * _GPU_SPEED_UP
        return self.minutes

    def elapsed(self) -> float:
        return time.perf_counter() - self.start

    def after(self, seconds: float) -> "Budget":
        """The budget of a resumed run, which has already used `seconds`."""
        return replace(self, start=self.start - seconds)

    def spent(self, steps: int, began: float, reserve: Callable[[int], float]) -> float:
        """The fraction of the run that is over after `steps`, the first of them at time `began`.

        A run in minutes keeps back the time of `reserve(total steps)` steps for calibration.
        """
        if self.minutes is None or steps == 0:
            return steps / (self.steps or 1)
        seconds_per_step = (self.elapsed() - began) / steps
        affordable = max((60 * self.minutes - began) / seconds_per_step, 1)
        return steps / max(affordable - reserve(int(affordable)), affordable / 2)


@dataclass(frozen=True)
class Record:
    """How a run went."""

    steps: int
    kept_step: int
    """The step whose weights were kept: the last, unless an earlier one validated better."""
    batch_size: int
    examples: int
    held_out: int
    device: str
    interrupted: bool = False
    earlier_seconds: float = 0
    """Spent before the run was last resumed."""
