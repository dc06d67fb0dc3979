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


def numeric(file: h5py.File) -> list[str]:
    names: list[str] = []
    file.visit(names.append)
    datasets = {name: x for name in names if isinstance(x := file[name], h5py.Dataset)}
    return [name for name, x in datasets.items() if x.dtype.kind in "biuf" and (x.size or 0) > 1]


def loaded(path: Path, dataset: h5py.Dataset) -> np.ndarray:
    check_size(path, dataset.shape)
    return memory.frozen(dataset)


def read(path: Path, key: str | None, split: str | None) -> Signal:
    with h5py.File(path) as file:
        keys = numeric(file)
        key = picked(path, key and key.strip("/"), keys, _SCAN if _SCAN in keys else split)
        dataset = file[key]
        array = loaded(path, dataset)
        axes = _text(dataset.attrs.get("axes", ""))
        if key == _SCAN and array.ndim == 3:
            return _scan(path, file["exchange"], array, axes)
        sizes = np.ravel(dataset.attrs.get("element_size_um", ())).tolist()
        spacing = dict(zip("XYZ", reversed(sizes), strict=False))
        metadata = SpatialMetadata(
            spacing, "µm" * bool(spacing), _text(dataset.attrs.get("units", ""))
        )
    named = len(axes) == array.ndim and set(axes) <= set("STZYXC")
    return Signal(str(path), array, axes if named else None, metadata=metadata)


def _scan(path: Path, group: h5py.Group, array: np.ndarray, order: str) -> Signal:
    """As (rows, angles, detectors). Without angles, the format means an even half turn."""

    def by_row(x: np.ndarray) -> np.ndarray:
        return x[:, None] if x.ndim == 2 else x if order.startswith("y") else x.swapaxes(0, 1)

    scan: dict[str, Any] = {
        ours: by_row(loaded(path, group[theirs]))
        for ours, theirs in (("flats", "data_white"), ("darks", "data_dark"))
        if theirs in group and group[theirs].size
    }
    if "theta" in group:
        angles = np.ravel(group["theta"])
        unit = _text(group["theta"].attrs.get("units", "")).lower()
        radians = unit.startswith("rad") or (not unit and np.ptp(angles) < 6.3)
        if len(angles) != by_row(array).shape[1]:
            raise InputError(f"{path} has {len(angles)} angles for {by_row(array).shape[1]} views.")
        scan["operator"] = {"angles": np.degrees(angles) if radians else angles}
    return Signal(str(path), by_row(array), "ZYX", scan=scan | {"counts": True})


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
            dataset.attrs["element_size_um"] = [metadata.lengths_in("µm").get(a, 1) for a in "ZYX"]


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
