"""`dawnsi.simulate`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dawnsi import memory
from dawnsi.boundary import public
from dawnsi.errors import InputError
from dawnsi.hardware import CPU, check_seed, chunks
from dawnsi.inputs import as_vectors, laid_out, signal_ndim
from dawnsi.io import Signal
from dawnsi.layout import as_array, like
from dawnsi.noise import Noise
from dawnsi.normalisation import Normalisation
from dawnsi.operators import Operator
from dawnsi.operators.wrappers import Normalised
from dawnsi.progress import Progress, no_progress
from dawnsi.specs import as_operator


@public
def simulate(
    signals: Any,
    operator: Any,
    noise: Any = "5%",
    *,
    axes: str | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Any:
    """Measure clean signals: b = h(x) + noise.

    Args:
        signals: One signal, or many along a leading axis, as an array or a tensor.
        operator: An `Operator`, a spec such as "blur:sigma=2", a matrix or a function.
        noise: A share of each clean measurement's range ("5%"), a standard deviation (0.02), or
            photon noise ("poisson:gain=2,read=1").
        axes: The meaning of the array's axes, such as "SYX", where its shape leaves it open.
        seed: The same seed gives the same noise.
        progress: Is told the current stage, and the share of it that is done.

    Returns:
        The measurements, in the signals' units, with channels last. NaN marks a missing value.

    Examples:
        >>> import dawnsi, numpy as np
        >>> dawnsi.simulate(np.eye(32), "radon:angles=10", noise="1%").shape
        (10, 46)
    """
    operator = as_operator(operator)
    signal = Signal("The data", as_array(signals, "The data"))
    ndim = signal_ndim(operator, [signal], many=signal.array.shape[-1:] < (4,))
    if not operator.gridded:
        (signal,) = as_vectors([signal], ndim)
    array, layout, _ = laid_out(signal, axes, ndim)
    batch = layout.to_batch(array)
    level = Noise.parse_level(noise)
    noisy = measure(batch, operator, level, check_seed(seed), range(len(batch)), progress)
    layout = layout.for_size(noisy.ndim - 2, noisy.shape[1], batch.shape[1])
    return like(layout.from_batch(noisy), signals)


def measure(
    batch: np.ndarray,
    operator: Operator,
    noise: Noise,
    seed: int,
    indices: Sequence[int],
    progress: Progress = no_progress,
) -> np.ndarray:
    """The measurements of (N, C, *spatial). An item's noise depends on the seed and its index."""
    shape = batch.shape[2:]
    units = Normalisation.of([batch])
    if operator.external:
        operator = operator.with_domain(shape, batch.shape[1])
    if not operator.linear:
        operator = Normalised(operator, units.low, units.std)
    if not noise.is_complete:
        noise = replace(noise, gain=(1, 1))
    dtype = np.result_type(batch.dtype, np.float32)
    flat = operator.flat_response(shape, CPU)
    level = noise.in_units_of(units.std)
    result = None
    for part in chunks(len(batch), math.prod(shape), CPU):
        with torch.no_grad():
            values = operator(units.normalise(batch[part], CPU)).contiguous()
        if noise.relative and noise.low and values[0].numel() < 16:
            raise InputError(
                "So few values have no range. State the noise as a standard deviation."
            )
        sigma = level.sigma(units.measured_range(values, flat))
        zero = units.zero(flat).expand_as(values)[0]
        for item, index, std in zip(values, indices[part], sigma, strict=True):
            rng = np.random.default_rng([seed, index])
            _add_noise(item, level, std, zero, rng)
            missing = operator.draw_missing(rng, tuple(item.shape[1:]))
            if missing is not None:
                item[:, torch.from_numpy(missing)] = torch.nan
        if result is None:
            result = memory.allocate((len(batch), *values.shape[1:]), dtype)
        result[part] = units.denormalise(values, dtype, flat)
        progress("Measuring", part.stop / len(batch))
    assert result is not None
    return result


def _add_noise(
    item: Tensor, noise: Noise, std: Tensor, zero: Tensor, rng: np.random.Generator
) -> None:
    """In place. `item + zero` is the brightness that photon noise depends on."""
    white = torch.from_numpy(rng.standard_normal(item.shape, np.float32))
    if noise.gain:
        photons = ((item + zero - noise.offset) / noise.gain[0]).clamp(min=0).double()
        item += noise.gain[0] * (torch.from_numpy(rng.poisson(photons)) - photons)
    item += std * white
