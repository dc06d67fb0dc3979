"""Settle what an operator leaves to the measurement: its size, its axis or its width."""

import math

import numpy as np
import torch

from dawnsi import grids
from dawnsi.model import tiles, units
from dawnsi.operators import BlurFamily, Function, Operator, Radon
from dawnsi.operators.blur import Blur
from dawnsi.scanning import checks
from dawnsi.scanning.rotation_axis import rotation_axis
from dawnsi.solvers.blind import blur_width

_UNLIKE = 1.6
_SLICES = 8  # of a stack, those that have a say


def settled(
    operator: Operator, batch: np.ndarray, shape: tuple[int, ...] | None = None
) -> Operator:
    """For the measurements `batch`, (N, C, *spatial), of signals whose (C, *spatial) may be
    known."""
    if isinstance(operator, Function) and operator.measured is None:
        channels, *size = shape or (batch.shape[1], *(operator.size or batch.shape[2:]))
        return operator.sized(tuple(size), channels)
    if isinstance(operator, BlurFamily) and not operator.psf:
        large = tiles.probed(batch.shape[2:])
        sample = _sample(tiles.windows(batch[0]) if large else batch)
        return Blur(blur_width(sample, *operator.range), boundary=operator.boundary)
    if isinstance(operator, Radon):
        operator = _settled_scan(operator, batch)
    return operator.sized(shape[1:]) if shape and not operator.local else operator


def _sample(batch: np.ndarray) -> torch.Tensor:
    some = batch[np.unique(np.linspace(0, len(batch) - 1, _SLICES + 2)[1:-1].round().astype(int))]
    values = units.rough_scaling(some).inward(some, torch.device("cpu"))
    return grids.fill(values, values.isfinite())


def _settled_scan(operator: Radon, batch: np.ndarray) -> Radon:
    side = operator.signal_shape(batch.shape[2:])[0]
    detectors = batch.shape[-1]
    checks.check_layout(sample := _sample(batch))
    if operator.center == "auto":
        operator = operator.changed(center=rotation_axis(operator, sample))
    if operator.size or operator.detectors:
        return operator
    if math.ceil(math.sqrt(2) * side) != detectors:
        operator = operator.changed(size=side, detectors=detectors)
    wide = checks.overflows(operator, sample)
    return operator.changed(size=detectors, detectors=detectors) if wide else operator


def channels_differ(batch: np.ndarray) -> bool:
    """Whether the channels are too unlike in their noise to be the colours of one camera."""
    sample = _sample(tiles.windows(batch[0]) if tiles.probed(batch.shape[2:]) else batch)
    levels = torch.stack([grids.roughness(channel) for channel in sample.unbind(1)])
    return bool(levels.max() > _UNLIKE * levels.min())
