"""`dawnsi.train`."""

import copy
import dataclasses
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

import dawnsi
from dawnsi import ranks
from dawnsi.api.fine_tuning import taken_over
from dawnsi.api.problems import examples_of, pose
from dawnsi.api.solving import ModelLike, general_for, load
from dawnsi.errors import InputError
from dawnsi.hardware import check_seed, pick_device
from dawnsi.methods import Learned, method_named
from dawnsi.methods.settings import flattened
from dawnsi.model import Card, Model
from dawnsi.model.card import Part
from dawnsi.noise import Noise, NoiseLike
from dawnsi.operators import Absent, Identity, Operator
from dawnsi.specs import OperatorLike, as_operator
from dawnsi.training import Budget, Checkpoint, Examples, Progress, fit, no_progress
from dawnsi.uncertainty import calibrate, calibration_steps

_DEFAULT_MINUTES = 5
_SETTING = "setting "


def train(
    signals: Any,
    operator: OperatorLike | None = None,
    noise: "NoiseLike | None" = None,
    *,
    measurements: Any = None,
    forward: bool = False,
    start: ModelLike | None = None,
    general: bool = False,
    minutes: float | None = None,
    steps: int | None = None,
    method: str = "dawn",
    recipe: str = "default",
    settings: Mapping[str, Any] | None = None,
    axes: str | None = None,
    seed: int = 0,
    device: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = True,
    stop: Callable[[], bool] = lambda: False,
    progress: Progress = no_progress,
) -> Model:
    """Learn the posterior from clean example signals, and calibrate it.

    Args:
        signals: An array with examples along its first axis, or a list of arrays of any sizes.
        operator: An operator, a family of them, a spec or a function. A prior needs none.
        noise: The range to be ready for: shares of the clean measurement's range ("0-20%", the
            default), standard deviations in its units ("0.01-0.05"), or "poisson".
        measurements: One for each signal, in place of an operator. By default no noise is added.
        forward: Learn the measurements from the signals, and not the reverse.
        start: A model to fine-tune. From a general one, `signals` may be None.
        general: Make a model that takes any units, and the flaws of real measurements. The signals
            then lie in [0, 1].
        minutes: The whole call's time, calibration included. With no budget given, 5.
        steps: A budget in steps instead. With the same seed, such a run repeats exactly on a CPU.
        method: dawn, regression or unfolding; a prior: pca, flow, autoregressive or vae; or one
            from the paper: dawn-paper, daw, si, diffusion or unrolled.
        recipe: With "paper", the method is built and optimised as published.
        settings: Changes to the method's settings, such as {"alpha": 0}.
        axes: The meaning of the axes, such as "SYX", where the shape leaves it open.
        checkpoint: A file that keeps the run's state. If it exists, the run goes on from there.
        resume: If false, the run starts afresh, and replaces such a file.
        stop: Asked after each step. Once it is true, the model is calibrated as it stands.
    """
    ranks.join()
    budget = Budget(_DEFAULT_MINUTES if minutes is None and steps is None else minutes, steps)
    kind = method_named(method, recipe)
    seed = check_seed(seed)
    target = pick_device(device)
    instrument = Absent() if operator is None else as_operator(operator)
    changes = dict(settings or {})
    earlier = Checkpoint.described(Path(checkpoint)) if checkpoint and resume else {}
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        if start is not None:
            if measurements is not None:
                raise InputError("Fine-tuning takes an operator, not pairs.")
            if start == "general" and operator is None:
                raise InputError("Name the instrument to fine-tune for, with --operator.")
            base = (
                start
                if isinstance(start, Model)
                else load(general_for(instrument) if start == "general" else start, device)
            )
            changes = _resumed(earlier, type(base.method)) | changes
            problem, learner = taken_over(
                base, signals, instrument, noise, axes, seed, target, changes
            )
            general = base.card.any_units
        else:
            examples, paired = _examples(kind, signals, measurements, instrument, axes, forward)
            level = Noise.parse(("0-20%" if paired is None else 0) if noise is None else noise)
            if general and (level.relative or level.gain or not level.high):
                raise InputError(
                    "A general model takes a range of stds for its noise, as 0.002-0.2."
                )
            instrument = Identity() if method == "si" and operator is None else instrument
            problem = pose(kind, examples, instrument, level, target, seed, paired, general=general)
            changes = _resumed(earlier, problem.kind) | changes
            learner = problem.kind.untrained(problem.training, budget, recipe == "paper", changes)
        training = problem.training
        held_out = problem.held_out
        facts = {
            "method": Part(name=learner.name, settings=dataclasses.asdict(learner.settings)),
            "operator": Part(name=problem.operator.name, settings=problem.operator.settings()),
            "noise": training.noise,
            "scaling": training.scaling,
            "seed": seed,
            **problem.measured(),
        }
        about = {
            "method": learner.name,
            "operator": problem.operator.settings(),
            "noise": str(training.noise),
            "budget": [minutes, steps],
            "seed": seed,
            "data": [len(training.examples), training.scaling.low, training.scaling.high],
            "data's checksum": [x.checksum() for x in problem.sets()],
            **{_SETTING + name: value for name, value in flattened(learner.settings).items()},
        }
        del about[_SETTING + "schedule.graphs"]  # it does not change the result
        saved = checkpoint and Checkpoint(Path(checkpoint), json.loads(json.dumps(about)), resume)
        reserve = calibration_steps if learner.calibrated else lambda steps: 0
        schedule = learner.settings.schedule
        record = fit(
            learner, schedule, training, held_out, budget, reserve, progress, saved or None, stop
        )
    if signals is None:  # procedural pictures alone would make the error bars too narrow
        calibration = copy.deepcopy(base.calibration).to(target)
    else:
        calibration = calibrate(learner, held_out, record.steps, progress)
    learner.operator = problem.operator
    card = Card(
        made_by=f"dawnsi {dawnsi.__version__}",
        channels=learner.settings.channels,
        patch=training.patch,
        calibrated_levels=len(calibration.log_sigma),
        seconds=budget.elapsed() + record.earlier_seconds,
        training=record,
        any_units=general,
        forward=forward,
        **facts,
    )
    return Model(learner, calibration, card)


