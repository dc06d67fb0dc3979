"""The blurs within an operator, which may be a composition."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dawnsi.operators.base import Operator
from dawnsi.operators.blur.convolution import Blur
from dawnsi.operators.composition import Composition


def at_pixel_size(operator: Operator, size: Sequence[float], of_signal: bool = False) -> Operator:
    """Resample each PSF that states its pixel size to the pixels that it acts on.

    Args:
        operator: Any operator.
        size: The picture's pixel size in µm along each spatial axis, with NaN where it is unknown.
        of_signal: Whether that picture is the signal, and not the measurement.

    Returns:
        The operator with those PSFs resampled, or `operator` itself if it has none.
    """
    parts = _parts(operator)
    if not any(isinstance(part, Blur) and part.pixel_size for part in parts):
        return operator
    strides: Any = [part.sampling_stride(len(size)) or np.full(len(size), np.nan) for part in parts]
    matched = list(parts)
    for index, part in enumerate(parts):
        if not isinstance(part, Blur):
            continue
        if of_signal:
            scale = np.prod(strides[:index], axis=0)
        else:
            scale = 1 / np.prod(strides[index:], axis=0)
        matched[index] = part.at_pixel_size(np.multiply(size, scale).tolist())
    if len(matched) > 1:
        return Composition(matched)
    return matched[0]


def psf_summary(operator: Operator) -> dict[str, Any]:
    """The entry "psf" of a solve's summary, for the first blur that was given a PSF, if any."""
    for part in _parts(operator):
        if isinstance(part, Blur) and part.psf is not None:
            return part.summary()
    return {}


def _parts(operator: Operator) -> list[Operator]:
    if isinstance(operator, Composition):
        return operator.parts
    return [operator]
