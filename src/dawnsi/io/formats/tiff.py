"""TIFF, with the axes and the spacing that ImageJ and OME record."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from dawnsi import memory
from dawnsi.errors import InputError, format_shape
from dawnsi.io.formats.pictures import PICTURE
from dawnsi.io.signal import Signal, SpatialMetadata, axis_order, conversion
from dawnsi.layout import MAX_PIXELS, check_size

_UNITS = {tifffile.RESUNIT.CENTIMETER: "cm", tifffile.RESUNIT.INCH: "inch"}
_AXES = {"T": "T", "Z": "Z", "Y": "Y", "X": "X", "C": "C", "S": "C"}  # from tifffile's letters


def read(path: Path, key: str | None, split: str | None) -> Signal:
    with tifffile.TiffFile(path) as file:
        pixels, tiff_axes = _read_series(path, file)
        page = file.pages.first
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
            assert page.colormap is not None
            pixels = (page.colormap.T[pixels] >> 8).astype(np.uint8)
            tiff_axes += "S"
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
            pixels = ~pixels
        imagej = file.imagej_metadata or {}
        if imagej.get("cf") == 0:  # a straight-line calibration
            pixels = np.float32(imagej.get("c0", 0)) + np.float32(imagej.get("c1", 1)) * pixels
        axes = _signal_axes(file, tiff_axes, pixels.shape)
        return Signal(str(path), pixels, axes, metadata=_spatial_metadata(file))


def _read_series(path: Path, file: tifffile.TiffFile) -> tuple[np.ndarray, str]:
    """All series but the thumbnails as one array, and its axes in tifffile's letters."""
    first = file.series[0]
    page = file.pages.first
    for series in file.series:
        if series.shape != first.shape and not series.keyframe.is_reduced:
            raise InputError(
                f"{path} holds images of {format_shape(first.shape)} and "
                f"{format_shape(series.shape)}. Save each size in a file of its own."
            )
    stack = [series for series in file.series if series.shape == first.shape]
    shape = (len(stack), *first.shape)
    check_size(path, (page.imagelength, page.imagewidth), MAX_PIXELS)
    check_size(path, shape)
    pixels = memory.allocate(shape, first.dtype, on_disk=True)
    for series, target in zip(stack, pixels, strict=True):
        series.asarray(out=target)
    memory.release(pixels)
    if len(stack) > 1:
        return pixels, "I" + first.axes
    return pixels[0], first.axes


def _signal_axes(file: tifffile.TiffFile, tiff_axes: str, shape: tuple[int, ...]) -> str | None:
    """Our letters for those of tifffile, where S is colour and Q is unknown."""
    # tifffile labels any plain array of 3 or 4 planes as colour, and of others as unknown.
    if file.is_shaped and (tiff_axes[0] == "S" or "Q" in tiff_axes):
        return None
    if tiff_axes == "YXS" and (shape[-1] == 3 or any(file.pages.first.extrasamples)):
        return PICTURE
    axes = "".join(_AXES.get(axis, "S") for axis in tiff_axes)
    if axes.count("C") > 1:
        return None
    return axes


def _spatial_metadata(file: tifffile.TiffFile) -> SpatialMetadata:
    if file.is_ome:
        return _ome_spatial_metadata(file)
    return _imagej_spatial_metadata(file)


def _ome_spatial_metadata(file: tifffile.TiffFile) -> SpatialMetadata:
    image = tifffile.xml2dict(file.ome_metadata or "")["OME"]["Image"]
    if isinstance(image, list):
        image = image[0]
    pixels = image["Pixels"]
    keys = {axis: f"PhysicalSize{axis}" for axis in "XYZ"} | {"T": "TimeIncrement"}
    spacing = {axis: float(pixels[key]) for axis, key in keys.items() if key in pixels}
    unit = ""
    if "X" in spacing:
        unit = pixels.get("PhysicalSizeXUnit", "µm")
    for axis in spacing.keys() & {"Y", "Z"}:
        spacing[axis] *= conversion(pixels.get(f"PhysicalSize{axis}Unit", "µm"), unit)
    return SpatialMetadata(spacing, unit, native={"tiff": "ome"})


def _imagej_spatial_metadata(file: tifffile.TiffFile) -> SpatialMetadata:
    """From ImageJ's description if there is one, and from the resolution tags."""
    page = file.pages.first
    imagej = file.imagej_metadata or {}
    keys = {"Z": "spacing", "T": "finterval"}
    spacing = {axis: float(imagej[key]) for axis, key in keys.items() if key in imagej}
    unit = _unescape(imagej.get("unit") or _UNITS.get(page.resolutionunit, ""))  # type: ignore[call-overload]
    if page.resolution != (1, 1) or "unit" in imagej:
        spacing |= {axis: 1 / x for axis, x in zip("XY", page.resolution, strict=True) if x}
    for axis in spacing.keys() & {"Y", "Z"}:
        axis_unit = _unescape(imagej.get(f"{axis.lower()}unit", unit))
        spacing[axis] *= conversion(axis_unit, unit)
    if not spacing:
        unit = ""
    value_unit = ""
    if not imagej.get("cf"):  # only a straight-line calibration is applied
        value_unit = str(imagej.get("vunit", ""))
    return SpatialMetadata(spacing, unit, value_unit)


