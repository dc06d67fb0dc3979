"""A raw scan: its geometry, from what the file and the user state, and its line integrals."""

from typing import Any

import numpy as np

from dawnsi import memory
from dawnsi.errors import InputError
from dawnsi.operators.ct.counts import cleaned, line_integrals
from dawnsi.operators.ct.fan_beam import FanBeam
from dawnsi.operators.ct.radon import Radon
from dawnsi.operators.ct.rotation_axis import MIN_ARC
from dawnsi.registry import OPERATORS


def scan_geometry(
    name: str, from_file: dict[str, Any], from_user: dict[str, Any], shape: tuple[int, ...]
) -> Radon:
    """The user's settings come first, then the file's, then the sinogram's `shape`."""
    settings = dict(from_file)
    file_name = settings.pop("name", Radon.name)
    kind = OPERATORS.find(file_name if name == Radon.name else name)
    if kind is None or not issubclass(kind, Radon):
        raise InputError("A CT scan takes the operator radon or fanbeam.")
    if "arc" in from_user:
        settings.pop("angles", None)
    sizes = {"angles": shape[-2], "detectors": shape[-1], "size": shape[-1]}
    geometry = kind(**sizes | settings | from_user)
    geometry.signal_shape(shape[-2:])
    return geometry


def with_unknown_axis(geometry: Radon) -> Radon:
    """A raw scan's rotation axis is found, unless it is stated or the arc is too short."""
    if geometry.center is None and geometry.covered_arc() >= MIN_ARC:
        return geometry.changed(center="auto")
    return geometry


def stored_line_integrals(sinogram: np.ndarray, geometry: Radon) -> np.ndarray:
    """A fan-beam file holds them as the scanner left them, with the beam's drift and stripes."""
    return cleaned(sinogram.astype(np.float32)) if isinstance(geometry, FanBeam) else sinogram


def pixel_size(geometry: Radon, detector_pitch: float | None) -> float | None:
    """The width of a slice's pixel, in the scan's unit of length, if that is known."""
    return geometry.pixel if isinstance(geometry, FanBeam) else detector_pitch


def scan_line_integrals(name: str, array: np.ndarray, flats: Any, darks: Any) -> np.ndarray:
    """For counts as (angles, detectors) or (rows, angles, detectors), a row at a time."""
    rows = array.reshape(-1, *array.shape[-2:])

    flats, darks = ([None] * len(rows) if x is None else x for x in (flats, darks))
    sinograms = memory.allocate(rows.shape, np.float32, on_disk=True)
    for target, *parts in zip(sinograms, rows, flats, darks, strict=True):
        target[:] = line_integrals(*parts)
        memory.release(rows)
        memory.release(sinograms)
    middle = sinograms[len(rows) // 2]
    if np.isnan(middle).mean() > 0.3:
        cause = "much of it is at or below the dark level"
    elif -np.nanquantile(middle, 0.02) > 2 * np.nanquantile(middle, 0.98) + 0.2:
        cause = "it is brightest in the middle"
    else:
        return sinograms.reshape(array.shape)
    raise InputError(
        f"{name} does not look like transmitted counts: {cause}. If it holds line integrals "
        "already, give --no-counts (counts=False)."
    )
