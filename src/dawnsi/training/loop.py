"""The training loop."""

import copy
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from dawnsi.errors import InputError
from dawnsi.training.muon import Muon
from dawnsi.training.schedule import Schedule
from dawnsi.training.simulator import Batch, Simulator

Progress = Callable[[str, float], None]
"""Told the name of the current stage and how much of it is done, from 0 to 1."""

_MUON_DECAY = 0.03
_PLAIN_ROUNDS = 8  # through the examples as they are; any more see them altered
_VALIDATIONS = 8
_AVERAGE_EVERY, _AVERAGE_SPAN = 4, 0.03  # steps; and the share of them that the average remembers


def no_progress(stage: str, done: float) -> None:
    pass


class Trainable(nn.Module, ABC):
    @abstractmethod
    def loss(self, batch: Batch, step: int, generator: torch.Generator) -> Tensor: ...

    @abstractmethod
    def validation_loss(self, batch: Batch) -> Tensor:
        """A score that compares between steps, in decibels. Lower is better."""

    def inner_weights(self) -> list[list[nn.Parameter]]:
        """The weights for Muon, by network. Adam trains the rest."""
        return []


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

    def elapsed(self) -> float:
        return time.perf_counter() - self.start

    def spent(self, steps: int, began: float, reserve: Callable[[int], float]) -> float:
        """The share of the run that is over after `steps`, which `began` at that elapsed time.

        A run in minutes keeps back the time of `reserve(total steps)` steps for calibration.
        """
        if self.minutes is None or steps == 0:
            return steps / (self.steps or 1)
        pace = (self.elapsed() - began) / steps
        affordable = max((60 * self.minutes - began) / pace, 1)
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


def batch_size(simulator: Simulator) -> int:
    """44 items at 28² and 11 at 64²: on a CPU, many small steps beat few large ones."""
    size = 44 * (28**2 / math.prod(simulator.patch)) ** 0.85
    return max(2, min(round(size), 128)) * (4 if simulator.device.type == "cuda" else 1)


def fit(
    learner: Trainable,
    schedule: Schedule,
    training: Simulator,
    held_out: Simulator,
    budget: Budget,
    reserve: Callable[[int], float],
    progress: Progress,
) -> Record:
    """Train in place, and leave the averaged weights that did best on the held-out examples."""
    weights: list[Tensor] = list(learner.parameters())
    inner = learner.inner_weights() if schedule.muon_rate else []
    outer = [weight for weight in weights if not any(weight is w for net in inner for w in net)]
    adam, muon = torch.optim.Adam(outer, betas=(0.9, 0.99), fused=True), Muon(inner)
    average = [weight.detach().clone() for weight in weights]
    size = schedule.batch or batch_size(training)
    validation = [held_out.draw(size, power=schedule.noise_power) for _ in range(6)]
    best: tuple[float, int, dict[str, Tensor]] = (math.inf, 0, {})

    step, spent, checks, began = 0, 0.0, 0, budget.elapsed()
    while spent < 1:
        rounds = step * size / training.distinct / max(spent, 1e-9)
        alter = min(0.9, 1 - _PLAIN_ROUNDS / max(rounds, _PLAIN_ROUNDS)) * schedule.augment
        batch = training.draw(size, alter=alter, power=schedule.noise_power)
        learner.loss(batch, step, training.generator).backward()
        nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        rate = schedule.rate(step, spent)
        adam.param_groups[0]["lr"] = rate * schedule.adam_rate
        adam.step()
        muon.step(rate * schedule.muon_rate, _MUON_DECAY)
        learner.zero_grad()

        step += 1
        spent = min(budget.spent(step, began, reserve), 1)
        if step % _AVERAGE_EVERY == 1:
            with torch.no_grad():
                share = min(1, _AVERAGE_EVERY / (_AVERAGE_SPAN * step))
                torch._foreach_lerp_(average, weights, share)
        if int(spent * _VALIDATIONS) > checks and (step > 100 or spent == 1):
            checks = int(spent * _VALIDATIONS)
            score, state = _validate(learner, average if schedule.average else weights, validation)
            if score < best[0] + 0.05:  # a later step wins what is nearly a tie
                best = (min(score, best[0]), step, state)
        progress("Training", spent)

    if not best[2]:
        raise InputError("Training diverged. Check the examples for extreme outliers.")
    learner.load_state_dict(best[2])
    examples, kept = len(training.examples), len(held_out.examples)
    return Record(step, best[1], size, examples, kept, training.device.type)


@torch.no_grad()
def _validate(
    learner: Trainable, average: Sequence[Tensor], batches: Sequence[Batch]
) -> tuple[float, dict[str, Tensor]]:
    """The score and the state of the learner with the averaged weights in place of its own."""
    weights: list[Tensor] = list(learner.parameters())
    own = [weight.clone() for weight in weights]
    torch._foreach_copy_(weights, list(average))
    score = sum(float(learner.validation_loss(batch)) for batch in batches) / len(batches)
    state = copy.deepcopy(learner.state_dict())
    torch._foreach_copy_(weights, own)
    return score, state
