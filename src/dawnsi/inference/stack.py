"""The items of all the files that a source names, as one stack that is read a chunk at a time."""

import bisect
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

from dawnsi import memory
from dawnsi.errors import InputError, format_shape
from dawnsi.inference.solver import Solver
from dawnsi.inputs import laid_out
from dawnsi.io import Signal, SpatialMetadata, write_array
from dawnsi.layout import SPATIAL, Layout
from dawnsi.operators import Operator


class Stack:
    def __init__(self, signals: list[Signal], axes: str | None, ndim: int | None) -> None:
        laid = [laid_out(signal, axes, ndim) for signal in signals]
        self._batches = [layout.to_batch(array) for array, layout, _ in laid]
        self.names: list[str] = []
        for signal, batch in zip(signals, self._batches, strict=True):
            self.names += [signal.name] * len(batch)
        self._starts = [0, *itertools.accumulate(map(len, self._batches))]
        for signal, batch in zip(signals, self._batches, strict=True):
            if batch.shape[1:] != self._batches[0].shape[1:]:
                raise InputError(
                    f"{signals[0].name} is {format_shape(signals[0].array.shape)} and "
                    f"{signal.name} is {format_shape(signal.array.shape)}, so their results "
                    "cannot be stacked. Run the command once for each size."
                )
        _, self.layout, self._merged_axes = laid[0]
        self.metadata = signals[0].metadata
        if len(signals) > 1:
            self.layout = Layout("S" + self.layout.single.axes)
            self._merged_axes = _common_merged_axes([merged for _, _, merged in laid])
            self.metadata = _common_metadata([signal.metadata for signal in signals])

    @classmethod
    def read_by(cls, solver: Solver, signals: list[Signal], axes: str | None) -> "Stack":
        """With the stated `axes`, or else the files' own, or else those that the solver takes."""
        first = signals[0]
        if not axes and not first.axes and (len(signals) == 1 or not solver.operator.channelwise):
            axes = solver.measurement_axes(first.array.shape)
        return cls(signals, axes, solver.measured_ndim)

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
        if len(pieces) > 1:
            return np.concatenate(pieces)
        return pieces[0]

    def write(self, path: Path, array: np.ndarray, axes: str, metadata: SpatialMetadata) -> None:
        """With the axis that counts items turned back into those that the file had."""
        merged = self._merged_axes
        clashing = (set(merged) & set(axes)) - {"S"}
        if "S" in axes and merged and not clashing:
            index = axes.index("S")
            array = array.reshape(*array.shape[:index], *merged.values(), *array.shape[index + 1 :])
            axes = axes.replace("S", "".join(merged))
        write_array(path, array, axes, metadata)


def _common_merged_axes(per_file: list[dict[str, int]]) -> dict[str, int]:
    """An S axis that counts the files, then their own axes. Empty if those differ or include S."""
    first = per_file[0]
    if "S" in first or any(merged != first for merged in per_file):
        return {}
    return {"S": len(per_file), **first}


def _common_metadata(per_file: list[SpatialMetadata]) -> SpatialMetadata:
    """The first file's spacing and affine, as far as all the files share them."""
    first = per_file[0]
    if any(metadata.spacing != first.spacing for metadata in per_file):
        return SpatialMetadata()
    if all(np.array_equal(metadata.affine, first.affine) for metadata in per_file):
        return replace(first, native={})
    return replace(first, affine=None, native={})


def regridded(
    metadata: SpatialMetadata,
    layout: Layout,
    before: tuple[int, ...],
    after: tuple[int, ...],
    operator: Operator,
) -> SpatialMetadata:
    """The metadata of a result of spatial shape `after`, from that of an input of `before`.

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
