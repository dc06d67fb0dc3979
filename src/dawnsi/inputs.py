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
    listed = isinstance(data, Sequence) and all(
        hasattr(x, "shape") or isinstance(x, Signal) for x in data
    )
    signals = [
        item if isinstance(item, Signal) else Signal(name, as_array(item, name, allow_missing))
        for index, item in enumerate(data if listed else [data])
        for name in [f"Item {index}" if listed else "The data"]
    ]
    if not signals:
        raise InputError("The data is empty.")
    return signals


def as_batches(
    data: Any, axes: str | None, ndim: int | None, allow_missing: bool = False
) -> list[np.ndarray]:
    """Each as (N, C, *spatial)."""
    laid = (laid_out(signal, axes, ndim) for signal in as_signals(data, allow_missing))
    return [layout.to_batch(array) for array, layout, _ in laid]


def laid_out(
    signal: Signal, axes: str | None, ndim: int | None
) -> tuple[np.ndarray, Layout, dict[str, int]]:
    """The array with one axis for its examples, its layout, and the file's axes that this one
    joins.

    The stated axes come first, then the file's own, and then what the shape suggests. Axes stated
    for a whole set, such as SYX, also serve for each of its single pictures.
    """
    array = signal.array
    own = signal.axes
    joined = {}
    if axes and own and len(axes) == array.ndim + 1:
        axes = axes.upper().replace("S", "")
    if not axes and own:
        spatial = [axis for axis in "XYZTS" if axis in own][: ndim or 2]
        if set(own) <= {"T", "Z", "S"}:
            spatial = list(own[:1])
        if ndim == 2 and own == "XS":
            axes = "YX"
        elif (ndim or 2) > len(spatial) or "S" not in spatial:
            axes = "".join(a if a in spatial or a == "C" else "S" for a in own)
        else:
            axes = own.replace("S", "Z" if "Z" not in own else "T") if ndim and ndim > 2 else own
    if axes and "S" in (axes := axes.upper()) and len(axes) == array.ndim:
        first = axes.index("S")
        last = axes.rindex("S") + 1
        if set(axes[first:last]) == {"S"}:
            letters = (
                own[first:last] if own and len(set(own)) == len(axes) else "STZ"[: last - first]
            )
            joined = dict(zip(letters, array.shape[first:last], strict=False))
            array = array.reshape(*array.shape[:first], -1, *array.shape[last:])
            axes = axes[: first + 1] + axes[last:]
    try:
        return array, Layout.of(array.shape, axes, ndim), joined
    except InputError as error:
        raise InputError(f"{signal.name}: {error}") from None


def signal_ndim(operator: Operator, signals: list[Signal], many: bool) -> int | None:
    """How many spatial axes the signals have, as far as the operator and their shape tell.

    If they must be `many`, a lone table that the operator cannot cut into patches holds vectors.
    """
    shape = signals[0].array.shape
    ndim = operator.signal_ndim(shape)
    table = len(signals) == 1 and len(shape) == 2 and signals[0].axes in (None, "XS")
    return ndim or (1 if many and table and not operator.sampling_stride(2) else None)


def as_vectors(signals: list[Signal], ndim: int | None) -> list[Signal]:
    """Rows of a few numbers are vectors, not one series in colour."""
    plain = ndim == 1 and all(x.array.ndim == 2 and not x.axes for x in signals) and not signals[1:]
    return [replace(x, axes="SX") for x in signals] if plain else signals
