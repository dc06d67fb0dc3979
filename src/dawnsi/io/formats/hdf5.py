"""HDF5, and within it the Data Exchange layout of CT scans."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dawnsi import memory
from dawnsi.errors import InputError
from dawnsi.io.formats import picked
from dawnsi.io.signal import MICRONS, Signal, SpatialMetadata
from dawnsi.layout import check_size

_SCAN = "exchange/data"


def numeric_keys(file: h5py.File) -> list[str]:
    """The names of the data sets that hold more than one real number."""
    names: list[str] = []
    file.visit(names.append)
    return [name for name in names if _is_numeric_array(file[name])]


def _is_numeric_array(node: Any) -> bool:
    if not isinstance(node, h5py.Dataset):
        return False
    return node.dtype.kind in "biuf" and (node.size or 0) > 1


def load_dataset(path: Path, dataset: h5py.Dataset) -> np.ndarray:
    check_size(path, dataset.shape)
    return memory.frozen(dataset)


def read(path: Path, key: str | None, split: str | None) -> Signal:
    if key:
        key = key.strip("/")
    with h5py.File(path) as file:
        keys = numeric_keys(file)
        preferred = _SCAN if _SCAN in keys else split
        key = picked(path, key, keys, preferred)
        dataset = file[key]
        array = load_dataset(path, dataset)
        axes = _text(dataset.attrs.get("axes", ""))
        if key == _SCAN and array.ndim == 3:
            return _scan(path, file["exchange"], array, axes)
        metadata = _spatial_metadata(dataset)
    if len(axes) == array.ndim and set(axes) <= set("STZYXC"):
        return Signal(str(path), array, axes, metadata=metadata)
    return Signal(str(path), array, metadata=metadata)


def _spatial_metadata(dataset: h5py.Dataset) -> SpatialMetadata:
    sizes = np.ravel(dataset.attrs.get("element_size_um", ())).tolist()
    spacing = dict(zip("XYZ", reversed(sizes), strict=False))
    value_unit = _text(dataset.attrs.get("units", ""))
    if not spacing:
        return SpatialMetadata(value_unit=value_unit)
    return SpatialMetadata(spacing, "µm", value_unit)


def _scan(path: Path, group: h5py.Group, array: np.ndarray, order: str) -> Signal:
    """As (rows, angles, detectors). Without angles, the format means an even half turn."""
    sinograms = _rows_first(array, order)
    scan: dict[str, Any] = {}
    for name, key in (("flats", "data_white"), ("darks", "data_dark")):
        if key in group and group[key].size:
            scan[name] = _rows_first(load_dataset(path, group[key]), order)
    if "theta" in group:
        angles = _degrees(group["theta"])
        views = sinograms.shape[1]
        if len(angles) != views:
            raise InputError(f"{path} has {len(angles)} angles for {views} views.")
        scan["operator"] = {"angles": angles}
    scan["counts"] = True
    return Signal(str(path), sinograms, "ZYX", scan=scan)


def _rows_first(projections: np.ndarray, order: str) -> np.ndarray:
    if projections.ndim == 2:
        return projections[:, None]
    if order.startswith("y"):
        return projections
    return projections.swapaxes(0, 1)


def _degrees(theta: h5py.Dataset) -> np.ndarray:
    """Angles with no unit are taken as radians if they span no more than about 2π."""
    angles = np.ravel(theta)
    unit = _text(theta.attrs.get("units", "")).lower()
    if unit.startswith("rad") or (not unit and np.ptp(angles) < 6.3):
        return np.degrees(angles)
    return angles


def write(path: Path, array: np.ndarray, axes: str, metadata: SpatialMetadata) -> None:
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(path.stem, array.shape, array.dtype)
        step = max(1, 2**22 // array[0].size)
        for start in range(0, len(array), step):
            dataset[start : start + step] = array[start : start + step]
            memory.release(array)
        dataset.attrs["axes"] = axes
        if metadata.value_unit:
            dataset.attrs["units"] = metadata.value_unit
        if metadata.length_unit in MICRONS and "X" in metadata.spacing:
            lengths = metadata.lengths_in("µm")
            dataset.attrs["element_size_um"] = [lengths.get(axis, 1) for axis in "ZYX"]


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value)
