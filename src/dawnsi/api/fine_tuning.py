"""Training that starts from another model."""

import dataclasses
from typing import Any

import numpy as np
import torch

from dawnsi.api.training_setup import TrainingSetup, examples_of, set_up
from dawnsi.errors import InputError
from dawnsi.methods import Learned
from dawnsi.methods.settings import changed
from dawnsi.model import Model
from dawnsi.noise import Noise, NoiseLike
from dawnsi.normalisation import Normalisation
from dawnsi.operators import Operator
from dawnsi.training import Examples

_SCHEDULE = {"schedule.adam_rate": 4e-4, "schedule.muon_rate": 3e-3, "schedule.checked": 6}


def set_up_fine_tuning(
    base: Model,
    signals: Any,
    operator: Operator,
    noise: "NoiseLike | None",
    axes: str | None,
    seed: int,
    device: torch.device,
    changes: dict[str, Any],
) -> tuple[TrainingSetup, Learned]:
    """Prepare to fine-tune a model, at lower learning rates than in training from scratch.

    Args:
        base: The model to start from. It is left unchanged.
        signals: The new examples. With None, a general model is tuned on procedural ones.
        operator: The operator to tune for. A placeholder for none keeps the model's own.
        noise: The range of noise levels. The default is the model's own.
        axes: The meaning of the signals' axes, where the shape leaves it open.
        seed: Seeds the examples and the simulator.
        device: Where to train.
        changes: The settings to change, by name.

    Returns:
        The set-up for training, and a new method with the weights of `base`.
    """
    metadata = base.metadata
    own = base.operator
    if not operator.is_known:
        operator = own
    if not base.method.calibrated or base.method.likelihood_free:
        raise InputError(f"A {base.method.name} model cannot be fine-tuned. Train a new one.")
    if _kind(operator) != _kind(own) or (operator.is_family and not own.is_family):
        raise InputError(f"A model for {own.spec()} cannot be taken over to {operator.spec()}.")
    if metadata.scale_invariant and noise is not None:
        raise InputError("A general model stays ready for any noise. Leave out --noise.")
    level = metadata.noise if noise is None else Noise.parse(noise)
    if signals is not None:
        examples = examples_of(signals, axes, operator)
    elif metadata.scale_invariant:
        examples = _procedural(operator, metadata.patch[0], seed)
    else:
        raise InputError("Only a general model can be fine-tuned without examples.")
    grey_for_general = metadata.scale_invariant and examples.channels == 1
    if examples.channels != metadata.channels and not grey_for_general:
        raise InputError(
            f"The model takes {metadata.channels} channel(s), not {examples.channels}."
        )
    normalisation = Normalisation.of(examples.signals)
    if metadata.scale_invariant:  # the examples' range stands for [0, 1]
        span = (normalisation.high - normalisation.low) or 1
        examples = Examples(
            [(x - np.float32(normalisation.low)) / np.float32(span) for x in examples.signals]
        )
        if family := operator.downscaled(metadata.patch[0], min(examples.shapes)):
            operator = family
            examples = _discs(examples, metadata.patch[0], seed)
    patch = examples.patch_shape(operator, metadata.patch[0])
    kind = type(base.method)
    setup = set_up(
        kind,
        examples,
        operator,
        level,
        device,
        seed,
        None,
        metadata.normalisation,
        patch,
        metadata.scale_invariant,
    )
    settings = changed(dataclasses.replace(base.method.settings, patch=patch), _SCHEDULE | changes)
    learner = kind(setup.operator, settings).to(device)
    learner.adopt(base.method)  # type: ignore[operator]
    return setup, learner


def _procedural(operator: Operator, side: int, seed: int) -> Examples:
    """Generated examples: pictures for a blur, and phantoms for CT."""
    from dawnsi.training import procedural

    rng = np.random.default_rng(seed)
    if operator.local:
        pictures = procedural.pictures(100, 2 * side, rng)
        return Examples([np.moveaxis(procedural.with_grain(x, rng), -1, 0) for x in pictures])
    return Examples([x[None] for x in procedural.phantoms(300, side, rng)])


def _kind(operator: Operator) -> tuple[Any, ...]:
    """Operators of one kind look alike to a model's networks."""
    modality = None if operator.local else operator.general_model()
    return modality, operator.local, operator.has_missing


def _discs(examples: Examples, side: int, seed: int) -> Examples:
    """Whole slices would be too slow to train on, so discs that are cut from them stand in."""
    if len(examples.shapes) == 1 and max(min(examples.shapes)) <= 1.5 * side:
        return examples
    rng = np.random.default_rng(seed)
    patch = (min(side, *map(min, examples.shapes)),) * 2
    disc = np.hypot(*(np.indices(patch) - (patch[0] - 1) / 2)) < 0.48 * patch[0]
    chosen = np.arange(max(len(examples), 600)) % len(examples)
    return Examples([examples.scene(int(i), patch, (0, 0), rng) * disc for i in chosen])
