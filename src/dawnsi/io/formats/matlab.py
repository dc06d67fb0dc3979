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
    if scipy.io.matlab.matfile_version(path)[0] == 2:  # version 7.3 is HDF5, with its axes reversed
        hdf5 = needed("dawnsi.io.formats.hdf5", "hdf5")
        with hdf5.h5py.File(path) as file:
            keys = [name.replace("/", ".") for name in hdf5.numeric(file) if name[0] != "#"]
            dataset = file[picked(path, key, keys, split).replace(".", "/")]
            return _signal(path, hdf5.loaded(path, dataset).T.squeeze())

    fields = dict(_flattened(scipy.io.loadmat(path, simplify_cells=True), ""))
    keys = [
        name
        for name, x in fields.items()
        if np.ndim(x) and getattr(x, "dtype", np.dtype(object)).kind in "biufc"
    ]
    scans = [name for name in keys if name.removesuffix("sinogram") + "parameters.angles" in keys]
    key = picked(path, key, keys, scans[0] if len(scans) == 1 else split)
    if key not in scans:
        return _signal(path, fields[key])

    prefix = key.removesuffix("sinogram") + "parameters."
    facts = {name.removeprefix(prefix): x for name, x in fields.items() if name.startswith(prefix)}
    geometry = {
        "name": "fanbeam",
        "angles": facts["angles"],
        "source": facts["distanceSourceOrigin"],
        "distance": facts["distanceSourceDetector"],
        "pitch": facts.get("pixelSizePost", facts["pixelSize"]),
    }
    metadata = SpatialMetadata(length_unit=facts.get("distanceUnit", ""))
    return Signal(str(path), fields[key], "YX", metadata=metadata, scan={"operator": geometry})


def _signal(path: Path, array: Any) -> Signal:
    """MATLAB stacks pictures along the last axis, and NumPy along the first."""
    shape = array.shape
    stacked = len(shape) == 3 and shape[2] > 4 and (shape[1] != shape[2] or shape[0] == shape[1])
    return Signal(str(path), array, "YXZ" if stacked else None)


def _flattened(struct: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif not name.startswith("__") and not isinstance(value, list):
            yield prefix + name, value


def write(path: Path, array: np.ndarray, axes: str, metadata: SpatialMetadata) -> None:
    if array.nbytes >= 2**31:
        raise InputError("A MATLAB file holds up to 2 GB. Use --format h5, which MATLAB reads too.")
    name = path.stem if path.stem.isidentifier() and path.stem.isascii() else "data"
    scipy.io.savemat(path, {name.lstrip("_") or "data": array}, oned_as="column")