def _resumed(about: dict[str, Any], kind: type[Learned]) -> dict[str, Any]:
    """A run goes on with the settings that it began with, whatever this release would pick.

    One that is newer than the run has its field's default, as in a model file.
    """
    if about.get("method") != kind.name:
        return {}
    fields = dataclasses.fields(kind.Settings)
    plain = {x.name: x.default for x in fields if isinstance(x.default, int | float | str | tuple)}
    saved = {key.removeprefix(_SETTING): x for key, x in about.items() if key.startswith(_SETTING)}
    return plain | saved


def _examples(
    kind: type[Learned],
    signals: Any,
    measurements: Any,
    operator: Operator,
    axes: str | None,
    forward: bool,
) -> tuple[Examples, Examples | None]:
    if signals is None:
        raise InputError(
            "Give example signals; or start from a general model, with --from general."
        )
    if measurements is None:
        if forward:
            raise InputError("Learning the forward direction takes pairs. Give --measurements.")
        if isinstance(operator, Absent) and kind.needs_operator:
            raise InputError(
                "Name the instrument with --operator, as in blur:sigma=3, or give --measurements."
            )
        return examples_of(signals, axes, Identity() if kind.name == "si" else operator), None
    if not isinstance(operator, Absent):
        raise InputError("Give --operator or --measurements, not both.")
    examples = examples_of(signals, axes, operator)
    try:
        paired = examples_of(measurements, axes, operator)
    except InputError:  # the stated axes are the signals', and measurements may have others
        paired = examples_of(measurements, None, operator)
    return (paired, examples) if forward else (examples, paired)
