"""`dawnsi.read_scan`: from what a CT scanner saves to sinograms and their geometry."""

import os
from typing import Any, NamedTuple

import numpy as np

from dawnsi import memory
from dawnsi.boundary import public
from dawnsi.errors import InputError, format_shape
from dawnsi.inference.resolve import sample_values
from dawnsi.io import Signal, SpatialMetadata, read_signals
from dawnsi.layout import Layout
from dawnsi.operators import Operator, Radon, Space
from dawnsi.specs import spec_settings


class Scan(NamedTuple):
    """A CT scan that is ready to solve."""

    sinograms: np.ndarray
    """Line integrals, as (angles, detectors) or (rows, angles, detectors). NaN is missing."""
    operator: Radon
    """The scan's geometry."""
    metadata: SpatialMetadata
    """The pixel size of the reconstructed slices, if the file states it."""


@public
def read_scan(
    source: Any,
    operator: Operator | str | None = None,
    *,
    counts: bool | None = None,
    flats: Any = None,
    darks: Any = None,
    axes: str | None = None,
) -> Scan:
    """Read a scan, and make it ready for `solve(scan.sinograms, scan.operator)`.

    Counts are corrected by their flats and darks, and their logarithm is taken. Dead bins become
    NaN, and rings are suppressed.

    Args:
        source: A file or a folder, or an array as (angles, detectors) or (rows, angles, detectors).
        operator: The geometry, or as a spec only what to add to the file's, as in "radon:size=512".
            Unless it says otherwise, the slice is as wide as the detector, and for counts the
            rotation axis is found.
        counts: Whether the values are transmitted counts. By default they are, unless the file
            says that it holds line integrals.
        flats, darks: The open and the shut beam: a number, one frame, or frames in place of angles.
        axes: Y for angles, X for detectors and S for rows. A stack of projections is "YSX".

    Returns:
        The `sinograms`, and their `operator` with its rotation axis and its size resolved.

    Examples:
        >>> import dawnsi, numpy as np
        >>> integrals = dawnsi.simulate(np.pad(np.full((16, 16), 0.1), 8), "radon:angles=60", 0)
        >>> scan = dawnsi.read_scan(1e4 * np.exp(-integrals), "radon:arc=180")
        >>> scan.sinograms.shape, round(scan.operator.center, 1)
        ((60, 46), 22.5)
    """
    from dawnsi.operators.ct import scan  # SciPy's filters take a while to import

    signal = _as_signal(source)
    stated = signal.scan or {"counts": True}
    if not axes and signal.axes == "YXZ":
        axes = "YXS"
    array = _by_row(signal.name, signal.array, axes)
    name, from_file, from_user = _stated_geometry(operator, signal)
    geometry = scan.scan_geometry(name, from_file, from_user, array.shape)
    if counts is None:
        counts = stated.get("counts")
    if counts:
        flats = stated.get("flats") if flats is None else _frames("flats", flats, array.shape, axes)
        darks = stated.get("darks") if darks is None else _frames("darks", darks, array.shape, axes)
        array = scan.scan_line_integrals(signal.name, array, flats, darks)
        geometry = scan.with_unknown_axis(geometry)
    elif signal.scan:
        array = scan.stored_line_integrals(array, geometry)
    batch = array.reshape(-1, 1, *array.shape[-2:])
    geometry = geometry.resolve(Space.of(batch), None, lambda: sample_values(batch))
    unit = signal.metadata.length_unit
    pixel = scan.pixel_size(geometry, signal.metadata.spacing.get("X"))
    if pixel and unit:
        return Scan(array, geometry, SpatialMetadata(dict.fromkeys("XY", pixel), unit))
    return Scan(array, geometry, SpatialMetadata())


def _as_signal(source: Any) -> Signal:
    """The one array in a source. Several files are stacked, as when each holds one projection."""
    signals = source
    if isinstance(source, str | os.PathLike):
        signals = read_signals(source, allow_missing=True)
    if not (isinstance(signals, list) and signals and isinstance(signals[0], Signal)):
        return Signal("The scan", np.asarray(source))
    if len(signals) == 1:
        return signals[0]
    if signals[0].scan or {x.array.shape for x in signals} != {signals[0].array.shape[-2:]}:
        raise InputError("A scan is one file, or pictures of one size. Solve scans one by one.")
    first = signals[0].array
    stack = memory.allocate((len(signals), *first.shape), first.dtype, on_disk=True)
    for target, signal in zip(stack, signals, strict=True):
        target[:] = signal.array
    return Signal(signals[0].name, stack, metadata=signals[0].metadata)


def _by_row(name: str, array: np.ndarray, axes: str | None) -> np.ndarray:
    """The array as (angles, detectors) or (rows, angles, detectors)."""
    if array.ndim not in (2, 3) or array.dtype.kind not in "iuf":
        raise InputError(
            f"{name} is {format_shape(array.shape)}. A scan is (angles, detectors), or "
            "(rows, angles, detectors), of real numbers."
        )
    layout = Layout.of(array.shape, axes or "SYX"[-array.ndim :], 2)
    rows = layout.to_batch(array)[:, 0]
    return rows if layout.many else rows[0]


def _frames(name: str, given: Any, scan: tuple[int, ...], axes: str | None) -> np.ndarray:
    """Flats or darks as (rows, frames, detectors), from the scan's own order or from one frame."""
    frames = np.atleast_1d(_as_signal(given).array)
    if frames.dtype.kind not in "iuf":
        raise InputError(f"The {name} must be a file, an array of real numbers, or one number.")
    if frames.ndim == len(scan):
        frames = _by_row(name, frames, axes)
    elif frames.ndim == 2:
        if axes and axes.upper().index("S") > axes.upper().index("X"):
            frames = frames.T
        frames = frames[:, None]
    rows = scan[0] if len(scan) == 3 else 1
    try:
        frames = frames.reshape(*[1] * (3 - frames.ndim), *frames.shape)
        return np.broadcast_to(frames, (rows, frames.shape[1], scan[-1]))
    except ValueError:
        raise InputError(
            f"The {name} do not fit the scan. Give one frame, or several in the scan's own order."
        ) from None


def _stated_geometry(operator: Any, signal: Signal) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The operator's name, and the settings from the file and from the user."""
    from_file = (signal.scan or {}).get("operator", {})
    if isinstance(operator, str):
        name, from_user = spec_settings(operator)
        return name, from_file, from_user
    if operator is not None:
        return operator.name, {}, operator.settings()
    if not signal.scan:
        raise InputError("Name the scan's geometry with --operator, as in radon:arc=180.")
    return Radon.name, from_file, {}
