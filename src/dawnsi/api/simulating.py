"""`dawnsi.simulate`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dawnsi.api.inputs import as_operator
from dawnsi.hardware import check_seed, chunks
from dawnsi.layout import Layout, as_array, like
from dawnsi.linalg import per_item
from dawnsi.noise import Noise, NoiseLike
from dawnsi.operators import Operator
from dawnsi.training import Progress, Scaling, no_progress


def simulate(
    signals: Any,
    operator: Operator | str,
    noise: NoiseLike = "5%",
    *,
    axes: str | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Any:
    """Measure clean signals: b = A x + noise, in their units and layout.

    The noise is a share of each clean measurement's range ("5%"), or a standard deviation (0.02).
    """
    operator, array = as_operator(operator), as_array(signals, "The data")
    layout = Layout.of(array.shape, axes, operator.ndim)
    batch, level = layout.to_batch(array), Noise.parse_level(noise)
    noisy = measure(batch, operator, level, check_seed(seed), range(len(batch)), progress)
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
    cpu, shape, scaling = torch.device("cpu"), batch.shape[2:], Scaling.of([batch])
    dtype, flat = np.result_type(batch.dtype, np.float32), operator.flat_response(shape, cpu)
    measurements = []
    for part in chunks(len(batch), math.prod(shape), cpu):
        clean = operator(scaling.inward(batch[part], cpu))
        sigma = noise.in_units_of(scaling.std).sigma(scaling.measured_range(clean, flat))
        streams = (np.random.default_rng([seed, index]) for index in indices[part])
        white = np.stack([rng.standard_normal(clean.shape[1:], np.float32) for rng in streams])
        noisy = clean + per_item(sigma, clean) * torch.from_numpy(white)
        measurements.append(scaling.outward(noisy, dtype, flat))
        progress("Measuring", part.stop / len(batch))
    return np.concatenate(measurements)