def _unescape(unit: object) -> str:
    return str(unit).replace("\\u00B5", "µ")


def write(path: Path, array: np.ndarray, axes: str, metadata: SpatialMetadata) -> None:
    """As an ImageJ hyperstack if the axes and the spacing call for one, or OME if the input was."""
    if array.ndim == 1:  # a TIFF page has two axes, so a series is one row
        array = array[None]
        axes = "YX"
    if "Y" in axes and axes.index("X") < axes.index("Y"):
        order = axis_order(axes, "SRTZYXC")
        array = array.transpose(order)
        axes = "".join(axes[i] for i in order)
    tiff_axes = axes.replace("S", "I")
    photometric = "minisblack"
    if axes.endswith("YXC") and array.shape[-1] == 3:
        tiff_axes = tiff_axes[:-1] + "S"
        photometric = "rgb"
    options: dict[str, Any] = {"metadata": {"axes": tiff_axes}, "photometric": photometric}
    if {"X", "Y"} <= metadata.spacing.keys():
        options["resolution"] = (1 / metadata.spacing["X"], 1 / metadata.spacing["Y"])
    if metadata.spacing or metadata.value_unit or set(axes) & {"T", "Z"}:
        options |= _hyperstack(array, axes, metadata)
        if "order" in options:
            array = array.transpose(options.pop("order"))
            options["photometric"] = "minisblack"
    options["bigtiff"] = array.nbytes > 2**32 - 2**25 and "imagej" not in options
    if array.nbytes < memory.SMALL:
        tifffile.imwrite(path, array, **options)
    else:
        _write_in_slabs(path, array, options)


def _write_in_slabs(path: Path, array: np.ndarray, options: dict[str, Any]) -> None:
    offset = tifffile.imwrite(
        path, shape=array.shape, dtype=array.dtype, returnoffset=True, **options
    )
    with path.open("r+b") as file:
        file.seek(offset[0])  # type: ignore[index]
        file.writelines(np.ascontiguousarray(slab).tobytes() for slab in memory.slabs(array))


def _hyperstack(array: np.ndarray, axes: str, metadata: SpatialMetadata) -> dict[str, Any]:
    """Viewers know T, Z, C, Y and X. Examples and samples take whichever of T and Z is free."""
    free = [axis for axis in "TZ" if axis not in axes]
    counting = [axis for axis in axes if axis in "SR"]
    if len(counting) > len(free) or "Y" not in axes:
        return {}
    renamed = axes.translate(str.maketrans(dict(zip(counting, free, strict=False))))
    order = axis_order(renamed, "TZCYX")
    tags: dict[str, Any] = {"axes": "".join(renamed[i] for i in order)}
    spacing = {axis: x for axis, x in metadata.spacing.items() if axis in axes}
    fits_imagej = array.dtype == np.float32 and math.prod(array.shape) < 2**30
    if metadata.native.get("tiff") == "ome" or not fits_imagej:
        tags |= _ome_tags(spacing, metadata.length_unit)
        return {"ome": True, "metadata": tags, "order": order}
    tags |= _imagej_tags(spacing, metadata)
    return {"imagej": True, "metadata": tags, "order": order}


def _imagej_tags(spacing: dict[str, float], metadata: SpatialMetadata) -> dict[str, Any]:
    """ImageJ's description holds only printable ASCII."""
    tags = {
        "spacing": spacing.get("Z"),
        "finterval": spacing.get("T"),
        "unit": metadata.length_unit.replace("µ", "\\u00B5"),
        "vunit": metadata.value_unit,
    }
    return {key: x for key, x in tags.items() if x and str(x).isascii() and str(x).isprintable()}


def _ome_tags(spacing: dict[str, float], length_unit: str) -> dict[str, Any]:
    tags: dict[str, Any] = {}
    for axis, step in spacing.items():
        if axis == "T":
            tags["TimeIncrement"] = step
        else:
            tags[f"PhysicalSize{axis}"] = step
            tags[f"PhysicalSize{axis}Unit"] = _ome_unit(length_unit)
    return tags


def _ome_unit(unit: str) -> str:
    return {"micron": "µm", "um": "µm", "inch": "in", "": "pixel"}.get(unit, unit)
