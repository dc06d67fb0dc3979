"""From the user's examples, operator and noise to the simulators that training draws from."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dawnsi.api.inputs import as_batches, as_signals, as_vectors, signal_axes
from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.methods import Dawn, DawnDirect, DawnFamily, Learned
from dawnsi.noise import Noise
from dawnsi.operators import Absent, Family, Function, Identity, Operator, Parametric
from dawnsi.operators.stand_ins import InUnits
from dawnsi.training import Examples, Flawed, Pairs, Scaling, Simulator

_FAMILY_PATCH = 80  # larger than for one operator, as a wide PSF leaves little of a small one
_FEWEST = 24  # measured values, from which the noise can be told from the signal
UNIT_RANGE = Scaling(0, 1, 0.25)


@dataclass(frozen=True)
class Problem:
    kind: type[Learned]
    operator: Operator
    """As the model file has it."""
    training: Simulator
    held_out: Simulator

    def sets(self) -> list[Examples]:
        paired = [self.training.measurements] if isinstance(self.training, Pairs) else []
        return [self.training.examples, *paired]

    def measured(self) -> dict[str, Any]:
        """What a model that never calls the operator must remember of its measurements."""
        if not self.kind.blind:
            return {}
        size = min(max(2**21 // math.prod(self.training.patch), 8), 4096)
        values = self.training.draw(size).seen.values * self.training.scaling.std
        return {"measured": values.shape[1:], "measured_range": tuple(map(float, values.aminmax()))}


def examples_of(data: Any, axes: str | None, operator: Operator, holes: bool = False) -> Examples:
    signals = as_signals(data, holes)
    ndim = signal_axes(operator, signals, many=True)
    return Examples(
        [x for batch in as_batches(as_vectors(signals, ndim), axes, ndim) for x in batch]
    )


def pose(
    kind: type[Learned],
    examples: Examples,
    operator: Operator,
    noise: Noise,
    device: torch.device,
    seed: int,
    measurements: Examples | None = None,
    scaling: Scaling | None = None,
    patch: Shape | None = None,
    general: bool = False,
) -> Problem:
    """`operator` is `Absent` for pairs, and for a prior that has none."""
    if isinstance(operator, Parametric):
        raise InputError("An operator with unknown parameters is for solve, with map or langevin.")
    family = isinstance(operator, Family)
    aligned = measurements and _aligned(examples, measurements)
    cut = Absent() if kind.whole else Identity() if aligned else operator
    patch = patch or examples.patch_shape(
        cut, _FAMILY_PATCH if family and examples.signals[0].ndim == 3 else None
    )
    operator = (
        operator.sized(patch, examples.channels)
        if isinstance(operator, Function)
        else operator.sized(patch)
    )
    tiny = math.prod(patch) < _FEWEST * math.prod(operator.stride(len(patch)) or ())
    if kind is Dawn and (family or general):
        if tiny:
            raise InputError(f"For a family of operators, a signal needs {_FEWEST} values or more.")
        kind = DawnFamily
    elif kind is Dawn and (tiny or not (operator.linear and operator.regular)):
        kind = DawnDirect
    if (family and kind is not DawnFamily) or (measurements and not kind.blind):
        takes = "a family of operators" if family else "pairs"
        raise InputError(f"The method {kind.name} does not train on {takes}. Use dawn.")

    scaling = UNIT_RANGE if general else scaling or Scaling.of(examples.signals)
    inner = InUnits(operator, scaling.low, scaling.std) if kind.blind else operator
    if not kind.needs_operator and not operator.linear:
        inner = Identity()
    if noise.gain:
        if not inner.linear:
            raise InputError("Photon noise takes a linear operator. Put it in your simulator.")
        noise = noise.ready_for(scaling.high * float(inner.flat_response(patch, device).max()))

    def parts(whole: Examples) -> tuple[Examples, Examples]:
        return whole.split(patch, np.random.default_rng(seed), whole=not cut.stride(len(patch)))

    source = Pairs if measurements else Flawed if general else Simulator
    training, held_out = simulators = [
        source(part, patch, inner, noise, scaling, device, 2 * seed + index)
        for index, part in enumerate(parts(examples))
    ]
    for simulator, part in zip(
        simulators, parts(measurements) if measurements else (), strict=False
    ):
        simulator.measurements = part  # type: ignore[attr-defined]
    return Problem(kind, operator, training, held_out)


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
