"""Noise whose neighbours correlate, as behind a scintillator or after interpolation.

The model is white noise through a narrow Gaussian filter, plus a share that stays white. It is
fitted to the spectrum of the most homogeneous blocks of a picture. It counts only if it explains
that spectrum far better than white noise on a faint texture does.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import torch

from dawnsi import fourier
from dawnsi.linalg import row_products
from dawnsi.noise.blocks import SIDE, Blocks

_SIDE = SIDE[2]
_WIDTHS = (0, 0.33, 0.38, 0.42, 0.46, 0.5, 0.56, 0.63, 0.7, 0.8, 0.9, 1, 1.12, 1.25)
_WHITE_SHARES = (0, 0.03, 0.1, 0.3, 0.55)
_FAINT_TEXTURES = ((0, 0), (0.01, 1.5), (0.03, 1.5), (0.1, 1.5), (0.05, 3), (0.15, 3), (0.5, 3))
"""Power laws: the power at the lowest frequency over the noise's peak, and the exponent."""
_MIN_BLOCKS = 120
_MAX_BLOCKS = 4096
_CHOSEN = 0.2  # the share of the blocks that are taken for homogeneous
_NEARLY_WHITE = 1.15  # power at low over high frequencies
_STATIONARY = 1.5  # how much more power the roughest of those blocks may have than the smoothest
_MODEL_ERROR = 0.08  # of the log power at one frequency
_MISFIT_RATIO = 2.2
_MISFIT_MARGIN = 40  # with the ratio, what no photograph with white noise reached in χ²
_WHITENING_FLOOR = 0.05  # of the spectrum's peak, which bounds the filter's gain
_RADIUS = 3  # of the whitening filter
_GRID = 32
_ROW, _COLUMN = np.indices((_SIDE, _SIDE)).reshape(2, -1)
_ORDER = _ROW + _COLUMN
_FITTED = _ORDER > 1  # a block's slopes belong to the scene


