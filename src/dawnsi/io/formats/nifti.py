"""NIfTI, with its axes in the file's order, X first, as NiBabel has them."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from dawnsi import memory
from dawnsi.io.signal import MICRONS, Signal, SpatialMetadata, axis_order
from dawnsi.layout import check_size


class _Reversed:
    """The file's data with its slowest axis first, so that it can be read slab by slab."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self.shape = data.shape[::-1]
        self.dtype = data.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        data = self._data
        if index is not ...:
            data = data[..., index]
        part = np.asarray(data).T
        if part.dtype.kind == "f" and self.dtype.itemsize < 8:
            return part.astype(np.float32)
        return part


def read(path: Path, key: str | None, split: str | None) -> Signal:
    image: Any = nibabel.load(path, mmap=False, keep_file_open=True)
    check_size(path, image.shape)
    array = memory.frozen(_Reversed(image.dataobj)).T
    image.dataobj._opener.close_if_mine()
    while array.ndim > 2 and array.shape[-1] == 1:
        array = array[..., 0]
    axes = "XYZTC"[: array.ndim]
    spacing = dict(zip("XYZT", map(float, image.header.get_zooms()), strict=False))
    unit = image.header.get_xyzt_units()[0].replace("unknown", "")
    metadata = SpatialMetadata(spacing, unit, affine=image.affine, native={"nifti": image.header})
    return Signal(str(path), array, axes, metadata=metadata)


def write(path: Path, array: np.ndarray, axes: str, metadata: SpatialMetadata) -> None:
    """Space comes first, and then time, samples, examples and colour."""
    array = array.transpose(axis_order(axes, "XYZTSRC"))
    spatial_ndim = sum(axis in "XYZ" for axis in axes)
    if array.ndim > spatial_ndim:
        array = np.expand_dims(array, tuple(range(spatial_ndim, 3)))
    unit = "mm"
    if metadata.length_unit in MICRONS and MICRONS[metadata.length_unit] < MICRONS["mm"]:
        unit = "micron"
    affine = metadata.affine
    if affine is None:
        affine = np.diag([*(metadata.lengths_in(unit).get(axis, 1) for axis in "XYZ"), 1])
    image = nibabel.Nifti1Image(array, affine, metadata.native.get("nifti"), dtype=array.dtype)
    image.header["cal_min"] = image.header["cal_max"] = 0
    if metadata.length_unit in MICRONS and "nifti" not in metadata.native:
        image.header.set_xyzt_units(unit, image.header.get_xyzt_units()[1])
    image.to_filename(path)
