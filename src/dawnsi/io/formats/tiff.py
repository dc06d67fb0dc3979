"""TIFF, with the axes and the spacing that ImageJ and OME record."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from dawnsi import memory
from dawnsi.errors import InputError, format_shape
from dawnsi.io.formats.pictures import PICTURE
from dawnsi.io.signal import Signal, SpatialMetadata, conversion
from dawnsi.layout import MAX_PIXELS, check_size

_UNITS = {tifffile.RESUNIT.CENTIMETER: "cm", tifffile.RESUNIT.INCH: "inch"}


def read(path: Path, key: str | None, split: str | None) -> Signal:
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        page = file.pages.first
        stack = [other for other in file.series if other.shape == series.shape]
        if others := [
            s for s in file.series if s.shape != series.shape and not s.keyframe.is_reduced
        ]:
            raise InputError(
                f"{path} holds images of {format_shape(series.shape)} and "
                f"{format_shape(others[0].shape)}. Save each size in a file of its own."
            )
        check_size(path, (page.imagelength, page.imagewidth), MAX_PIXELS)
        check_size(path, shape := (len(stack), *series.shape))
        pixels = memory.allocate(shape, series.dtype, on_disk=True)
        for part, target in zip(stack, pixels, strict=True):
            part.asarray(out=target)
        memory.release(pixels)
        pixels, axes = (pixels, "I" + series.axes) if stack[1:] else (pixels[0], series.axes)
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
            assert page.colormap is not None
            pixels = (page.colormap.T[pixels] >> 8).astype(np.uint8)
            axes = axes + "S"
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
            pixels = ~pixels
        if (facts := file.imagej_metadata or {}).get("cf") == 0:  # a straight-line calibration
            pixels = np.float32(facts.get("c0", 0)) + np.float32(facts.get("c1", 1)) * pixels
        named: str | None = "".join(a if a in "TZYXC" else "C" if a == "S" else "S" for a in axes)
        # tifffile labels any plain array of 3 or 4 planes as colour, and of others as unknown.
        if (file.is_shaped and (axes[0] in "SQ" or "Q" in axes)) or named.count("C") > 1:  # type: ignore[union-attr]
            named = None
        elif axes == "YXS" and (pixels.shape[-1] == 3 or any(page.extrasamples)):
            named = PICTURE
        return Signal(str(path), pixels, named, metadata=_spatial_metadata(file))


def _spatial_metadata(file: tifffile.TiffFile) -> SpatialMetadata:
    if file.is_ome:
        image = tifffile.xml2dict(file.ome_metadata or "")["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        keys = {axis: f"PhysicalSize{axis}" for axis in "XYZ"} | {"T": "TimeIncrement"}
        spacing = {axis: float(pixels[key]) for axis, key in keys.items() if key in pixels}
        unit = pixels.get("PhysicalSizeXUnit", "µm") if "X" in spacing else ""
        for axis in spacing.keys() & {"Y", "Z"}:
            spacing[axis] *= conversion(pixels.get(f"PhysicalSize{axis}Unit", "µm"), unit)
        return SpatialMetadata(spacing, unit, native={"tiff": "ome"})
    page = file.pages.first
    facts = file.imagej_metadata or {}
    spacing = {a: float(facts[k]) for a, k in (("Z", "spacing"), ("T", "finterval")) if k in facts}
    unit = str(facts.get("unit") or _UNITS.get(page.resolutionunit, "")).replace("\\u00B5", "µ")  # type: ignore[call-overload]
    if page.resolution != (1, 1) or "unit" in facts:
        spacing |= {axis: 1 / x for axis, x in zip("XY", page.resolution, strict=True) if x}
    for axis in spacing.keys() & {"Y", "Z"}:
        own = str(facts.get(f"{axis.lower()}unit", unit)).replace("\\u00B5", "µ")
        spacing[axis] *= conversion(own, unit)
    return SpatialMetadata(
        spacing, unit * bool(spacing), "" if facts.get("cf") else str(facts.get("vunit", ""))
    )


def write(path: Path, array: np.ndarray, axes: str, metadata: SpatialMetadata) -> None:
    """As an ImageJ hyperstack if the axes and the spacing call for one, or OME if the input was."""
    if "Y" in axes and axes.index("X") < axes.index("Y"):
        order = sorted(range(len(axes)), key=lambda i: "SRTZYXC".index(axes[i]))
        array = array.transpose(order)
        axes = "".join(axes[i] for i in order)
    colour = axes.endswith("YXC") and array.shape[-1] == 3
    named = axes[:-1] + "S" if colour else axes
    named = named[:-1].replace("S", "I") + named[-1] if colour else named.replace("S", "I")
    options: dict[str, Any] = {"metadata": {"axes": named}}
    if {"X", "Y"} <= metadata.spacing.keys():
        options["resolution"] = (1 / metadata.spacing["X"], 1 / metadata.spacing["Y"])
    if metadata.spacing or metadata.value_unit or set(axes) & {"T", "Z"}:
        options |= _hyperstack(array, axes, metadata)
        if "order" in options:
            array = array.transpose(options.pop("order"))
            colour = False
    pages = (np.ascontiguousarray(slab).tobytes() for slab in memory.slabs(array))
    options.setdefault("bigtiff", array.nbytes > 2**32 - 2**25 and "imagej" not in options)
    photometric = "rgb" if colour else "minisblack"
    if array.nbytes < memory.SMALL:
        tifffile.imwrite(path, array, photometric=photometric, **options)
        return
    offset = tifffile.imwrite(
        path,
        shape=array.shape,
        dtype=array.dtype,
        photometric=photometric,
        returnoffset=True,
        **options,
    )
    with path.open("r+b") as file:
        file.seek(offset[0])  # type: ignore[index]
        file.writelines(pages)


def _hyperstack(array: np.ndarray, axes: str, metadata: SpatialMetadata) -> dict[str, Any]:
    """Viewers know T, Z, C, Y and X. Examples and samples take whichever of T and Z is free."""
    free = [axis for axis in "TZ" if axis not in axes]
    counting = [axis for axis in axes if axis in "SR"]
    if len(counting) > len(free) or "Y" not in axes:
        return {}
    named = axes.translate(str.maketrans(dict(zip(counting, free, strict=False))))
    order = sorted(range(len(axes)), key=lambda i: "TZCYX".index(named[i]))
    facts: dict[str, Any] = {"axes": "".join(named[i] for i in order)}
    spacing = {axis: x for axis, x in metadata.spacing.items() if axis in axes}
    ome = metadata.native.get("tiff") == "ome" or array.dtype != np.float32
    if ome or math.prod(array.shape) >= 2**30:
        for axis, x in spacing.items():
            key = "TimeIncrement" if axis == "T" else f"PhysicalSize{axis}"
            facts |= {key: x} | (
                {f"{key}Unit": _ome_unit(metadata.length_unit)} if axis != "T" else {}
            )
        return {"ome": True, "metadata": facts, "order": order}
    unit = metadata.length_unit.replace("µ", "\\u00B5")
    known = {"spacing": spacing.get("Z"), "finterval": spacing.get("T"), "unit": unit}
    known |= {"vunit": metadata.value_unit}
    facts |= {key: x for key, x in known.items() if x and str(x).isascii() and str(x).isprintable()}
    return {"imagej": True, "metadata": facts, "order": order}


def _ome_unit(unit: str) -> str:
    return {"micron": "µm", "um": "µm", "inch": "in", "": "pixel"}.get(unit, unit)
