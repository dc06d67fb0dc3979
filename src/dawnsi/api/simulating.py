"""`dawnsi.simulate`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dawnsi import memory
from dawnsi.api.inputs import as_signals, as_vectors, laid_out, signal_axes
from dawnsi.errors import InputError
from dawnsi.hardware import check_seed, chunks
from dawnsi.layout import like
from dawnsi.noise import Noise, NoiseLike
from dawnsi.operators import Function, Operator
from dawnsi.operators.stand_ins import InUnits
from dawnsi.specs import OperatorLike, as_operator
from dawnsi.training import Progress, Scaling, no_progress


def simulate(
    signals: Any,
    operator: OperatorLike,
    noise: NoiseLike = "5%",
    *,
    axes: str | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Any:
    """Measure clean signals: b = h(x) + noise, in their units and layout. NaN is missing.

    The noise is a share of each clean measurement's range ("5%"), a standard deviation (0.02), or
    photon noise ("poisson:gain=2,read=1").
    """
    operator = as_operator(operator)
    (signal,) = as_signals(np.asarray(signals) if isinstance(signals, list | tuple) else signals)
    ndim = signal_axes(operator, [signal], many=signal.array.shape[-1:] < (4,))
    array, layout, _ = laid_out(
        as_vectors([signal], None if operator.regular else ndim)[0], axes, ndim
    )
    batch = layout.to_batch(array)
    level = Noise.parse_level(noise)
    noisy = measure(batch, operator, level, check_seed(seed), range(len(batch)), progress)
    return like(layout.for_signals(noisy.ndim - 2, noisy.shape[1]).from_batch(noisy), signals)


def measure(
    batch: np.ndarray,
    operator: Operator,
    noise: Noise,
    seed: int,
    indices: Sequence[int],
    progress: Progress = no_progress,
) -> np.ndarray:
    """The measurements of (N, C, *spatial). An item's noise depends on the seed and its index."""
    cpu = torch.device("cpu")
    shape = batch.shape[2:]
    scaling = Scaling.of([batch])
    if isinstance(operator, Function):
        operator = operator.sized(shape, batch.shape[1])
    operator = operator if operator.linear else InUnits(operator, scaling.low, scaling.std)
    dtype = np.result_type(batch.dtype, np.float32)
    flat = operator.flat_response(shape, cpu)
    level = (replace(noise, gain=(1, 1)) if noise.gain == (0, 0) else noise).in_units_of(
        scaling.std
    )
    result = None
    for part in chunks(len(batch), math.prod(shape), cpu):
        with torch.no_grad():
            clean = operator(scaling.inward(batch[part], cpu))
        if noise.relative and noise.low and clean[0].numel() < 16:
            raise InputError(
                "So few values have no range. State the noise as a standard deviation."
            )
        sigma = level.sigma(scaling.measured_range(clean, flat))
        for item, index, std in zip(clean, indices[part], sigma, strict=True):
            rng = np.random.default_rng([seed, index])
            white = torch.from_numpy(rng.standard_normal(item.shape, np.float32))
            if level.gain:
                photons = (
                    ((item + scaling.zero(flat).expand_as(clean)[0] - level.offset) / level.gain[0])
                    .clamp(min=0)
                    .double()
                )
                item += level.gain[0] * (torch.from_numpy(rng.poisson(photons)) - photons)
            item += std * white
            if (holes := operator.holes(rng, tuple(item.shape[1:]))) is not None:
                item[:, torch.from_numpy(holes)] = torch.nan
        result = (
            memory.allocate((len(batch), *clean.shape[1:]), dtype) if result is None else result
        )
        result[part] = scaling.outward(clean, dtype, flat)
        progress("Measuring", part.stop / len(batch))
    assert result is not None
    return result
