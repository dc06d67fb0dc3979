"""Training that starts from another model."""

import dataclasses
from typing import Any

import numpy as np
import torch

from dawnsi.api.problems import Problem, examples_of, pose
from dawnsi.errors import InputError
from dawnsi.methods import Learned
from dawnsi.methods.settings import changed
from dawnsi.model import Model
from dawnsi.noise import Noise, NoiseLike
from dawnsi.operators import Absent, Family, Operator, Radon, RadonFamily
from dawnsi.training import Examples, Scaling

_GENTLER = {"schedule.adam_rate": 4e-4, "schedule.muon_rate": 3e-3, "schedule.checked": 6}


def taken_over(
    base: Model,
    signals: Any,
    operator: Operator,
    noise: "NoiseLike | None",
    axes: str | None,
    seed: int,
    device: torch.device,
    changes: dict[str, Any],
) -> tuple[Problem, Learned]:
    """The problem for fine-tuning `base`, and a copy of its method for it."""
    card = base.card
    own = base.method.operator
    operator = own if isinstance(operator, Absent) else operator
    if not base.method.calibrated or base.method.blind:
        raise InputError(f"A {base.method.name} model cannot be fine-tuned. Train a new one.")
    if _kind(operator) != _kind(own) or (
        isinstance(operator, Family) and not isinstance(own, Family)
    ):
        raise InputError(f"A model for {own.spec()} cannot be taken over to {operator.spec()}.")
    if card.any_units and noise is not None:
        raise InputError("A general model stays ready for any noise. Leave out --noise.")
    level = card.noise if noise is None else Noise.parse(noise)
    if signals is not None:
        examples = examples_of(signals, axes, operator)
    elif card.any_units:
        examples = _procedural(operator, card.patch[0], seed)
    else:
        raise InputError("Only a general model can be fine-tuned without examples.")
    if examples.channels not in (card.channels, 1 if card.any_units else 0):
        raise InputError(f"The model takes {card.channels} channel(s), not {examples.channels}.")
    scaling = Scaling.of(examples.signals)
    if card.any_units:  # the examples' range stands for [0, 1]
        span = (scaling.high - scaling.low) or 1
        examples = Examples(
            [(x - np.float32(scaling.low)) / np.float32(span) for x in examples.signals]
        )
        if isinstance(operator, Radon):
            operator, examples = _small_scans(operator, examples, card.patch[0], seed)
    patch = examples.patch_shape(operator, card.patch[0])
    kind = type(base.method)
    problem = pose(
        kind, examples, operator, level, device, seed, None, card.scaling, patch, card.any_units
    )
    settings = changed(dataclasses.replace(base.method.settings, patch=patch), _GENTLER | changes)
    learner = kind(problem.operator, settings).to(device)
    learner.adopt(base.method)  # type: ignore[operator]
    return problem, learner


def _procedural(operator: Operator, side: int, seed: int) -> Examples:
    from dawnsi.training import procedural

    rng = np.random.default_rng(seed)
    if operator.local:
        pictures = procedural.pictures(100, 2 * side, rng)
        return Examples([np.moveaxis(procedural.with_grain(x, rng), -1, 0) for x in pictures])
    return Examples([x[None] for x in procedural.phantoms(300, side, rng)])


def _kind(operator: Operator) -> tuple[bool, ...]:
    return isinstance(operator, Radon | RadonFamily), operator.local, operator.has_holes


def _small_scans(
    operator: Radon, examples: Examples, side: int, seed: int
) -> tuple[Operator, Examples]:
    """Whole slices would be too slow to train on. Discs cut from them stand in, with views in
    proportion to their size, and so the model goes on serving any size."""
    views = len(operator.angles)
    arc = round(operator.covered_arc())
    (rows, columns) = min(examples.shapes)
    width = max(operator.size or (rows, columns))
    family = RadonFamily((min(max(round(views * side / width), 8), views), views), arc)
    if len(examples.shapes) == 1 and max(rows, columns) <= 1.5 * side:
        return family, examples
    rng = np.random.default_rng(seed)
    patch = (min(side, *map(min, examples.shapes)),) * 2
    disc = np.hypot(*(np.indices(patch) - (patch[0] - 1) / 2)) < 0.48 * patch[0]
    chosen = np.arange(max(len(examples), 600)) % len(examples)
    return family, Examples([examples.scene(int(i), patch, (0, 0), rng) * disc for i in chosen])
