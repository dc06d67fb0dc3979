"""A scaling from the measurement itself, for solvers that do not depend on the data's units."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dawnsi import grids
from dawnsi.fourier import Shape
from dawnsi.noise import Observation, without_spikes
from dawnsi.operators import Operator, Radon
from dawnsi.solvers import air_level
from dawnsi.training import Scaling

_SAMPLE = 2**20  # pixels
_CT_PEAK = 0.6  # of the range: where the densest parts of the training slices lie, once smoothed


def rough_scaling(raw: np.ndarray, flat: Tensor | None = None) -> Scaling:
    """Enough to bring (N, C, *spatial) within the precision of float32.

    Given the operator's `flat` response, a level that dwarfs the rest is taken off.
    """
    sample = _sample(raw) if flat is None or not flat.ndim else raw
    peak = float(np.nanmax(np.abs(sample, dtype=float)))
    level = 0.0
    if flat is not None:
        ones = np.broadcast_to(flat.cpu().double().numpy(), sample.shape) * np.isfinite(sample)
        fitted = float(np.nansum(sample * ones) / (np.square(ones).sum() or 1))
        left = float(np.nanmax(abs(sample - fitted * ones)))
        if not flat.ndim or left < peak / 8:
            level = fitted
            peak = left or peak
    return Scaling(level, level + peak, peak / 4 or 1)


def unit_range(raw: np.ndarray, operator: Operator, shape: Shape, loudest: float) -> Scaling:
    """The range that stands for [0, 1] to a general model, for one measurement.

    It is wide enough for the noise to stay under `loudest` of it.
    """
    ct = isinstance(operator, Radon)
    rough = rough_scaling(raw, flat := operator.flat_response(shape, cpu := torch.device("cpu")))
    values = rough.inward(raw if ct else _sample(raw), cpu, flat)
    values = without_spikes(operator, values, _step(raw))
    values = grids.fill(values, values.isfinite())
    sigma = grids.roughness(values)[None]
    if isinstance(operator, Radon):
        finest = min(0.1, len(operator.angles) / (2 * max(shape)))
        window = (-(torch.fft.rfftfreq(2 * values.shape[-1]) / finest).square()).exp()
        image = operator.filtered_back_projection(values, window)
        low, high = np.quantile(image.numpy(), [0.002, 0.998]).tolist()
        air = air_level(Observation(operator, values, sigma))
        low = float(air) if air is not None and air.isfinite() else low
        # Line integrals put air at exactly 0, which is surer than any estimate close to it.
        zero = -rough.low / rough.std
        low = zero if abs(low - zero) < 0.01 * (high - low) else low
        high = low + (high - low) / _CT_PEAK
    else:
        low, high = map(float, grids.smooth(values).aminmax())
    span = max(high - low, 1.1 * float(sigma) / loudest, 1e-6) * rough.std
    low = rough.low + low * rough.std
    return Scaling(low, low + span, span / 4)


def _step(raw: np.ndarray) -> int:
    return math.ceil((raw[0, 0].size / _SAMPLE) ** (1 / (raw.ndim - 2)))


def _sample(raw: np.ndarray) -> np.ndarray:
    box: Any = [slice(None, None, _step(raw))] * (raw.ndim - 2)
    return raw[(..., *box)]
