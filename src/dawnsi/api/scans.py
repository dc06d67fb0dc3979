"""`dawnsi.read_scan`: from what a CT scanner saves to sinograms and their geometry."""

import os
from typing import Any, NamedTuple

import numpy as np

from dawnsi import memory
from dawnsi.errors import InputError, format_shape
from dawnsi.io import Frame, Signal, read_signals
from dawnsi.layout import Layout
from dawnsi.model.settling import settled
from dawnsi.operators import OPERATORS, FanBeam, Radon
from dawnsi.scanning.rotation_axis import LEAST_ARC
from dawnsi.specs import spec_settings


class Scan(NamedTuple):
    sinograms: np.ndarray
    """Line integrals, as (angles, detectors) or (rows, angles, detectors). NaN is missing."""
    operator: Radon
    frame: Frame
    """Of the slices."""


def read_scan(
    source: Any,
    operator: Radon | str | None = None,
    *,
    counts: bool | None = None,
    flats: Any = None,
    darks: Any = None,
    axes: str | None = None,
) -> Scan:
    """Read a scan, and make it ready for `solve(scan.sinograms, scan.operator)`.

    Counts get their flats, darks and logarithm. Dead bins become NaN, and rings are suppressed.

    Args:
        source: A file or a folder, or an array as (angles, detectors) or (rows, angles, detectors).
        operator: The geometry, or as a spec only what to add to the file's, as in "radon:size=512".
            Unless it says otherwise, the slice is as wide as the detector, and for counts the
            rotation axis is found.
        counts: Whether the values are transmitted counts. By default they are, unless the file
            says that it holds line integrals.
        flats, darks: The open and the shut beam: a number, one frame, or frames in place of angles.
        axes: Y for angles, X for detectors and S for rows. A stack of projections is "YSX".
    """
    signal = _one(source)
    stated = signal.scan or {"counts": True}
    axes = axes or ("YXS" if signal.axes == "YXZ" else None)
    array = _by_row(signal.name, signal.array, axes)
    counts = bool(stated.get("counts")) if counts is None else counts
    geometry = _geometry(operator, stated.get("operator", {}), array.shape, bool(signal.scan))
    if counts:
        flats, darks = (
            stated.get(name) if given is None else _frames(name, given, array.shape, axes)
            for name, given in (("flats", flats), ("darks", darks))
        )
        array = _line_integrals(signal.name, array, flats, darks)
        if geometry.center is None and geometry.covered_arc() >= LEAST_ARC:
            geometry = geometry.changed(center="auto")
    elif isinstance(geometry, FanBeam) and signal.scan:  # such a file is as the scanner left it
        from dawnsi.scanning.counts import cleaned

        array = cleaned(array.astype(np.float32))
    final: Any = settled(geometry, array.reshape(-1, 1, *array.shape[-2:]))
    unit = signal.frame.length_unit
    pixel = final.pixel if isinstance(final, FanBeam) else signal.frame.spacing.get("X")
    return Scan(
        array, final, Frame(dict.fromkeys("XY", pixel), unit) if pixel and unit else Frame()
    )


def _one(source: Any) -> Signal:
    """Several files are stacked, as when each holds one projection."""
    signals = read_signals(source, holes=True) if isinstance(source, str | os.PathLike) else source
    if not (isinstance(signals, list) and signals and isinstance(signals[0], Signal)):
        return Signal("The scan", np.asarray(source))
    if not signals[1:]:
        return signals[0]
    if signals[0].scan or {x.array.shape for x in signals} != {signals[0].array.shape[-2:]}:
        raise InputError("A scan is one file, or pictures of one size. Solve scans one by one.")
    stack = memory.allocate((len(signals), *signals[0].array.shape), signals[0].array.dtype, True)
    for target, signal in zip(stack, signals, strict=True):
        target[:] = signal.array
    return Signal(signals[0].name, stack, frame=signals[0].frame)


def _by_row(name: str, array: np.ndarray, axes: str | None) -> np.ndarray:
    if array.ndim not in (2, 3) or array.dtype.kind not in "iuf":
        raise InputError(
            f"{name} is {format_shape(array.shape)}. A scan is (angles, detectors), or "
            "(rows, angles, detectors), of real numbers."
        )
    layout = Layout.of(array.shape, axes or "SYX"[-array.ndim :], 2)
    return layout.to_batch(array)[slice(None) if layout.many else 0, 0]


def _frames(name: str, given: Any, scan: tuple[int, ...], axes: str | None) -> np.ndarray:
    """Flats or darks as (rows, frames, detectors), from the scan's own order or from one frame."""
    frames = np.atleast_1d(_one(given).array)
    if frames.ndim == len(scan):
        frames = _by_row(name, frames, axes)
    elif frames.ndim == 2:
        frames = (
            frames.T if axes and axes.upper().index("S") > axes.upper().index("X") else frames
        )[:, None]
    try:
        frames = frames.reshape(*[1] * (3 - frames.ndim), *frames.shape)
        return np.broadcast_to(frames, (scan[0] if scan[2:] else 1, frames.shape[1], scan[-1]))
    except ValueError:
        raise InputError(
            f"The {name} do not fit the scan. Give one frame, or several in the scan's own order."
        ) from None


def _geometry(operator: Any, stated: dict[str, Any], shape: tuple[int, ...], usual: bool) -> Radon:
    """`usual` allows a half turn to be assumed, where nothing gives the angles."""
    stated = dict(stated)
    name = stated.pop("name", Radon.name)
    given: dict[str, Any] = {}
    if isinstance(operator, str):
        asked, given = spec_settings(operator)
        name = name if asked == Radon.name else asked
    elif operator is not None:
        name = operator.name
        given = operator.settings()
        stated = {}
    elif not usual:
        raise InputError("Name the scan's geometry with --operator, as in radon:arc=180.")
    kind: Any = OPERATORS.get(name, object)
    if not issubclass(kind, Radon):
        raise InputError("A CT scan takes the operator radon or fanbeam.")
    if "arc" in given:
        stated.pop("angles", None)
    settings = {"angles": shape[-2], "detectors": shape[-1], "size": shape[-1]} | stated | given
    geometry = kind(**settings)
    geometry.signal_shape(shape[-2:])
    return geometry


def _line_integrals(name: str, array: np.ndarray, flats: Any, darks: Any) -> np.ndarray:
    from dawnsi.scanning.counts import line_integrals

    rows = array.reshape(-1, *array.shape[-2:])

    flats, darks = ([None] * len(rows) if x is None else x for x in (flats, darks))
    sinograms = memory.allocate(rows.shape, np.float32, on_disk=True)
    for target, *parts in zip(sinograms, rows, flats, darks, strict=True):
        target[:] = line_integrals(*parts)
        memory.release(rows)
        memory.release(sinograms)
    middle = sinograms[len(rows) // 2]
    dark = np.isnan(middle).mean() > 0.3
    if dark or -np.nanquantile(middle, 0.02) > 2 * np.nanquantile(middle, 0.98) + 0.2:
        raise InputError(
            f"{name} does not look like transmitted counts: "
            + (
                "much of it is at or below the dark level"
                if dark
                else "it is brightest in the middle"
            )
            + ". If it holds line integrals already, give --no-counts (counts=False)."
        )
    return sinograms.reshape(array.shape)
