"""Cut a large measurement into overlapping tiles, each of which gives one part of the result."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from dawnsi import memory
from dawnsi.fourier import Shape
from dawnsi.operators import Operator
from dawnsi.operators.cut import REACH, continued

Box = Any  # one slice an axis
_ALIGN = 8  # so that a network folds each tile's pixels as it does those of the whole
_BYTES = 400  # of working memory, for a pixel of three channels
_FASTEST = {1: 2**19, 2: 800**2}  # pixels; on a CPU, larger tiles are slower
_WINDOW = {1: 2**15, 2: 256, 3: 64, 4: 24}
_WINDOWS = 9


class Tile(NamedTuple):
    read: tuple[np.ndarray, ...]
    """Along each axis, the positions to take from the measurement."""
    view: Box
    """Within those, what a network should see."""
    keep: Box
    """Within the view, what goes into the result…"""
    place: Box
    """…and where."""

    @classmethod
    def whole(cls, measured: Shape, shape: Shape | None = None) -> "Tile":
        """All of a measurement, for a signal of `shape`, which by default is the same."""
        box = tuple(slice(0, n) for n in shape or measured)
        return cls(tuple(map(np.arange, measured)), box, box, box)

    def cut(self, array: np.ndarray) -> np.ndarray:
        """From (..., *spatial)."""
        wraps = any((np.diff(index) != 1).any() for index in self.read)
        box: Box = np.ix_(*self.read) if wraps else [slice(x[0], x[-1] + 1) for x in self.read]
        return array[(..., *box)]


class Tiling(NamedTuple):
    """How the measurements of one size are cut."""

    tiles: list[Tile]
    is_cut: bool
    """If not, the one tile is the whole measurement."""
    uses_windows: bool
    """Whether the noise, the hyperparameters and the verdict come from a few windows."""
    open_operator: Operator
    """The operator for a window or a tile, whose scene goes on beyond it."""

    @classmethod
    def of(
        cls, operator: Operator, measured: Shape, shape: Shape, receptive_field: int, pixels: int
    ) -> "Tiling":
        """With at most about `pixels` in a tile, for signals of `shape`."""
        can_cut = operator.local and receptive_field > 0
        uses_windows = can_cut and is_large(shape)
        if can_cut and math.prod(shape) > pixels:
            open_operator = operator.for_tiles()
            margin = open_operator.scene_margin(len(shape))
            if operator.external and operator.periodic:  # so that tiles read round the border
                margin = tuple(max(m, REACH) for m in margin)
            parts = list(tiles(shape, pixels, receptive_field, margin, operator.periodic))
            return cls(parts, True, uses_windows, open_operator)
        whole = Tile.whole(measured, shape)
        return cls([whole], False, uses_windows, operator.for_tiles() if uses_windows else operator)

    @property
    def is_whole(self) -> bool:
        """Whether one inference serves both the checks and the result."""
        return not self.is_cut and not self.uses_windows

    def operator_for(self, tile: Tile) -> Operator:
        """`open_operator`, with the boundary of the user's own kept to the picture's border."""
        operator = self.open_operator
        if not operator.external or operator.periodic:
            return operator
        ends = [place.stop - 1 for place in self.tiles[-1].place]
        cuts = [(bool(x[0] > 0), bool(x[-1] < end)) for x, end in zip(tile.read, ends, strict=True)]
        return continued(operator, cuts)

    def in_view(self, tile: Tile, signals: np.ndarray) -> np.ndarray:
        """The part of (..., *spatial) that a method's result for this tile covers."""
        return tile.cut(signals)[(..., *tile.view)] if self.is_cut else signals


def tile_pixels(ndim: int, device: torch.device) -> int:
    """As many as the memory at hand holds with room to spare."""
    if device.type == "cuda":
        return min(torch.cuda.mem_get_info(device)[0] // (3 * _BYTES), 2**24)
    return min(memory.available() // (3 * _BYTES), _FASTEST.get(ndim, 2**23))


def tiles(
    shape: Shape, pixels: int, receptive_field: int, margin: Shape, periodic: bool
) -> Iterator[Tile]:
    """`margin` is the operator's, whose inverse looks further still."""
    extra = [_aligned(8 + 1.3 * m) if m else 0 for m in margin]
    sides = {}
    left = pixels
    for rank, axis in enumerate(sorted(range(len(shape)), key=shape.__getitem__)):
        sides[axis] = min(shape[axis], int(max(left, 1) ** (1 / (len(shape) - rank)) + 0.01))
        left //= sides[axis]
    lines = [
        list(_line(n, sides[axis], receptive_field, extra[axis], periodic))
        for axis, n in enumerate(shape)
    ]
    for parts in itertools.product(*lines):
        yield Tile(*zip(*parts, strict=True))


def _line(
    n: int, side: int, receptive_field: int, extra: int, periodic: bool
) -> Iterator[tuple[np.ndarray, slice, slice, slice]]:
    halo = receptive_field + extra
    count = 1 if n <= side else math.ceil((n - 2 * halo) / max(side - 2 * halo, halo, _ALIGN))
    core = _aligned(n / max(count, 1))
    for start in range(0, n, core):
        stop = min(start + core, n)
        first = max(start - receptive_field, 0)
        last = min(stop + receptive_field, n)
        low = first - extra
        high = last + extra
        if not periodic:
            low = max(low, 0)
            high = min(high, n)
        view = slice(first - low, last - low)
        keep = slice(start - first, stop - first)
        yield np.arange(low, high) % n, view, keep, slice(start, stop)


def is_large(shape: Shape) -> bool:
    """Whether a few windows are less work than the whole."""
    return math.prod(shape) > 1.08 * _WINDOWS * _WINDOW[len(shape)] ** len(shape)


def windows(array: np.ndarray) -> np.ndarray:
    """A few parts of one item, (C, *spatial): (W, C, *side)."""
    return np.stack([window.cut(array) for window in window_tiles(array.shape[1:])])


def window_tiles(shape: Shape) -> list[Tile]:
    """They are spread over the picture as a Latin square."""
    rng = np.random.default_rng(0)
    sides = [min(n, _WINDOW[len(shape)]) for n in shape]
    starts = [
        rng.permutation(np.linspace(0, n - side, _WINDOWS)).astype(int)
        for n, side in zip(shape, sides, strict=True)
    ]
    whole = tuple(slice(0, side) for side in sides)
    return [
        Tile(tuple(map(np.arange, corner, np.add(corner, sides))), whole, whole, whole)
        for corner in zip(*starts, strict=True)
    ]


def _aligned(length: float) -> int:
    return math.ceil(length / _ALIGN) * _ALIGN
