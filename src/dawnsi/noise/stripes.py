"""Offsets that each row or each column of a sensor adds, drawn independently with the std τ.

The step between two rows, taken as a median along them, measures d = r₂ − r₁ + e. The offsets r are
the posterior mean given those steps. Their slow part cannot be told from the scene, and stays
uncertain.
"""

from typing import NamedTuple

import numpy as np

_MIN_SIDE = 72
_MAX_SAMPLES = 384  # along a row
_QUICK_ROWS = 96
_QUICK_SAMPLES = 256
_PARTS = 4  # of a row, which must agree on its offset
_NOTICEABLE = 2.2  # the variance of the rows' means over what independent pixels give
_AGREEMENT = 1.5  # the variance of the steps over their error's, at the least
_MIN_SHARE = 0.12  # of the noise's std: smaller offsets do no harm
_MAX_SHARE = 4  # and larger ones are lines in the scene
_WHITE = 3  # the most by which their power may fall from middle to high frequencies
_OUTLIER = 3.5  # in stds of a step: a larger one is an edge in the scene
_MAD = 0.6745


class Stripes(NamedTuple):
    """Of one measurement's rows or columns."""

    offsets: np.ndarray
    """(C, rows)."""
    std: float
    residual_variance: float


def find_stripes(values: np.ndarray, ignored: tuple[float, ...]) -> Stripes | None:
    """Along the rows of (C, rows, columns). Values that equal one of `ignored` have no say."""
    if min(values.shape[1:]) < _MIN_SIDE:
        return None
    middle = max(values.shape[1] - _QUICK_ROWS, 0) // 2
    if not _may_have_stripes(
        _steps(values[:, middle : middle + _QUICK_ROWS], ignored, _QUICK_SAMPLES)
    ):
        return None
    steps = _steps(values, ignored, _MAX_SAMPLES)
    parts = np.stack([_medians(x) for x in np.array_split(steps, _PARTS, 2)])
    usable = np.isfinite(parts).sum(0)
    if (usable > 1).sum() < _MIN_SIDE / 2:
        return None
    step = _medians(steps)
    scatter = np.nansum(np.square(parts - step), 0) / np.maximum(usable * (usable - 1), 1)
    error = float(np.median(scatter[usable > 1])) * 1.3  # the median of a χ² lies below its mean
    variance = _offset_variance(step, error)
    noise_variance = (np.nanmedian(abs(steps - step[..., None])[:, ::4]) / _MAD) ** 2 / 2
    is_plausible = _MIN_SHARE**2 * noise_variance < variance < _MAX_SHARE**2 * noise_variance
    if 2 * variance < _AGREEMENT * error or not is_plausible:
        return None

    errors = np.maximum((error + scatter) / 2, 1e-4 * variance)
    is_edge = ~(abs(step) < _OUTLIER * np.sqrt(2 * variance + error)) | (usable < 2)
    precisions = np.where(is_edge, 0, 1 / errors)
    offsets = [_posterior_mean(d, w, variance) for d, w in zip(step, precisions, strict=True)]
    gains = 4 * np.sin(np.linspace(0, np.pi / 2, step.shape[1])) ** 2
    residual = np.mean(1 / (gains * precisions.mean() + 1 / variance))
    return Stripes(np.stack(offsets), float(variance**0.5), float(residual))


def _steps(values: np.ndarray, ignored: tuple[float, ...], samples: int) -> np.ndarray:
    """From each row to the next, at so many evenly spread `samples` at the most."""
    sample = values[..., :: -(-values.shape[2] // samples)].astype(np.float64, order="C")
    for value in ignored:
        sample[sample == value] = np.nan
    return np.diff(sample, axis=1)


def _may_have_stripes(steps: np.ndarray) -> bool:
    """A quick test: whether the second differences along a row agree more than by chance."""
    second = np.diff(steps, axis=1)
    second[np.isnan(second)] = 0
    energy = np.einsum("crx,crx->cr", second, second)
    agrees = second.sum(2) ** 2 > _NOTICEABLE * _MAD**2 * energy
    return 2 * int(agrees.sum()) >= int(np.count_nonzero(energy))


def _medians(x: np.ndarray) -> np.ndarray:
    """Along the last axis, as the mean of the middle half, which whole numbers do not round.

    It is NaN where under a quarter of the values are known.
    """
    known = np.isfinite(x).sum(-1, keepdims=True)
    rank = np.arange(x.shape[-1]) + 0.5
    middle = (rank > known / 4) & (rank < 3 * known / 4)
    mean = np.sort(x).sum(-1, where=middle) / np.maximum(middle.sum(-1), 1)
    return np.where(4 * known[..., 0] >= x.shape[-1], mean, np.nan)


def _offset_variance(step: np.ndarray, error: float) -> float:
    """τ², in two robust ways. Edges across the scene mislead one, and periodic bars the other.

    It is 0 if neighbouring rows are alike, as in the image of real lines.
    """
    deviation = abs(step - np.nanmedian(step))
    known = deviation <= _OUTLIER * np.nanmedian(deviation) / _MAD
    step = np.where(known, step, np.nan)
    by_rows = (np.nanmedian(abs(np.diff(step))) / _MAD) ** 2 / 6
    power = abs(np.fft.rfft(np.where(known, step, 0))) ** 2 / (known.mean() * step.shape[1])
    frequency = np.fft.rfftfreq(step.shape[1])
    power = power[:, 1:] / (4 * np.sin(np.pi * frequency[1:]) ** 2)
    _, middle, high, highest = np.array_split(power, 4, 1)
    if np.median(middle) > _WHITE * np.median(highest):
        return 0
    by_frequency = np.median(np.hstack([high, highest])) / np.log(2)
    return float(min(by_rows, 1.3 * by_frequency) - error / 2)


def _posterior_mean(step: np.ndarray, precision: np.ndarray, variance: float) -> np.ndarray:
    """Solves (DᵀPD + I / τ²) r = DᵀP d, which is tridiagonal."""
    from scipy.linalg import solveh_banded  # slow to import, and seldom needed

    diagonal = np.r_[precision, 0] + np.r_[0, precision] + 1 / variance
    weighted = precision * np.nan_to_num(step - np.nanmedian(step))
    bands = np.stack([np.r_[0, -precision], diagonal])
    return solveh_banded(bands, np.r_[0, weighted] - np.r_[weighted, 0])
