"""Estimate the noise from the homogeneous blocks of a measurement, after Ponomarenko et al., 2007.

Blocks are ranked by their power at middle frequencies, and measured at high ones. The noise is
independent between the two, so the choice does not bias the estimate.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dawnsi import fourier
from dawnsi.linalg import row_products

SIDE = {1: 16, 2: 8, 3: 4, 4: 3}
"""Of a block, by its number of axes."""
_MIN_BLOCKS = 48
_GROUPS = 8
_MIN_GROUP = 12  # blocks
_WHITE = 1.3  # middle over high power, up to which a group counts as free of signal
_PURE_NOISE = 1.03  # the same, up to which it holds nothing else
_MIN_PHOTONS = 8  # in a block of the brightest group
_LEAK = 0.15  # of a texture's power at middle frequencies, that it has at high ones
_MODEL_ERROR = 0.04  # the share by which a group's variance may stray from the line, beyond chance


class Line(NamedTuple):
    """variance = slope · level + intercept, for one measurement."""

    slope: float
    intercept: float
    significant: bool
    """Whether the slope is beyond doubt, and large enough to matter."""


class _Groups(NamedTuple):
    """For each group of blocks with a similar level, the means over its most homogeneous ones."""

    level: np.ndarray
    middle: np.ndarray
    variance: np.ndarray
    highest: np.ndarray
    size: np.ndarray


class Blocks:
    """The blocks of one measurement that have nothing missing.

    Attributes:
        level: The mean of each block, (B,).
        power: Its squared DCT coefficients, (B, side, ...).
        middle: Their mean at middle frequencies, (B,).
        high: Their mean at high frequencies, (B,).
    """

    def __init__(self, level: np.ndarray, power: np.ndarray) -> None:
        self.level = level
        self.power = power
        bands = _bands(power.shape[1], power.ndim - 1)
        self._coefficients = np.count_nonzero(bands[:, 1])
        means = [row_products(power.reshape(-1, len(bands)), band) for band in bands.T]
        self._table = np.column_stack([level, *means]).astype(float)
        _, self.middle, self.high, _ = self._table.T

    @classmethod
    def of(cls, values: Tensor, ndim: int, skip_extremes: bool = True) -> "Blocks":
        """From `values`, (C, *spatial), that are NaN where missing.

        Args:
            ndim: How many of the last axes a block spans.
            skip_extremes: Leave out blocks that may be clipped, where the caller has not looked.
        """
        blocks = _complete_blocks(values, ndim, _side(values, ndim))
        if skip_extremes:
            blocks = _unclipped(blocks, values)
        level = blocks.flatten(1).mean(1)
        if len(blocks):
            centred = blocks - level.reshape(-1, *[1] * ndim)
            blocks = fourier.dct(centred[:, None])[:, 0].square()
        return cls(level.cpu().numpy(), blocks.cpu().numpy())

    @property
    def enough(self) -> bool:
        return len(self.level) >= _MIN_BLOCKS

    def whitened(self, noise_power: np.ndarray) -> "Blocks":
        """For noise with this power at each coefficient, relative to its variance."""
        return Blocks(self.level, self.power / noise_power)

    def sigma(self) -> float:
        """Over the levels that show white noise, or else in the most homogeneous blocks."""
        groups = self._summarise(self._by_level, share=1 / 2)
        is_white = groups.middle < _WHITE * groups.variance
        if is_white.sum() >= 3:
            return math.sqrt(groups.variance[is_white].mean())
        chosen = self.middle.argsort()[: max(len(self.middle) // 10, _MIN_BLOCKS // 2)]
        return math.sqrt(self.high[chosen].mean())

    def line(self, strict: bool, sharp: bool = True) -> Line:
        """By iteratively reweighted least squares.

        Texture shows as an excess of middle over high power. Where it also tilts the spectrum of
        the high frequencies, it leaks into the variance. The leak is taken off, and the group
        counts for less. If `strict`, it counts for so little that texture alone makes no slope.
        A `sharp` measurement may hold signal at the highest frequencies.
        """
        groups = self._groups_for_line
        level = groups.level
        if not groups.variance.max() > 0 or not np.ptp(level) > 0:
            return Line(0, float(self.high.mean()), False)
        smallest = groups.variance[groups.variance > 0].min()
        excess = groups.middle / np.maximum(groups.variance, smallest) - 1
        tilt = groups.variance / np.maximum(groups.highest, 1e-6 * smallest) - 1
        leak = np.minimum(_LEAK * excess, 2 * tilt).clip(min=0)
        variance = groups.variance / (1 + leak)
        smallest = variance[variance > 0].min()

        leak_error = 2 * leak if strict else leak
        relative_error = 2 / (self._coefficients * groups.size) + _MODEL_ERROR**2 + leak_error**2
        fitted = variance
        for _ in range(4):
            weight = 1 / (relative_error * np.maximum(fitted, smallest) ** 2)
            centre = weight @ level / weight.sum()
            mean = weight @ variance / weight.sum()
            spread = weight @ (level - centre) ** 2
            slope = max(weight @ ((level - centre) * variance) / spread, 0)
            fitted = mean + slope * (level - centre)
        scatter = max(weight @ (variance - fitted) ** 2 / (len(level) - 2), 1)
        t_score = slope * math.sqrt(spread / scatter)
        growth = fitted.max() / max(fitted.min(), smallest)
        may_be_points = sharp and excess.max() > _WHITE - 1
        is_sparse = growth > 30 and not may_be_points  # so that the groups scatter widely
        significant = growth > 1.5 and t_score > (2.5 if is_sparse else 5)
        # A star of one pixel looks like a single photon of a huge gain, on top of read noise.
        photons = self.power[0].size * np.ptp(level) ** 2 / max(np.ptp(groups.variance), smallest)
        if photons < _MIN_PHOTONS and growth > 30 and groups.variance[0] > 1e-9 * variance.max():
            significant = False
        return Line(float(slope), float(mean - slope * centre), bool(significant))

    @functools.cached_property
    def _by_level(self) -> list[np.ndarray]:
        """The indices of the blocks, in groups of equal size."""
        return np.array_split(self.level.argsort(), _GROUPS)

    @functools.cached_property
    def _groups_for_line(self) -> _Groups:
        """The brightest group is split further, since cells or stars may be few."""
        groups = list(self._by_level)
        for _ in range(5):
            if len(groups[-1]) >= 2 * _MIN_GROUP:
                groups[-1:] = np.array_split(groups[-1], 2)
        return self._summarise(groups, share=1 / 3, extend=True)

    def _summarise(self, groups: list[np.ndarray], share: float, extend: bool = False) -> _Groups:
        """Over the most homogeneous `share` of each group.

        With `extend`, more blocks join for as long as their mean stays white. A choice among
        blocks of pure noise would otherwise lose the heavy tail that a photomultiplier has.
        """
        rows = []
        for group in groups:
            totals = self._table[group[self.middle[group].argsort()]].cumsum(0)
            size = math.ceil(share * len(group))
            if extend:
                white = np.flatnonzero(totals[:, 1] <= _PURE_NOISE * totals[:, 2])
                size = max(size, white[-1] + 1 if len(white) else 0)
            rows.append([*totals[size - 1] / size, size])
        return _Groups(*np.transpose(rows))


@functools.cache
def _bands(side: int, ndim: int) -> np.ndarray:
    """Averages a block's coefficients over the middle, the high and the highest frequencies."""
    order = np.indices([side] * ndim).sum(0).ravel() / (ndim * (side - 1))
    bands = np.column_stack([(order > 0.2) & (order <= 0.5), order > 0.5, order > 0.72])
    return (bands / np.maximum(bands.sum(0), 1)).astype(np.float32)


