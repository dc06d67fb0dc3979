"""MATLAB files, and within them the CT scans of the Helsinki tomography toolbox."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from dawnsi.errors import InputError
from dawnsi.io.formats import needed, picked
from dawnsi.io.signal import Signal, SpatialMetadata


def read(path: Path, key: str | None, split: str | None) -> Signal:
    major_version, _ = scipy.io.matlab.matfile_version(path)
    if major_version == 2:
        return _read_hdf5(path, key, split)
    fields = dict(_flattened(scipy.io.loadmat(path, simplify_cells=True), ""))
    keys = [name for name, value in fields.items() if _is_numeric_array(value)]
    scans = [name for name in keys if name.removesuffix("sinogram") + "parameters.angles" in keys]
    preferred = scans[0] if len(scans) == 1 else split
    key = picked(path, key, keys, preferred)
    if key in scans:
        return _scan(path, fields, key)
    return _signal(path, fields[key])


def _read_hdf5(path: Path, key: str | None, split: str | None) -> Signal:
    """Version 7.3 is HDF5, with its axes reversed."""
    hdf5 = needed("dawnsi.io.formats.hdf5", "hdf5")
    with hdf5.h5py.File(path) as file:
        keys = [name.replace("/", ".") for name in hdf5.numeric_keys(file) if name[0] != "#"]
        key = picked(path, key, keys, split)
        array = hdf5.load_dataset(path, file[key.replace(".", "/")])
    return _signal(path, array.T.squeeze())


def _is_numeric_array(value: Any) -> bool:
    return np.ndim(value) > 0 and hasattr(value, "dtype") and value.dtype.kind in "biufc"


def _scan(path: Path, fields: dict[str, Any], key: str) -> Signal:
    prefix = key.removesuffix("sinogram") + "parameters."
    parameters = {
        name.removeprefix(prefix): value
        for name, value in fields.items()
        if name.startswith(prefix)
    }
    geometry = {
        "name": "fanbeam",
        "angles": parameters["angles"],
        "source": parameters["distanceSourceOrigin"],
        "distance": parameters["distanceSourceDetector"],
        "pitch": parameters.get("pixelSizePost", parameters["pixelSize"]),
    }
    metadata = SpatialMetadata(length_unit=parameters.get("distanceUnit", ""))
    return Signal(str(path), fields[key], "YX", metadata=metadata, scan={"operator": geometry})


def _signal(path: Path, array: Any) -> Signal:
    """MATLAB stacks pictures along the last axis, and NumPy along the first."""
    shape = array.shape
    stacked = len(shape) == 3 and shape[2] > 4 and (shape[1] != shape[2] or shape[0] == shape[1])
    if stacked:
        return Signal(str(path), array, "YXZ")
    return Signal(str(path), array)


def _flattened(struct: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif not name.startswith("__") and not isinstance(value, list):
            yield prefix + name, value


def write(path: Path, array: np.ndarray, axes: str, metadata: SpatialMetadata) -> None:
    if array.nbytes >= 2**31:
        raise InputError("A MATLAB file holds up to 2 GB. Use --format h5, which MATLAB reads too.")
    name = path.stem.lstrip("_")
    if not (name and path.stem.isidentifier() and path.stem.isascii()):
        name = "data"
    scipy.io.savemat(path, {name: array}, oned_as="column")
