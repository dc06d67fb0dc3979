"""From the user's examples, operator and noise to the simulators that training draws from."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.inputs import as_batches, as_signals, as_vectors, signal_ndim
from dawnsi.methods import Dawn, DawnDirect, DawnFamily, Learned
from dawnsi.methods.ridge import RidgeEstimator
from dawnsi.noise import Noise
from dawnsi.normalisation import Normalisation
from dawnsi.operators import Identity, Operator, Placeholder, Space
from dawnsi.operators.wrappers import Normalised
from dawnsi.training import Examples, Flawed, Pairs, Simulator

_FAMILY_PATCH = 80  # larger than for one operator, as a wide PSF leaves little of a small one
_FEWEST = 24  # measured values, from which the noise can be told from the signal
UNIT_RANGE = Normalisation(0, 1, 0.25)


@dataclass(frozen=True)
class TrainingSetup:
    kind: type[Learned]
    operator: Operator
    training: Simulator
    held_out: Simulator

    def sets(self) -> list[Examples]:
        paired = [self.training.measurements] if isinstance(self.training, Pairs) else []
        return [self.training.examples, *paired]

    def measured(self) -> dict[str, Any]:
        """What a model that never calls the operator must remember of its measurements."""
        if not self.kind.likelihood_free:
            return {}
        size = min(max(2**21 // math.prod(self.training.patch), 8), 4096)
        values = self.training.draw(size).problem.measurement * self.training.normalisation.std
        return {"measured": values.shape[1:], "measured_range": tuple(map(float, values.aminmax()))}


def examples_of(
    data: Any, axes: str | None, operator: Operator, allow_missing: bool = False
) -> Examples:
    signals = as_signals(data, allow_missing)
    ndim = signal_ndim(operator, signals, many=True)
    return Examples(
        [x for batch in as_batches(as_vectors(signals, ndim), axes, ndim) for x in batch]
    )


def set_up(
    kind: type[Learned],
    examples: Examples,
    operator: Operator,
    noise: Noise,
    device: torch.device,
    seed: int,
    measurements: Examples | None = None,
    normalisation: Normalisation | None = None,
    patch: Shape | None = None,
    general: bool = False,
) -> TrainingSetup:
    """For pairs, and for a prior that has none, the `operator` is a `Placeholder`."""
    if operator.parameter_prior():
        raise InputError("An operator with unknown parameters is for solve, with map or langevin.")
    patch_rule = _patch_rule(kind, examples, operator, measurements)
    side = _FAMILY_PATCH if operator.is_family and examples.signals[0].ndim == 3 else None
    patch = patch or examples.patch_shape(patch_rule, side)
    operator = operator.with_domain(patch, examples.channels)
    if kind is Dawn:
        kind = _dawn_form(operator, Space(examples.channels, patch), general)
    if operator.is_family and kind is not DawnFamily:
        raise InputError(
            f"The method {kind.name} does not train on a family of operators. Use dawn."
        )
    if measurements and not kind.likelihood_free:
        raise InputError(f"The method {kind.name} does not train on pairs. Use dawn.")

    units = UNIT_RANGE if general else normalisation or Normalisation.of(examples.signals)
    simulated = operator
    if kind.likelihood_free or (kind.nonlinear and not operator.linear):
        simulated = Normalised(operator, units.low, units.std)
    if not kind.needs_operator and not operator.linear:
        simulated = Identity()
    if noise.gain:
        if not simulated.linear:
            raise InputError("Photon noise takes a linear operator. Put it in your simulator.")
        noise = noise.ready_for(units.high * float(simulated.flat_response(patch, device).max()))

    def split(data: Examples) -> tuple[Examples, Examples]:
        whole = not patch_rule.sampling_stride(len(patch))
        return data.split(patch, np.random.default_rng(seed), whole)

    simulators: list[Simulator] = []
    for index, part in enumerate(split(examples)):
        arguments = (part, patch, simulated, noise, units, device, 2 * seed + index)
        if measurements:
            simulators.append(Pairs(split(measurements)[index], *arguments))
        else:
            simulators.append(Flawed(*arguments) if general else Simulator(*arguments))
    return TrainingSetup(kind, operator, *simulators)


def _patch_rule(
    kind: type[Learned], examples: Examples, operator: Operator, measurements: Examples | None
) -> Operator:
    """The operator that decides whether the examples can be cut into patches."""
    aligned = measurements is not None and _aligned(examples, measurements)
    if kind.whole_signals:
        return Placeholder()
    return Identity() if aligned else operator


def _dawn_form(operator: Operator, signal: Space, general: bool) -> type[Learned]:
    """The form of the default method that suits the operator."""
    stride = operator.sampling_stride(len(signal.shape)) or ()
    tiny = math.prod(signal.shape) < _FEWEST * math.prod(stride)
    if operator.is_family or general:
        if tiny:
            raise InputError(f"For a family of operators, a signal needs {_FEWEST} values or more.")
        return DawnFamily
    if tiny or not operator.linear:
        return DawnDirect
    if operator.gridded:
        return Dawn
    measured = Space.of(operator(torch.zeros(1, signal.channels, *signal.shape)))
    return DawnDirect if RidgeEstimator.can_relate(signal, measured) else Dawn


def _aligned(examples: Examples, measurements: Examples) -> bool:
    """Whether each measurement lies on its signal's pixels, and both are too large to take
    whole."""
    if len(examples) != len(measurements):
        raise InputError(
            f"There are {len(examples):,} signals and {len(measurements):,} measurements. Give one "
            "of each, in the same order, and check their axes (--axes)."
        )
    pairs = zip(examples.signals, measurements.signals, strict=True)
    if (
        not (same := all(x.shape[1:] == y.shape[1:] for x, y in pairs))
        and len(measurements.shapes) > 1
    ):
        raise InputError("Measurements need one size, or each the size of its signal.")
    return same and (len(examples.shapes) > 1 or examples.signals[0][0].size > 2**12)
