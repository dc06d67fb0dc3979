"""Constant regions that hold no measurement: padding, and values clipped at an end of the range.

All arrays are one measurement, (C, *spatial), as it was stored.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dawnsi import memory

_LINES = 64  # along each axis, on which a picture is examined
_RUN = 8  # equal values in a row, from which they may be padding
_MIN_EDGE = 12  # lines that cross the edge of the padding
_RAGGED = 0.25  # the share of those that meet the same value again, as they do in clipped noise
_SHARP = 4  # the step at the edge of the padding, over the steps beside it
_MIN_NOISY = 0.12  # of a picture, more than the soft edges of a drawing take up
_MIN_CLIPPED = 4


class Plateaus(NamedTuple):
    """Each value is NaN if the measurement has no such plateau."""

    padding: float = math.nan
    soft_edge: bool = False
    """Whether interpolation has mixed the padding into the pixels beside it, under a blur."""
    floor: float = math.nan
    ceiling: float = math.nan

    def padded(self, values: np.ndarray) -> np.ndarray:
        """Where the padding's value forms long runs, or lies next to one."""
        equal = values == self.padding
        if not equal.any():
            return equal
        in_runs = [_in_runs(equal, axis, _RUN) for axis in range(1, values.ndim)]
        return equal & dilated(dilated(np.logical_or.reduce(in_runs)))


def find_plateaus(values: np.ndarray, low: float, high: float, blurred: bool) -> Plateaus:
    """`low` and `high` are the extremes of `values`. If `blurred`, no true edge is sharp."""
    lines = [_lines(values, axis) for axis in range(1, values.ndim)]
    is_repeated = [x[:, 1:] == x[:, :-1] for x in lines]
    if not any(x.any() for x in is_repeated) and _count(values, high) < _MIN_CLIPPED:
        return Plateaus()
    steps = np.concatenate([abs(np.diff(x)).ravel() for x in lines])
    quantum = float(np.where(steps > 0, steps, math.inf).min())
    if quantum == math.inf:
        return Plateaus()
    found = _padding(lines, quantum, high, blurred)
    step = max(quantum, (high - low) / 300)
    floor = low != found.padding and _is_clipped(values, low, step)
    ceiling = high != found.padding and _is_clipped(values, high, -step)
    if (floor or ceiling) and _is_noisy(lines, (low, high, found.padding)):
        return found._replace(
            floor=low if floor else math.nan, ceiling=high if ceiling else math.nan
        )
    return found


def dilated(mask: np.ndarray) -> np.ndarray:
    """By one pixel along each spatial axis, and so diagonally too."""
    for axis in range(1, mask.ndim):
        line = np.moveaxis(mask, axis, 0)
        grown = line.copy(order="K")
        grown[1:] |= line[:-1]
        grown[:-1] |= line[1:]
        mask = np.moveaxis(grown, 0, axis)
    return mask


def _lines(values: np.ndarray, axis: int) -> np.ndarray:
    """Evenly spread lines along `axis`, with the outermost among them: (lines, length)."""
    moved = np.moveaxis(values, axis, -1)
    each = round(_LINES ** (1 / (values.ndim - 2)))
    places = [
        np.arange(each) * (n - 1) // (each - 1) if n > each else range(n) for n in moved.shape[1:-1]
    ]
    index: Any = np.ix_(*map(np.asarray, (range(len(values)), *places)))
    return moved[index].reshape(-1, moved.shape[-1]).astype(float)


def _padding(lines: list[np.ndarray], quantum: float, high: float, blurred: bool) -> Plateaus:
    """Of the values that form long runs, the most common one with an edge that no scene has."""
    in_runs = [x[:, 1:][_in_runs(x[:, 1:] == x[:, :-1], 1, _RUN - 1)] for x in lines]
    candidates, counts = np.unique(np.concatenate(in_runs), return_counts=True)
    for value in candidates[np.argsort(-counts)[:3]]:
        beside = np.concatenate([_beside(x[:, ::way], value) for x in lines for way in (1, -1)])
        if len(beside) < _MIN_EDGE or (beside == value).any(1).mean() > _RAGGED:
            continue
        jump = np.median(abs(beside[:, :2] - value), 0)
        step = np.median(abs(np.diff(beside)), 0)
        curvature = np.median(abs(np.diff(beside[:, 1:], 2)))
        if not blurred and not _is_noisy(lines, (value,)):
            continue  # a drawing without noise
        limit = _SHARP * np.maximum(step, quantum)
        if value == high:  # a saturated highlight has a steep edge too
            is_padding = jump[0] > 2 * limit[0]
        else:
            noise_stops = curvature > max(step[1], step[2], 3 * quantum)
            is_padding = noise_stops or jump[0] > limit[0] or jump[1] > limit[1]
        if is_padding:
            return Plateaus(float(value), blurred and bool(step[0] > 1.5 * max(step[2], quantum)))
    return Plateaus()


def _beside(lines: np.ndarray, value: float) -> np.ndarray:
    """The four values that follow each run of `value`: (runs, 4)."""
    equal = lines == value
    in_run = _in_runs(equal, 1, _RUN // 2) | np.logical_and.accumulate(equal, 1)
    line, place = np.nonzero((in_run[:, :-1] & ~equal[:, 1:])[:, :-3])
    beside = lines[line[:, None], place[:, None] + np.arange(1, 5)]
    return beside[np.isfinite(beside).all(1)]


def _in_runs(mask: np.ndarray, axis: int, length: int) -> np.ndarray:
    """The part of `mask` that lies in runs of at least `length` along `axis`."""
    line = np.moveaxis(mask, axis, 0)
    starts = max(len(line) - length + 1, 0)
    is_start = line[:starts].copy(order="K")
    for shift in range(1, length):
        is_start &= line[shift : shift + starts]
    covered = np.zeros_like(line)
    if is_start.any():
        for shift in range(length):
            covered[shift : shift + starts] |= is_start
    return np.moveaxis(covered, 0, axis)


def _is_clipped(values: np.ndarray, end: float, step: float) -> bool:
    """Whether values pile up at `end`. The rest of the range lies in the direction of `step`.

    Few photons pile up at 0 too, but from there their histogram falls steeply.
    """
    at_end = _count(values, end)
    if at_end < _MIN_CLIPPED:
        return False
    is_within = np.less if step > 0 else np.greater
    first, second, third = (
        sum(np.count_nonzero(is_within(x, end + k * step)) for x in memory.slabs(values)) - at_end
        for k in (1.5, 2.5, 3.5)
    )
    falls_steeply = first > 2 * (third - second) + 3 * math.sqrt(third)
    return bool(at_end > third and not (falls_steeply and step > 0))


def _count(values: np.ndarray, value: float) -> int:
    return sum(int(np.count_nonzero(slab == value)) for slab in memory.slabs(values))


def _is_noisy(lines: list[np.ndarray], plateaus: tuple[float, ...]) -> bool:
    """Whether the rest of the picture has noise, which a drawing has not."""
    rest = [np.where(np.isin(x, plateaus), np.nan, x) for x in lines]
    curvature = np.concatenate([abs(np.diff(x, 2)).ravel() for x in rest])
    return int((curvature > 0).sum()) > max(
        int((curvature == 0).sum()), _MIN_NOISY * curvature.size
    )