class Correlation(NamedTuple):
    """The filter's std along each axis in pixels, and the share of the variance that is white."""

    vertical: float
    horizontal: float
    white: float

    def neighbours(self) -> tuple[float, float]:
        """The correlation coefficient of adjacent pixels, vertically and horizontally."""
        down, across = ((1 - self.white) * _covariance(width)[1] for width in self[:2])
        return float(down), float(across)

    def block_power(self) -> np.ndarray:
        """The expected squared DCT coefficients of a block, for a variance of 1."""
        coloured = np.outer(_block_power(self.vertical), _block_power(self.horizontal))
        return ((1 - self.white) * coloured + self.white).astype(np.float32)

    def spectrum(self) -> np.ndarray:
        """On a periodic grid, for a variance of 1. Its peak lies at the frequency 0."""
        lags = abs(np.fft.fftfreq(_GRID, 1 / _GRID)).astype(int)
        down, across = (np.fft.fft(_covariance(width)[lags]).real for width in self[:2])
        return (1 - self.white) * np.outer(down, across) + self.white

    def whitening(self) -> tuple[np.ndarray, float]:
        """A filter that sums to 1 and makes the noise about white, and the factor on its std."""
        spectrum = self.spectrum()
        peak = spectrum[0, 0]
        transfer = (spectrum + _WHITENING_FLOOR * peak) ** -0.5
        centred = np.fft.fftshift(np.fft.ifft2(transfer).real)
        taps = slice(_GRID // 2 - _RADIUS, _GRID // 2 + _RADIUS + 1)
        return centred[taps, taps] / centred[taps, taps].sum(), float(peak**0.5)


def estimate_correlation(blocks: Blocks) -> tuple[Correlation, float] | None:
    """With the noise's std. It is None if the noise is white, or cannot be told from it."""
    if blocks.power.shape[1:] != (_SIDE, _SIDE) or len(blocks.level) < _MIN_BLOCKS:
        return None
    measured = _homogeneous_spectrum(blocks)
    if measured is None:
        return None
    log_power, number = measured
    error = 2 / number + _MODEL_ERROR**2
    candidates, correlated, textured = _models()
    misfits = correlated.misfits(log_power) / error
    best = misfits.argmin()
    if textured.misfits(log_power).min() / error < _MISFIT_RATIO * misfits[best] + _MISFIT_MARGIN:
        return None
    variance = np.exp(log_power.mean() - correlated.means[best])
    return candidates[best % len(candidates)], float(np.sqrt(variance))


def _homogeneous_spectrum(blocks: Blocks) -> tuple[np.ndarray, int] | None:
    """The log power at the fitted frequencies, and the number of blocks in its mean.

    Blocks are ranked on half of the coefficients and measured on the other half, and then the
    other way round. It is None if the spectrum is white, or differs between the chosen blocks, as
    that of a texture does.
    """
    step = -(-len(blocks.level) // _MAX_BLOCKS)
    power = blocks.power[::step].reshape(-1, _SIDE**2)
    line = blocks.line(strict=False)
    if line.significant:
        variance = (line.slope * blocks.level[::step] + line.intercept).clip(min=1e-30)
        power = power / (variance / variance.mean()).clip(min=0.02)[:, None]
    some = np.sort(power[:: 1 + len(power) // 256].T)
    scale = 1 / some[:, some.shape[1] // 2].clip(min=1e-20)  # by the median at each frequency
    number = int(_CHOSEN * len(power))
    is_low = (_ORDER > 0) & (_ORDER < _SIDE - 1)
    is_even = (_ORDER + _ROW // 2) % 2 == 0
    spectrum = np.zeros(_SIDE**2)
    smoothest = roughest = 0.0
    for half in (is_even, ~is_even):
        chosen = power[row_products(power, scale * (is_low & ~half)).argsort()[:number]]
        spectrum[half] = chosen.mean(0)[half]
        roughness = row_products(chosen, scale * (half & _FITTED & (_ORDER < 5)))
        smoothest += roughness[: number // 3].sum()
        roughest += roughness[-(number // 3) :].sum()
    is_white = spectrum[is_low & _FITTED].mean() < _NEARLY_WHITE * spectrum[_ORDER >= _SIDE].mean()
    if is_white or not spectrum[_FITTED].min() > 0 or roughest > _STATIONARY * smoothest:
        return None
    return np.log(spectrum[_FITTED]), number


class _Spectra:
    """Models of the power at the fitted frequencies, each up to a factor: (models, frequencies)."""

    def __init__(self, power: np.ndarray) -> None:
        logs = np.log(power, dtype=np.float32)
        self.means = logs.mean(1)
        self._shapes = logs - self.means[:, None]
        self._norms = np.square(self._shapes).sum(1)

    def misfits(self, log_power: np.ndarray) -> np.ndarray:
        """The sum of squared differences from each, at its best factor."""
        shape = (log_power - log_power.mean()).astype(np.float32)
        return self._norms - 2 * row_products(self._shapes, shape) + shape @ shape


@functools.cache
def _models() -> tuple[list[Correlation], _Spectra, _Spectra]:
    """The candidates; their spectra, on a few textures; and those of white noise on many."""
    candidates = [Correlation(*x) for x in itertools.product(_WIDTHS, _WIDTHS, _WHITE_SHARES)]
    candidates = [x for x in candidates if x.vertical or x.horizontal]
    noise = np.stack([x.block_power().ravel()[_FITTED] for x in candidates])
    frequency = np.hypot(_ROW, _COLUMN)[_FITTED] * np.pi / _SIDE
    relative = frequency / frequency.min()
    faint = [strength * relative**-exponent for strength, exponent in _FAINT_TEXTURES]
    correlated = np.concatenate([noise + noise.max(1, keepdims=True) * x for x in faint])
    textures = [
        relative**-exponent * np.exp(-np.square(width * frequency))
        for exponent, width in itertools.product((2, 3, 4), (0, 0.4, 0.6, 0.8, 1, 1.4))
    ]
    textured = np.concatenate([1 + np.outer(np.logspace(-1, 4, 40), x) for x in textures])
    return candidates, _Spectra(correlated), _Spectra(textured)


@functools.cache
def _covariance(width: float) -> np.ndarray:
    """At the lags 0, 1, …, of white noise through a Gaussian filter, for a variance of 1."""
    taps = np.exp(-0.5 * (np.arange(-_GRID // 2, _GRID // 2 + 1) / max(width, 1e-3)) ** 2)
    return np.correlate(taps, taps, "full")[_GRID:] / (taps @ taps)


@functools.cache
def _block_power(width: float) -> np.ndarray:
    lags = abs(np.arange(_SIDE)[:, None] - np.arange(_SIDE))
    covariance = torch.tensor(_covariance(width)[lags])
    return fourier.dct(covariance[None, None])[0, 0].diagonal().numpy()