def _side(values: Tensor, ndim: int) -> int:
    """The usual one, or less where scattered gaps leave too few complete blocks."""
    known = 1 - float(values.isnan().float().mean())
    for side in range(SIDE[ndim], 2, -1):
        if known**side**ndim >= 0.02:
            return side
        if len(_complete_blocks(values, ndim, side)) >= 4 * _MIN_BLOCKS:
            return side
    return 2


def _unclipped(blocks: Tensor, values: Tensor) -> Tensor:
    """Where most blocks touch an end of the range, as with few photons, that is no clipping."""
    extremes = values.nan_to_num(math.inf).min(), values.nan_to_num(-math.inf).max()
    at_low, at_high = ((blocks == end).flatten(1).sum(1) > 1 for end in extremes)
    free = ~(at_low | at_high)
    return blocks[free] if 2 * free.sum() > len(blocks) else blocks


def _complete_blocks(values: Tensor, ndim: int, side: int) -> Tensor:
    """(blocks, side, ...)."""
    if min(values.shape[-ndim:]) < side:
        return values.new_empty(0, *[side] * ndim)
    for axis in range(values.ndim - ndim, values.ndim):
        values = values.unfold(axis, side, side)
    blocks = values.reshape(-1, *[side] * ndim)
    return blocks[blocks.flatten(1).sum(1).isfinite()]
