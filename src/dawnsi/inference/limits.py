"""What can be read from an operator's measurements: their range, and their noise."""

import numpy as np
import torch
from torch import Tensor

from dawnsi.fourier import Shape
from dawnsi.noise import Bands
from dawnsi.operators import Operator, Space, probes
from dawnsi.problem import Problem

_ROUNDING = 1e-3  # of the range
_MAX_WEAK_SHARE = 0.5  # the signal's power in the weakest bands, over its mean in all
_PROBED_VALUES = 2**12  # of a local operator, which acts alike at any size


def range_of_measurements(problem: Problem, flat: Tensor) -> tuple[float, float]:
    """The least and the most that signals in the normalisation's range can measure.

    Those are the measurements of its two ends, unless the operator has negative entries.
    """
    operator = problem.operator
    low, high = problem.normalisation.low, problem.normalisation.high
    ends = np.outer([low, high], [float(x) for x in flat.aminmax()])
    least, most = float(ends.min()), float(ends.max())
    if not _may_be_signed(operator, len(problem.shape)):
        return least, most
    start = probes.white_noise(1, Space(problem.channels, problem.shape)).to(flat.device)
    top = probes.extreme_measurement(operator, operator.adjoint, start, low, high)
    bottom = -probes.extreme_measurement(operator, operator.adjoint, start, -high, -low)
    if max(top - most, least - bottom) <= _ROUNDING * (most - least):
        return least, most
    return min(least, bottom), max(most, top)


def shows_noise(operator: Operator, shape: Shape, device: torch.device) -> bool:
    """Whether the noise can be estimated from measurements of signals of this `shape`.

    That takes frequencies at which the signal is weak. An outside operator is probed for them.
    """
    if not (operator.gridded and operator.external):
        return operator.gridded
    if operator.local:
        side = round(_PROBED_VALUES ** (1 / len(shape)))
        shape = tuple(min(n, side) for n in shape)
    return Bands.of(operator, shape, device).weak_share < _MAX_WEAK_SHARE


def _may_be_signed(operator: Operator, ndim: int) -> bool:
    if operator.external:
        return True
    psf = operator.point_spread(ndim)
    return psf is not None and bool(psf.min() < -_ROUNDING * psf.max())
