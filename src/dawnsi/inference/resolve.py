"""Step 1: fix what the operator leaves to the measurements, and the sizes of the problem."""

import functools
import math
from typing import Any

import numpy as np
import torch

from dawnsi import grids
from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape
from dawnsi.hardware import CPU
from dawnsi.inference import tiling
from dawnsi.inference.limits import shows_noise
from dawnsi.inference.missing_items import has_values
from dawnsi.inference.plan import Options, Plan
from dawnsi.inference.scale import rough_normalisation
from dawnsi.inference.solver import Solver
from dawnsi.inference.stack import Stack
from dawnsi.operators import Space
from dawnsi.specs import for_pixels_of

MAX_WHOLE = 2**25
"""The most pixels in a signal that cannot be cut into tiles."""
_SAMPLED_ITEMS = 8
_UNLIKE_NOISE = 1.6  # the ratio of two channels' noise, beyond which they are no colours


def resolve(
    solver: Solver, measurements: Any, options: Options, signal: Space | None = None
) -> Plan:
    """The plan for `measurements`, an array or a stack of shape (N, C, *spatial).

    Calibration simulates them with the solver's own operator, and gives the size of their `signal`.
    That leaves nothing to find.
    """
    measured = Space.of(measurements)
    if signal is not None:
        return Plan(solver, options, measured, signal)
    _first_with_values(measurements)
    use_windows = solver.operator.local and tiling.is_large(measured.shape)
    sample = functools.cache(functools.partial(sample_values, measurements, use_windows))
    operator = solver.operator
    if isinstance(measurements, Stack):
        operator = for_pixels_of(operator, measurements.metadata, measurements.layout.axes)
    operator = operator.resolve(measured, solver.fixed_domain, sample)
    if cause := solver.method.objection(operator):
        raise InputError(cause)
    solver = Solver(solver.method.bound_to(operator), operator, solver.calibration, solver.training)
    signal = _signal_space(solver, measured)
    if options.estimates_noise:
        _check_noise_shows(solver, signal)
    return Plan(solver, options, measured, signal, _by_channel(solver, measured, sample))


def sample_values(measurements: Any, use_windows: bool = False) -> torch.Tensor:
    """A few items from all through the stack, or windows of its first, with gaps filled in."""
    if use_windows:
        measurements = tiling.windows(_first_with_values(measurements)[0])
    places = np.linspace(0, len(measurements) - 1, _SAMPLED_ITEMS + 2)[1:-1]
    chosen = np.unique(places.round().astype(int))
    items = [measurements[item : item + 1] for item in chosen]
    some = np.concatenate([*filter(has_values, items)] or [_first_with_values(measurements)])
    values = rough_normalisation(some).normalise(some, CPU)
    return grids.fill(values, values.isfinite())


def _first_with_values(measurements: Any) -> np.ndarray:
    """The first item that is not all NaN, as (1, C, *spatial). There must be one."""
    for index in range(len(measurements)):
        if has_values(item := measurements[index : index + 1]):
            return item
    raise InputError("The measurement is missing altogether: all its values are NaN.")


def _signal_space(solver: Solver, measured: Space) -> Space:
    training = solver.training
    if training is None or training.scale_invariant:
        channels = solver.operator.signal_channels(measured.channels)
        return Space(channels, _signal_shape(solver, measured))
    expected = training.measured or solver.operator.range or training.signal
    if measured.channels != expected.channels:
        raise InputError(
            f"The model takes {expected.channels} channel(s), but the measurement has "
            f"{measured.channels}. Train a model on signals of its kind or, if the axes were "
            "misread, name them with --axes."
        )
    if training.measured is None:
        shape = _signal_shape(solver, measured)
        _check_size(solver, shape, training.signal.shape)
        return Space(training.signal.channels, shape)
    _check_size(solver, measured.shape, training.measured.shape)
    if solver.method.any_size:
        return Space(training.signal.channels, measured.shape)
    return training.signal


def _signal_shape(solver: Solver, measured: Space) -> Shape:
    shape = solver.operator.signal_shape(measured.shape)
    if len(shape) > 1 and min(shape) < 4:
        raise InputError(
            f"{format_shape(shape)} is too small: each side needs 4 pixels. If an axis counts "
            "planes or colours, name it S or C in --axes."
        )
    can_cut = solver.operator.local and solver.method.receptive_field
    if math.prod(shape) > MAX_WHOLE and not can_cut:
        raise InputError(
            f"With {solver.method.name} and this operator, a signal is solved whole, and "
            f"{format_shape(shape)} is past the limit of {MAX_WHOLE:,} pixels. Crop it or bin it."
        )
    return shape


def _check_size(solver: Solver, found: Shape, trained: Shape) -> None:
    if not solver.method.any_size and found != trained:
        raise InputError(
            f"This {solver.method.name} model solves only the size that it trained on, "
            f"{format_shape(trained)}, not {format_shape(found)}."
        )


def _check_noise_shows(solver: Solver, signal: Space) -> None:
    operator = solver.operator
    if solver.method.likelihood_free or not operator.gridded:
        return
    if not shows_noise(operator, signal.shape, solver.device):
        raise InputError(
            f"The noise cannot be told from the signal: through {operator.spec()}, a signal of "
            f"{format_shape(signal.shape)} is strong at every frequency. State it: --noise."
        )


def _by_channel(solver: Solver, measured: Space, sample: Any) -> bool:
    """Stains are solved one by one, and the three colours of one camera together."""
    training = solver.training
    operator = solver.operator
    if measured.channels == 1 or not (operator.channelwise and operator.gridded):
        return False
    if training and not training.scale_invariant:
        return False
    if measured.channels != 3 or (training and training.signal.channels != 3):
        return True
    levels = torch.stack([grids.roughness(channel) for channel in sample().unbind(1)])
    return bool(levels.max() > _UNLIKE_NOISE * levels.min())
