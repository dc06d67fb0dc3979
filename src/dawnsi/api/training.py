"""`dawnsi.train`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

import dawnsi
from dawnsi.api.inputs import as_batches, as_operator
from dawnsi.errors import InputError
from dawnsi.hardware import check_seed, pick_device
from dawnsi.methods import method_named
from dawnsi.model import Card, Model
from dawnsi.model.card import Part
from dawnsi.noise import Noise, NoiseLike
from dawnsi.operators import Operator
from dawnsi.training import Budget, Examples, Progress, Scaling, Simulator, fit, no_progress
from dawnsi.uncertainty import calibrate, calibration_steps

_DEFAULT_MINUTES = 5


def train(
    signals: Any,
    operator: Operator | str | None = None,
    noise: NoiseLike = "0-20%",
    *,
    minutes: float | None = None,
    steps: int | None = None,
    method: str = "dawn",
    recipe: str = "default",
    settings: Mapping[str, Any] | None = None,
    axes: str | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: Progress = no_progress,
) -> Model:
    """Learn the posterior for one operator from clean example signals, and calibrate it.

    Args:
        signals: An array with examples along its first axis, or a list of arrays of any sizes.
        operator: An operator, or its spec. The method si needs none.
        noise: The range to be ready for: shares of the clean measurement's range ("0-20%"), or
            standard deviations in its units ("0.01-0.05").
        minutes: The whole call's time, calibration included. With no budget given, 5.
        steps: A budget in steps instead. With the same seed, such a run repeats exactly on a CPU.
        method: dawn; or one from the paper: dawn-paper, daw, si, diffusion or unrolled.
        recipe: With "paper", the method is built and optimised as published.
        settings: Changes to the method's settings, such as {"alpha": 0}.
        axes: The meaning of the axes, such as "SYX", where the shape leaves it open.
    """
    budget = Budget(_DEFAULT_MINUTES if minutes is None and steps is None else minutes, steps)
    kind, noise = method_named(method, recipe), Noise.parse(noise)
    if operator is None and kind.needs_operator:
        raise InputError("Name the instrument with --operator, as in blur:sigma=3.")
    operator = as_operator("identity" if operator is None else operator)
    seed, target = check_seed(seed), pick_device(device)
    examples = Examples([x for batch in as_batches(signals, axes, operator.ndim) for x in batch])
    patch = examples.patch_shape(operator)
    operator, scaling = operator.sized(patch), Scaling.of(examples.signals)
    training, held_out = (
        Simulator(part, patch, operator, noise, scaling, target, 2 * seed + index)
        for index, part in enumerate(examples.split(patch, np.random.default_rng(seed)))
    )

    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        learner = kind.untrained(training, budget, recipe == "paper", settings or {})
        reserve = calibration_steps if kind.calibrated else lambda steps: 0
        schedule = learner.settings.schedule
        record = fit(learner, schedule, training, held_out, budget, reserve, progress)
    calibration = calibrate(learner, held_out, record.steps, progress)
    card = Card(
        made_by=f"dawnsi {dawnsi.__version__}",
        method=Part(name=kind.name, settings=dataclasses.asdict(learner.settings)),
        operator=Part(name=operator.name, settings=operator.settings()),
        noise=noise,
        scaling=scaling,
        channels=examples.channels,
        patch=patch,
        calibrated_levels=len(calibration.log_sigma),
        seed=seed,
        seconds=budget.elapsed(),
        training=record,
    )
    return Model(learner, calibration, card)
