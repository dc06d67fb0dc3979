"""Turn what callers pass into batches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dawnsi.errors import InputError
from dawnsi.io import Signal
from dawnsi.layout import Layout, as_array
from dawnsi.operators import Operator


def as_signals(data: Any, allow_missing: bool = False) -> list[Signal]:
    """An array of signals, or a list of such arrays of any sizes, or what files held."""
    is_list = isinstance(data, Sequence) and all(
        hasattr(x, "shape") or isinstance(x, Signal) for x in data
    )
    if not is_list:
        return [_as_signal(data, "The data", allow_missing)]
    if len(data) == 0:
        raise InputError("The data is empty.")
    return [_as_signal(item, f"Item {index}", allow_missing) for index, item in enumerate(data)]


def _as_signal(item: Any, name: str, allow_missing: bool) -> Signal:
    if isinstance(item, Signal):
        return item
    return Signal(name, as_array(item, name, allow_missing))


def as_batches(
    data: Any, axes: str | None, ndim: int | None, allow_missing: bool = False
) -> list[np.ndarray]:
    """Each as (N, C, *spatial)."""
    laid = (laid_out(signal, axes, ndim) for signal in as_signals(data, allow_missing))
    return [layout.to_batch(array) for array, layout, _ in laid]


def laid_out(
    signal: Signal, axes: str | None, ndim: int | None
) -> tuple[np.ndarray, Layout, dict[str, int]]:
    """The array with one axis for its examples, its layout, and the axes merged into that one.

    The stated axes come first, then the file's own, and then what the shape suggests. Axes stated
    for a whole set, such as SYX, also serve for each of its single pictures.
    """
    array = signal.array
    merged: dict[str, int] = {}
    if axes and signal.axes and len(axes) == array.ndim + 1:
        axes = axes.upper().replace("S", "")
    if not axes and signal.axes:
        axes = _axes_from_file(signal.axes, ndim)
    if axes:
        array, axes, merged = _merge_example_axes(array, axes.upper(), signal.axes)
    try:
        return array, Layout.of(array.shape, axes, ndim), merged
    except InputError as error:
        raise InputError(f"{signal.name}: {error}") from None


def _axes_from_file(file_axes: str, ndim: int | None) -> str:
    """Keep `ndim` of the file's axes as spatial, two by default. The others count examples."""
    if ndim == 2 and file_axes == "XS":
        return "YX"
    ndim = ndim or 2
    if set(file_axes) <= {"T", "Z", "S"}:
        spatial = [file_axes[0]]
    else:
        spatial = [axis for axis in "XYZTS" if axis in file_axes][:ndim]
    if ndim > len(spatial) or "S" not in spatial:
        return "".join(axis if axis in spatial or axis == "C" else "S" for axis in file_axes)
    if ndim <= 2:
        return file_axes
    # The axis that the file left unnamed is needed as a spatial one.
    if "Z" in file_axes:
        return file_axes.replace("S", "T")
    return file_axes.replace("S", "Z")


def _merge_example_axes(
    array: np.ndarray, axes: str, file_axes: str | None
) -> tuple[np.ndarray, str, dict[str, int]]:
    """Flatten adjacent S axes into one. Also return their former lengths, by letter."""
    if "S" not in axes or len(axes) != array.ndim:
        return array, axes, {}
    start = axes.index("S")
    stop = axes.rindex("S") + 1
    if set(axes[start:stop]) != {"S"}:
        return array, axes, {}
    if file_axes and len(set(file_axes)) == len(axes):
        letters = file_axes[start:stop]
    else:
        letters = "STZ"[: stop - start]
    merged = dict(zip(letters, array.shape[start:stop], strict=False))
    array = array.reshape(*array.shape[:start], -1, *array.shape[stop:])
    return array, axes[: start + 1] + axes[stop:], merged


def signal_ndim(operator: Operator, signals: list[Signal], many: bool) -> int | None:
    """How many spatial axes the signals have, as far as the operator and their shape tell.

    If they must be `many`, a lone table that the operator cannot cut into patches holds vectors.
    """
    shape = signals[0].array.shape
    ndim = operator.signal_ndim(shape)
    if ndim:
        return ndim
    is_table = len(signals) == 1 and len(shape) == 2 and signals[0].axes in (None, "XS")
    if many and is_table and not operator.sampling_stride(2):
        return 1
    return None


def as_vectors(signals: list[Signal], ndim: int | None) -> list[Signal]:
    """Rows of a few numbers are vectors, not one series in colour."""
    if ndim != 1 or len(signals) != 1:
        return signals
    signal = signals[0]
    if signal.array.ndim != 2 or signal.axes:
        return signals
    return [replace(signal, axes="SX")]
