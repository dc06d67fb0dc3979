"""The items of all the files that a command names, as one stack that is read a part at a time."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dawnsi import memory
from dawnsi.api.inputs import laid_out
from dawnsi.errors import InputError, format_shape
from dawnsi.io import Frame, Signal, write_array
from dawnsi.layout import SPATIAL, Layout
from dawnsi.operators import Operator

PART_VALUES = 2**23


class Stack:
    def __init__(self, signals: list[Signal], axes: str | None, ndim: int | None) -> None:
        laid = [laid_out(signal, axes, ndim) for signal in signals]
        self._batches = [layout.to_batch(array) for array, layout, _ in laid]
        self.names = [
            s.name for s, batch in zip(signals, self._batches, strict=True) for _ in batch
        ]
        self._starts = [0, *itertools.accumulate(map(len, self._batches))]
        for signal, batch in zip(signals, self._batches, strict=True):
            if batch.shape[1:] != self._batches[0].shape[1:]:
                raise InputError(
                    f"{signals[0].name} is {format_shape(signals[0].array.shape)} and "
                    f"{signal.name} is {format_shape(signal.array.shape)}, so their results "
                    "cannot be stacked. Run the command once for each size."
                )
        (_, self.layout, self._joined) = laid[0]
        self.frame = signals[0].frame
        if signals[1:]:
            same = all(joined == self._joined for *_, joined in laid) and "S" not in self._joined
            self._joined = {"S": len(signals), **self._joined} if same else {}
            self.layout = Layout("S" + self.layout.single.axes)
            alike = all(x.frame.spacing == self.frame.spacing for x in signals)
            placed = all(np.array_equal(x.frame.affine, self.frame.affine) for x in signals)
            kept: Any = {"affine": self.frame.affine if placed else None, "native": {}}
            self.frame = replace(self.frame, **kept) if alike else Frame()

    def __len__(self) -> int:
        return len(self.names)

    def parts(self, weight: int, quick: bool) -> Iterator[range]:
        """Runs of items that take some seconds, if each gives `weight` arrays of its size."""
        size = max(1, PART_VALUES // (weight * self._batches[0][0].size * (1 if quick else 16)))
        return (range(start, min(start + size, len(self))) for start in range(0, len(self), size))

    def batch(self, items: range) -> np.ndarray:
        """(N, C, *spatial)."""
        pieces = []
        for start, batch in zip(self._starts, self._batches, strict=False):
            if start < items.stop and items.start < start + len(batch):
                memory.release(batch)
                pieces.append(batch[max(items.start - start, 0) : items.stop - start])
        return np.concatenate(pieces) if pieces[1:] else pieces[0]

    def sample(self, number: int = 8) -> np.ndarray:
        """A few items, from all through the stack."""
        number = min(number, len(self), math.ceil(PART_VALUES / self._batches[0][0].size))
        chosen = (np.arange(number) + 0.5) * len(self) // number
        parts = [self.batch(range(item, item + 1)) for item in chosen.astype(int)]
        return np.concatenate(parts) if parts[1:] else parts[0]

    def write(self, path: Path, array: np.ndarray, axes: str, frame: Frame) -> None:
        """With the axis that counts items turned back into those that the file had."""
        if "S" in axes and self._joined and not set(self._joined) & set(axes) - {"S"}:
            at = axes.index("S")
            array = array.reshape(*array.shape[:at], *self._joined.values(), *array.shape[at + 1 :])
            axes = axes.replace("S", "".join(self._joined))
        write_array(path, array, axes, frame)


def regridded(
    frame: Frame,
    layout: Layout,
    before: tuple[int, ...],
    after: tuple[int, ...],
    operator: Operator,
) -> Frame:
    """The frame of a result whose spatial shape is `after`, from an input's of `before`.

    It is empty unless the operator makes one a picture of the other.
    """
    if not (operator.stride(len(after)) or (before == after and not operator.regular)):
        return Frame()
    if before == after:
        return frame
    letters = [axis for axis in SPATIAL if axis in layout.axes]
    factors = {axis: a / b for axis, a, b in zip(letters, before, after, strict=True)}
    spacing = {axis: x * factors.get(axis, 1) for axis, x in frame.spacing.items()}
    affine = frame.affine
    if affine is not None:
        scale = np.diag([*(factors.get(axis, 1) for axis in "XYZ"), 1.0])
        scale[:3, 3] = (np.diag(scale)[:3] - 1) / 2
        affine = affine @ scale
    return Frame(spacing, frame.length_unit, frame.value_unit, affine)
