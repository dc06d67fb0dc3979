"""Read the noise from the calmest blocks of a measurement, and how it grows with brightness.

Blocks are ranked by their power at middle frequencies, and measured at high ones. White noise is
independent between the two, so the choice does not bias the estimate.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dawnsi import fourier

_SIDE = {1: 16, 2: 8, 3: 4, 4: 3}
_FEWEST = 48
_GROUPS = 8
_WHITE = 1.3  # middle over high power, up to which a group counts as free of signal


class Line(NamedTuple):
    """variance = slope · level + intercept, for one measurement."""

    slope: float
    intercept: float
    evident: bool
    """Whether the slope is beyond doubt, and large enough to matter."""


class Blocks:
    """Of one measurement, (C, *spatial), that is NaN where missing. Blocks span `ndim` last
    axes."""

    def __init__(self, values: Tensor, ndim: int) -> None:
        missing = float(values.isnan().float().mean())
        side = _SIDE[ndim]
        while (
            side > 2
            and (1 - missing) ** side**ndim < 0.02
            and _blocks(values, ndim, side).shape[0] < 4 * _FEWEST
        ):
            side -= 1
        blocks = _blocks(values, ndim, side)
        extremes = values.nan_to_num(math.inf).min(), values.nan_to_num(-math.inf).max()
        low, high = ((blocks == end).flatten(1).sum(1) > 1 for end in extremes)
        free = ~(low | high)
        # Where most blocks touch an end of the range, as with few photons, that is no clipping.
        blocks = blocks[free] if 2 * free.sum() > len(blocks) else blocks
        self.level = blocks.flatten(1).mean(1)
        if not len(blocks):
            self.middle = self.high = self.level
            return
        power = fourier.dct(blocks[:, None] - blocks.flatten(1)[:, :1].reshape(-1, 1, *[1] * ndim))
        order = (
            torch.stack(torch.meshgrid([torch.arange(side)] * ndim, indexing="ij")).sum(0).flatten()
        )
        top = ndim * (side - 1)
        power = power.flatten(1).square()
        high = order > top / 2
        middle = ~high & (order > top / 5)
        self.high = power[:, high].mean(1)
        self.middle = power[:, middle].mean(1) if middle.any() else torch.zeros_like(self.high)
        self._size = int(high.sum())

    @property
    def enough(self) -> bool:
        return len(self.level) >= _FEWEST

    def sigma(self) -> float:
        """Over the levels whose calm blocks look like white noise; failing that, in the calmest."""
        _, variance, white = self._groups()
        if white.sum() >= 3:
            return float(variance[white].mean().sqrt())
        calm = self.middle.argsort()[: max(len(self.middle) // 10, _FEWEST // 2)]
        return float(self.high[calm].mean().sqrt())

    def line(self, strict: bool) -> Line:
        """If `strict`, only groups whose calm blocks look like white noise have a say."""
        level, variance, white = self._groups()
        counted = white if strict or white.sum() >= _GROUPS // 2 else torch.ones_like(white)
        level = level[counted]
        variance = variance[counted]
        if len(level) < 3 or not variance.max() > 0 or not level.std() > 0:
            return Line(0, float(self.high.mean()), False)
        fitted = variance
        least = variance.mean() / 30
        for _ in range(4):  # a variance is known to within a share of itself
            weight = fitted.clamp(min=least) ** -2
            centre, mean = (weight @ x / weight.sum() for x in (level, variance))
            spread = weight @ (level - centre).square()
            slope = (weight @ ((level - centre) * variance) / spread).clamp(min=0)
            fitted = mean + slope * (level - centre)
        chance = 4 * _GROUPS / (self._size * len(self.level))
        scatter = max(float(weight @ (variance - fitted).square()) / (len(level) - 2), chance)
        evident = slope * (spread / scatter).sqrt() > 7 and fitted.max() > 1.5 * fitted.min()
        return Line(float(slope), float(mean - slope * centre), bool(evident))

    def _groups(self) -> tuple[Tensor, Tensor, Tensor]:
        """By level, for the calmer half of the blocks: level, variance, and whether it is white."""
        groups = self.level.argsort().tensor_split(_GROUPS)
        calm = [group[self.middle[group].argsort()[: -(-len(group) // 2)]] for group in groups]
        level, variance, middle = (
            torch.stack([x[chosen].mean() for chosen in calm]).cpu().double()
            for x in (self.level, self.high, self.middle)
        )
        return level, variance, middle < _WHITE * variance


def _blocks(values: Tensor, ndim: int, side: int) -> Tensor:
    """Those with nothing missing: (blocks, side, ...)."""
    if min(values.shape[-ndim:]) < side:
        return values.new_empty(0, *[side] * ndim)
    for axis in range(values.ndim - ndim, values.ndim):
        values = values.unfold(axis, side, side)
    blocks = values.reshape(-1, *[side] * ndim)
    return blocks[blocks.flatten(1).isfinite().all(1)]
