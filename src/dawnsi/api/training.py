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
from dawnsi import distributed
from dawnsi.api.fine_tuning import set_up_fine_tuning
from dawnsi.api.solving import Device, ModelLike, general_for, load
from dawnsi.api.training_setup import TrainingSetup, examples_of, set_up
from dawnsi.boundary import public
from dawnsi.calibration import Calibration
from dawnsi.errors import InputError
from dawnsi.hardware import check_seed, pick_device
from dawnsi.inference.contract import rehearse
from dawnsi.inference.held_out import calibration_steps, fit_calibration
from dawnsi.inference.solver import Solver, TrainingDomain
from dawnsi.methods import Learned, learned_class
from dawnsi.methods.settings import flattened
from dawnsi.model import Model, ModelMetadata
from dawnsi.model.metadata import Part
from dawnsi.noise import Noise
from dawnsi.operators import Identity, Operator, Placeholder, Space
from dawnsi.operators.storage import storable
from dawnsi.progress import Progress, no_progress
from dawnsi.registry import METHODS, NETWORKS
from dawnsi.specs import as_operator
from dawnsi.training import Budget, Checkpoint, Examples, fit

_DEFAULT_MINUTES = 5
_SETTING = "setting "


@public
def train(
    signals: Any,
    operator: Any = None,
    noise: Any = None,
    *,
    measurements: Any = None,
    forward: bool = False,
    start: ModelLike | None = None,
    general: bool = False,
    minutes: float | None = None,
    steps: int | None = None,
    method: str | type[Learned] = "dawn",
    network: str | Callable[..., Any] | None = None,
    recipe: str = "default",
    settings: Mapping[str, Any] | None = None,
    axes: str | None = None,
    seed: int = 0,
    device: Device = None,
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
        method: dawn, regression or unfolding; a prior: pca, flow, autoregressive or vae; one from
            the paper: dawn-paper, daw, si, diffusion or unrolled; or your own `Learned` subclass.
        network: Your own network, as its class or its registered name, for dawn or regression.
        recipe: With "paper", the method is built and optimised as published.
        settings: Changes to the method's settings, such as {"alpha": 0}.
        axes: The meaning of the axes, such as "SYX", where the shape leaves it open.
        seed: Seeds the weights, the order of the examples and the noise.
        device: "cpu", "cuda" or "mps". The default is CUDA if there is one, and else the CPU.
        checkpoint: A file that keeps the run's state. If it exists, the run goes on from there.
        resume: If false, the run starts afresh, and replaces such a file.
        stop: Asked after each step. Once it is true, the model is calibrated as it stands.
        progress: Is told the current stage, and the share of it that is done.

    Returns:
        The model, which `save` writes to a file.

    Examples:
        >>> import dawnsi, skimage.data
        >>> examples = [skimage.data.coins(), skimage.data.text()]
        >>> model = dawnsi.train(examples, "blur:sigma=2", noise="0-5%", steps=5)
        >>> model.info()["steps"]
        5
    """
    distributed.join()
    budget = Budget(_DEFAULT_MINUTES if minutes is None and steps is None else minutes, steps)
    kind = learned_class(method, recipe)
    METHODS.add(kind.name, kind)
    seed = check_seed(seed)
    target = pick_device(device)
    instrument = Placeholder() if operator is None else as_operator(operator)
    changes = dict(settings or {}) | _network_setting(network)
    earlier = Checkpoint.described(Path(checkpoint)) if checkpoint and resume else {}
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        if start is not None:
            base = _base_model(start, instrument, measurements, device)
            changes = _resumed(earlier, type(base.method)) | changes
            setup, learner = set_up_fine_tuning(
                base, signals, instrument, noise, axes, seed, target, changes
            )
            general = base.metadata.scale_invariant
        else:
            examples, paired = _examples(kind, signals, measurements, instrument, axes, forward)
            level = _noise_range(noise, paired is not None, general)
            if kind.name == "si" and operator is None:
                instrument = Identity()
            setup = set_up(kind, examples, instrument, level, target, seed, paired, general=general)
            changes = _resumed(earlier, setup.kind) | changes
            learner = setup.kind.untrained(setup.training, budget, recipe == "paper", changes)
        if learner.external:
            rehearse(learner, setup.held_out)
        training = setup.training
        domain = Space(training.examples.channels, training.patch)
        stored = storable(setup.operator, domain)
        measured = setup.measured()
        saved = None
        if checkpoint:
            about = _description(learner, setup, stored, budget, seed)
            saved = Checkpoint(Path(checkpoint), about, resume)
        reserve = calibration_steps if learner.calibrated else lambda steps: 0
        schedule = learner.settings.schedule
        record = fit(
            learner, schedule, training, setup.held_out, budget, reserve, progress, saved, stop
        )

    if signals is None:  # procedural pictures alone would make the error bars too narrow
        calibration = copy.deepcopy(base.calibration).to(target)
    else:
        # A general model's patches stand for parts of pictures that are scaled already.
        known = TrainingDomain(domain, False, training.normalisation, training.noise)
        uncalibrated = Solver(learner, setup.operator, Calibration(1).to(target), known)
        calibration = fit_calibration(uncalibrated, setup.held_out, record.steps, progress)
    learner.set_operator(stored)
    metadata = ModelMetadata(
        made_by=f"dawnsi {dawnsi.__version__}",
        method=Part(name=learner.name, settings=dataclasses.asdict(learner.settings)),
        operator=Part(name=stored.name, settings=stored.settings()),
        noise=training.noise,
        normalisation=training.normalisation,
        channels=learner.settings.channels,
        patch=training.patch,
        calibrated_levels=len(calibration.log_sigma),
        seed=seed,
        seconds=budget.elapsed() + record.earlier_seconds,
        training=record,
        scale_invariant=general,
        forward=forward,
        **measured,
    )
    return Model(learner, calibration, metadata).using(setup.operator)


def _network_setting(network: Any) -> dict[str, str]:
    """A network that is passed is registered under its own name, which the model file holds."""
    if network is None:
        return {}
    if isinstance(network, str):
        return {"architecture": network}
    if not hasattr(network, "__name__"):
        raise InputError("Pass the network's class, not an instance: dawnsi picks its channels.")
    names = [name for name, entry in NETWORKS.items() if entry is network]
    name = names[0] if names else network.__name__
    NETWORKS.add(name, network)
    return {"architecture": name}


def _base_model(start: ModelLike, operator: Operator, measurements: Any, device: Device) -> Model:
    if measurements is not None:
        raise InputError("Fine-tuning takes an operator, not pairs.")
    if isinstance(start, Model):
        return start
    if start != "general":
        return load(start, device)
    if not operator.is_known:
        raise InputError("Name the instrument to fine-tune for, with --operator.")
    return load(general_for(operator), device)


def _noise_range(noise: Any, paired: bool, general: bool) -> Noise:
    if noise is None:
        noise = 0 if paired else "0-20%"
    level = Noise.parse(noise)
    if general and (level.relative or level.gain or not level.high):
        raise InputError("A general model takes a range of stds for its noise, as 0.002-0.2.")
    return level


def _description(
    learner: Learned, setup: TrainingSetup, operator: Operator, budget: Budget, seed: int
) -> dict[str, Any]:
    """What a checkpoint keeps of its run, so that no other run takes it up."""
    training = setup.training
    settings = flattened(learner.settings)
    del settings["schedule.graphs"]  # it does not change the result
    about = {
        "method": learner.name,
        "operator": operator.settings(),
        "operator's label": operator.label,
        "noise": str(training.noise),
        "budget": [budget.minutes, budget.steps],
        "seed": seed,
        "data": [len(training.examples), training.normalisation.low, training.normalisation.high],
        "data's checksum": [x.checksum() for x in setup.sets()],
        **{_SETTING + name: value for name, value in settings.items()},
    }
    return json.loads(json.dumps(about))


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
        if not operator.is_known and kind.needs_operator:
            raise InputError(
                "Name the instrument with --operator, as in blur:sigma=3, or give --measurements."
            )
        return examples_of(signals, axes, Identity() if kind.name == "si" else operator), None
    if operator.is_known:
        raise InputError("Give --operator or --measurements, not both.")
    examples = examples_of(signals, axes, operator)
    try:
        paired = examples_of(measurements, axes, operator)
    except InputError:  # the stated axes are the signals', and measurements may have others
        paired = examples_of(measurements, None, operator)
    return (paired, examples) if forward else (examples, paired)
