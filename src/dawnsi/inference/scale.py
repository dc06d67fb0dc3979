"""A normalisation from the measurement itself, for methods that take any units."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from dawnsi import grids
from dawnsi.fourier import Shape
from dawnsi.hardware import CPU
from dawnsi.noise import mask_hot_pixels
from dawnsi.normalisation import Normalisation
from dawnsi.operators import Operator

_SAMPLE = 2**20  # pixels


def rough_normalisation(raw: np.ndarray, flat: Tensor | None = None) -> Normalisation:
    """Enough to bring (N, C, *spatial) within the precision of float32.

    Given the operator's `flat` response, a level that dwarfs the rest is taken off.
    """
    sample = subsample(raw) if flat is None or not flat.ndim else raw
    peak = float(np.nanmax(np.abs(sample, dtype=float)))
    level = 0.0
    if flat is not None:
        ones = np.broadcast_to(flat.cpu().double().numpy(), sample.shape) * np.isfinite(sample)
        fitted = float(np.nansum(sample * ones) / (np.square(ones).sum() or 1))
        left = float(np.nanmax(abs(sample - fitted * ones)))
        if not flat.ndim or left < peak / 8:
            level = fitted
            peak = left or peak
    return Normalisation(level, level + peak, peak / 4 or 1)


def non_negative(raw: np.ndarray, operator: Operator) -> Normalisation:
    """For a method whose signals are never negative, so that the user's 0 stays at 0.

    An offset that dwarfs the picture would swamp it, so most of that is taken off.
    """
    sample = subsample(raw)
    low = float(np.nanmin(sample))
    span = float(np.nanmax(sample)) - low
    if operator.local and 0 < 4 * span < low:
        return Normalisation(low - span, low + span, span / 2)
    return rough_normalisation(raw)


def unit_range(
    raw: np.ndarray, operator: Operator, shape: Shape, max_sigma: float, padding: float
) -> Normalisation:
    """The range that stands for [0, 1] to a general model, for one measurement.

    It is wide enough for the noise to stay under `max_sigma` of it. Values that equal
    `padding` have no say.
    """
    flat = operator.flat_response(shape, CPU)
    rough = rough_normalisation(raw, flat)
    sample = subsample(raw) if operator.local else raw
    values = rough.normalise(np.where(sample == padding, np.nan, sample), CPU, flat)
    values = mask_hot_pixels(operator, values, _step(raw))
    sigma = grids.roughness(values).nan_to_num()[None]
    values = grids.fill(values, values.isfinite())
    low, high = operator.signal_limits(values, sigma, zero=-rough.low / rough.std)
    span = max(high - low, 1.1 * float(sigma) / max_sigma, 1e-6) * rough.std
    low = rough.low + low * rough.std
    return Normalisation(low, low + span, span / 4)


def subsample(raw: np.ndarray, pixels: int = _SAMPLE) -> np.ndarray:
    """At most about so many `pixels` of each item of (N, C, *spatial), on an even grid."""
    box: Any = [slice(None, None, _step(raw, pixels))] * (raw.ndim - 2)
    return raw[(..., *box)]


def _step(raw: np.ndarray, pixels: int = _SAMPLE) -> int:
    return math.ceil((raw[0, 0].size / pixels) ** (1 / (raw.ndim - 2)))
