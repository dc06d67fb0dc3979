"""Settle what an operator leaves to the measurement: its size, its axis or its width."""

import numpy as np
import torch

from dawnsi import grids
from dawnsi.model import tiles, units
from dawnsi.operators import BlurFamily, Function, Operator, Radon
from dawnsi.operators.blur import Blur
from dawnsi.solvers.blind import blur_width
from dawnsi.solvers.rotation_axis import rotation_axis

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
        operator.signal_shape(batch.shape[2:])
        if operator.center == "auto":
            operator = operator.changed(center=rotation_axis(operator, _sample(batch)))
        if not (shape or operator.size or operator.detectors) and _overflows(
            operator, _sample(batch)
        ):
            operator = operator.changed(size=batch.shape[-1], detectors=batch.shape[-1])
    return operator.sized(shape[1:]) if shape and not operator.local else operator


def _sample(batch: np.ndarray) -> torch.Tensor:
    some = batch[np.unique(np.linspace(0, len(batch) - 1, _SLICES + 2)[1:-1].round().astype(int))]
    values = units.rough_scaling(some).inward(some, torch.device("cpu"))
    return grids.fill(values, values.isfinite())


def _overflows(operator: Radon, sinograms: torch.Tensor) -> bool:
    """Whether something casts a shadow where the square inside the detector's circle cannot."""
    shape = operator.signal_shape(tuple(sinograms.shape[2:]))
    sized = operator.changed(size=shape, detectors=sinograms.shape[-1])
    lengths = torch.nn.functional.max_pool2d(
        sized.flat_response(shape, sinograms.device), (1, 5), 1, (0, 2)
    )
    smooth = grids.smooth(sinograms.flatten(1, 2), 2).abs().view_as(sinograms)
    outside = (lengths < 0.5).expand_as(sinograms)
    noise = sinograms.diff(n=2).abs().median() / 1.65
    return bool(
        outside.any()
        and (smooth[outside] > 1.5 * noise + 0.02 * smooth.max()).float().mean() > 0.01
    )
