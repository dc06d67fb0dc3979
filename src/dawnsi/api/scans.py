"""`dawnsi.read_scan`: from what a CT scanner saves to sinograms and their geometry."""

import os
from typing import Any, NamedTuple

import numpy as np

from dawnsi import memory
from dawnsi.errors import InputError, format_shape
from dawnsi.io import Frame, Signal, read_one
from dawnsi.model.settling import settled
from dawnsi.operators import OPERATORS, FanBeam, Radon
from dawnsi.solvers.rotation_axis import LEAST_ARC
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
) -> Scan:
    """Read a scan, and make it ready for `solve(scan.sinograms, scan.operator)`.

    Counts get their flats, darks and logarithm. Dead bins become NaN, and rings are suppressed.

    Args:
        source: A file, or an array as (angles, detectors) or (rows, angles, detectors).
        operator: The geometry, or as a spec only what to add to the file's, as in "radon:size=512".
            Unless it says otherwise, the slice is as wide as the detector, and for counts the
            rotation axis is found.
        counts: Whether the values are transmitted counts. By default they are, unless the file
            says that it holds line integrals.
        flats, darks: Images of the open and the shut beam, as (frames, detectors) or
            (rows, frames, detectors).
    """
    signal = read_one(source, holes=True) if isinstance(source, str | os.PathLike) else source
    signal = signal if isinstance(signal, Signal) else Signal("The scan", np.asarray(source))
    stated, array = signal.scan or {"counts": True}, signal.array
    if array.ndim not in (2, 3) or array.dtype.kind not in "iuf":
        raise InputError(
            f"{signal.name} is {format_shape(array.shape)}. A scan is (angles, detectors), or "
            "(rows, angles, detectors), of real numbers."
        )
    counts = bool(stated.get("counts")) if counts is None else counts
    geometry = _geometry(operator, stated.get("operator", {}), array.shape, bool(signal.scan))
    if counts:
        flats, darks = (
            stated.get(k) if x is None else x for k, x in (("flats", flats), ("darks", darks))
        )
        array = _line_integrals(signal.name, array, flats, darks)
        if geometry.center is None and geometry.covered_arc() >= LEAST_ARC:
            geometry = geometry.changed(center="auto")
    elif signal.scan and array.ndim == 2:
        from dawnsi.solvers.counts import cleaned

        array = cleaned(array.astype(np.float32))
    final: Any = settled(geometry, array.reshape(-1, 1, *array.shape[-2:]))
    frame = Frame()
    if isinstance(final, FanBeam) and (unit := signal.frame.length_unit):
        frame = Frame(dict.fromkeys("XY", final.pixel), unit)
    return Scan(array, final, frame)


def _geometry(operator: Any, stated: dict[str, Any], shape: tuple[int, ...], usual: bool) -> Radon:
    """`usual` allows a half turn to be assumed, where nothing gives the angles."""
    stated = dict(stated)
    name = stated.pop("name", Radon.name)
    given: dict[str, Any] = {}
    if isinstance(operator, str):
        asked, given = spec_settings(operator)
        name = name if asked == Radon.name else asked
    elif operator is not None:
        name, given, stated = operator.name, operator.settings(), {}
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
    from dawnsi.solvers.counts import line_integrals

    rows = array.reshape(-1, *array.shape[-2:])

    def by_row(frames: Any) -> Any:
        if frames is None:
            return [None] * len(rows)
        frames = np.atleast_2d(frames)
        if frames.shape[-1] != rows.shape[-1] or (frames.ndim == 3 and len(frames) != len(rows)):
            raise InputError(f"Flats or darks of {format_shape(frames.shape)} do not fit {name}.")
        return np.broadcast_to(frames, (len(rows), *frames.shape[-2:]))

    sinograms = memory.allocate(rows.shape, np.float32, on_disk=True)
    for target, *parts in zip(sinograms, rows, by_row(flats), by_row(darks), strict=True):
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
            + ". If it holds line integrals already, leave out --counts (counts=False)."
        )
    return sinograms.reshape(array.shape)
