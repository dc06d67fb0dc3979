"""The training loop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from dawnsi import distributed
from dawnsi.errors import InputError
from dawnsi.progress import Progress
from dawnsi.training import cuda_graphs
from dawnsi.training.budget import Budget, Record
from dawnsi.training.run import Checkpoint, Run
from dawnsi.training.schedule import Schedule
from dawnsi.training.simulator import Batch, Simulator

_MUON_DECAY = 0.03
_PLAIN_EPOCHS = 8  # passes through the examples as they are; any more see them augmented
_VALIDATIONS = 8
_AVERAGE_EVERY = 4  # steps
_AVERAGE_SPAN = 0.03  # the fraction of the steps so far that the weights' average remembers
_INSPECT_EVERY = 50
_MAX_ROLLBACKS = 6
SAVE_EVERY = 30  # seconds


class Trainable(nn.Module, ABC):
    """What the training loop needs of a method."""

    @abstractmethod
    def loss(self, batch: Batch, step: int, generator: torch.Generator) -> Tensor:
        """The scalar to minimise at this `step`. Random draws must come from `generator`."""

    @abstractmethod
    def validation_loss(self, batch: Batch) -> Tensor:
        """A score that compares between steps, in decibels. Lower is better."""

    def inner_weights(self) -> list[list[nn.Parameter]]:
        """The weights for Muon, by network. Adam trains the rest."""
        return []

    def steady_networks(self) -> list[nn.Module]:
        """The networks that CUDA graphs can replay: called once a step at most, on one shape."""
        return []


def batch_size(simulator: Simulator) -> int:
    """44 items at 28² and 11 at 64²: on a CPU, many small steps beat few large ones."""
    if simulator.is_vector:
        size = 256
    else:
        size = round(44 * (28**2 / math.prod(simulator.patch)) ** 0.85)
        size = max(2, min(size, 128))
    if simulator.device.type == "cuda":
        size *= 4
    return size * distributed.size()


def fit(
    learner: Trainable,
    schedule: Schedule,
    training: Simulator,
    held_out: Simulator,
    budget: Budget,
    reserve: Callable[[int], float],
    progress: Progress,
    checkpoint: Checkpoint | None = None,
    stop: Callable[[], bool] = lambda: False,
) -> Record:
    """Train in place, and leave the averaged weights that did best on the held-out examples.

    Args:
        learner: The method to train.
        schedule: The optimisers' settings.
        training: Draws the batches to train on.
        held_out: Draws the batches to validate on.
        budget: How long to train.
        reserve: From the total steps, the steps' worth of time to keep back for calibration.
        progress: Called with the stage, and the fraction of the run that is done.
        checkpoint: Resumed from if its file exists, and saved at intervals.
        stop: The run ends early once this is true.
    """
    processes = distributed.size()
    size = math.ceil((schedule.batch or batch_size(training)) / processes) * processes
    record = Record(
        steps=0,
        kept_step=0,
        batch_size=size,
        examples=len(training.examples),
        held_out=len(held_out.examples),
        device=training.device.type,
    )
    if not list(learner.parameters()):
        return record
    run = Run(learner, learner.inner_weights() if schedule.muon_rate else [])
    validation = [held_out.draw(size, power=schedule.noise_power) for _ in range(schedule.checked)]
    if checkpoint and checkpoint.resumes and checkpoint.path.exists():
        checkpoint.resume(run, training)
    replayed = schedule.graphs and cuda_graphs.pays_back(training.device, budget)
    replays = cuda_graphs.Graphs(learner.steady_networks() if replayed else [])
    count = run.counters
    snapshot = run.snapshot()
    stopped = 0.0
    earlier_seconds = count.seconds
    budget = budget.after(earlier_seconds)
    began = budget.elapsed() - count.seconds
    saved = budget.elapsed()

    learner.train()
    while count.spent < 1 and not stopped:
        with replays.step():
            _step(run, schedule, training, size)
        now = budget.elapsed()
        spent = min(budget.spent(count.step, began, reserve), 1)
        count.spent, stopped, due = distributed.largest(spent, stop(), now - saved > SAVE_EVERY)
        count.seconds = now - began
        may_overfit = count.step > 100 and count.step * size > training.distinct
        checking = may_overfit and int(count.spent * _VALIDATIONS) > count.checks
        finished = count.spent == 1
        if count.step % _INSPECT_EVERY == 0 or finished or checking or stopped or due:
            snapshot = _snapshot_or_roll_back(run, snapshot)
        if checking or finished:
            count.checks = int(count.spent * _VALIDATIONS)
            _validate(run, schedule.average, validation)
        if checkpoint and (due or stopped or finished):
            saved = now
            if distributed.rank() == 0:
                checkpoint.save(run, training)
        progress("Training", count.spent)

    if count.spent < 1:
        _validate(run, schedule.average, validation)
    if not count.best_step:
        raise InputError("Training diverged. Check the examples for extreme outliers.")
    learner.load_state_dict(run.best)
    learner.eval()
    return replace(
        record,
        steps=count.step,
        kept_step=count.best_step,
        interrupted=count.spent < 1,
        earlier_seconds=earlier_seconds,
    )


def _step(run: Run, schedule: Schedule, training: Simulator, size: int) -> None:
    count = run.counters
    learner = run.learner
    augment = 0.0
    if schedule.augment:
        total_epochs = count.step * size / training.distinct / max(count.spent, 1e-9)
        augment = min(0.9, 1 - _PLAIN_EPOCHS / max(total_epochs, _PLAIN_EPOCHS))
    batch = training.draw(size, augment=augment, power=schedule.noise_power)
    batch = batch.shard(distributed.rank(), distributed.size())
    learner.loss(batch, count.step, training.generator).backward()
    distributed.add_up([x.grad for x in run.weights if x.grad is not None], distributed.size())
    nn.utils.clip_grad_norm_(run.weights, 1.0)
    rate = schedule.rate(count.step, count.spent) / 2**count.rollbacks
    run.adam.step(rate * schedule.adam_rate)
    run.muon.step(rate * schedule.muon_rate, _MUON_DECAY)
    for weight in run.weights:
        weight.grad = None
    count.step += 1
    if count.step % _AVERAGE_EVERY == 1:
        with torch.no_grad():
            share = min(1, _AVERAGE_EVERY / (_AVERAGE_SPAN * count.step))
            torch._foreach_lerp_(run.average, run.weights, share)


def _snapshot_or_roll_back(run: Run, snapshot: dict[str, Tensor]) -> dict[str, Tensor]:
    """A new snapshot. A run that has diverged goes back to the last one, at half the rate."""
    if torch.stack([x.sum() for x in run.tensors().values()]).isfinite().all():
        return run.snapshot()
    run.counters.rollbacks += 1
    if run.counters.rollbacks > _MAX_ROLLBACKS:
        raise InputError(
            f"Training diverged {run.counters.rollbacks} times by step {run.counters.step}, though "
            "its rate was halved each time. Check that the operator gives finite values for every "
            "example, and the examples for extreme outliers."
        )
    run.restore(run.tensors() | snapshot)
    return snapshot


@torch.no_grad()
def _validate(run: Run, averaged: bool, batches: Sequence[Batch]) -> None:
    """Score the averaged weights, and keep them if they are the best yet."""
    count = run.counters
    own = [weight.clone() for weight in run.weights]
    torch._foreach_copy_(run.weights, run.average if averaged else own)
    run.learner.eval()
    score = sum(float(run.learner.validation_loss(x)) for x in batches) / len(batches)
    run.learner.train()
    if score < count.best_score + 0.05:  # a later step wins what is nearly a tie
        count.best_score = min(score, count.best_score)
        count.best_step = count.step
        for name, x in run.learner.state_dict().items():
            run.best[name].copy_(x)
    torch._foreach_copy_(run.weights, own)
