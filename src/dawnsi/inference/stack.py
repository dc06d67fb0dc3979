"""The items of all the files that a source names, as one stack that is read a chunk at a time."""

import bisect
import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dawnsi import memory
from dawnsi.errors import InputError, format_shape
from dawnsi.inputs import laid_out
from dawnsi.io import Signal, SpatialMetadata, write_array
from dawnsi.layout import SPATIAL, Layout
from dawnsi.operators import Operator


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
        self.metadata = signals[0].metadata
        if signals[1:]:
            same = all(joined == self._joined for *_, joined in laid) and "S" not in self._joined
            self._joined = {"S": len(signals), **self._joined} if same else {}
            self.layout = Layout("S" + self.layout.single.axes)
            alike = all(x.metadata.spacing == self.metadata.spacing for x in signals)
            placed = all(np.array_equal(x.metadata.affine, self.metadata.affine) for x in signals)
            kept: Any = {"affine": self.metadata.affine if placed else None, "native": {}}
            self.metadata = replace(self.metadata, **kept) if alike else SpatialMetadata()

    def __len__(self) -> int:
        return len(self.names)

    @property
    def shape(self) -> tuple[int, ...]:
        """(N, C, *spatial)."""
        return len(self), *self._batches[0].shape[1:]

    def __getitem__(self, items: slice) -> np.ndarray:
        first, stop, _ = items.indices(len(self))
        pieces = []
        for index in range(bisect.bisect_right(self._starts, first) - 1, len(self._batches)):
            start = self._starts[index]
            if start >= stop:
                break
            memory.release(self._batches[index])
            pieces.append(self._batches[index][max(first - start, 0) : stop - start])
        return np.concatenate(pieces) if pieces[1:] else pieces[0]

    def write(self, path: Path, array: np.ndarray, axes: str, metadata: SpatialMetadata) -> None:
        """With the axis that counts items turned back into those that the file had."""
        if "S" in axes and self._joined and not set(self._joined) & set(axes) - {"S"}:
            at = axes.index("S")
            array = array.reshape(*array.shape[:at], *self._joined.values(), *array.shape[at + 1 :])
            axes = axes.replace("S", "".join(self._joined))
        write_array(path, array, axes, metadata)


def regridded(
    metadata: SpatialMetadata,
    layout: Layout,
    before: tuple[int, ...],
    after: tuple[int, ...],
    operator: Operator,
) -> SpatialMetadata:
    """The frame of a result whose spatial shape is `after`, from an input's of `before`.

    It is empty unless the operator makes one a picture of the other.
    """
    if not (operator.sampling_stride(len(after)) or (before == after and not operator.gridded)):
        return SpatialMetadata()
    if before == after:
        return metadata
    letters = [axis for axis in SPATIAL if axis in layout.axes]
    factors = {axis: a / b for axis, a, b in zip(letters, before, after, strict=True)}
    spacing = {axis: x * factors.get(axis, 1) for axis, x in metadata.spacing.items()}
    affine = metadata.affine
    if affine is not None:
        scale = np.diag([*(factors.get(axis, 1) for axis in "XYZ"), 1.0])
        scale[:3, 3] = (np.diag(scale)[:3] - 1) / 2
        affine = affine @ scale
    return SpatialMetadata(spacing, metadata.length_unit, metadata.value_unit, affine)
