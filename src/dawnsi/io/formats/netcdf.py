"""NetCDF. Packed values are unpacked, and fill values are missing."""

from pathlib import Path

import numpy as np
import xarray

from dawnsi import memory
from dawnsi.io.formats import picked
from dawnsi.io.signal import Frame, Signal
from dawnsi.layout import check_size


def read(path: Path, key: str | None, split: str | None) -> Signal:
    options = {"decode_times": False, "decode_timedelta": False, "decode_coords": "all"}
    with xarray.open_dataset(path, cache=False, **options) as file:  # type: ignore[arg-type]
        keys = [
            str(name) for name, x in file.data_vars.items() if x.dtype.kind in "biuf" and x.size > 1
        ]
        variable = file[picked(path, key, keys, split)].squeeze()
        check_size(path, variable.shape)
        array, coordinates = memory.frozen(variable), variable.coords.to_dataset().load()
    timed = variable.ndim > 2 and str(variable.dims[0]).lower() in ("time", "t")
    spatial = "TZYX"[max(4 - variable.ndim, 0) :]
    axes = "S" * (variable.ndim - 4) + ("T" + spatial[1:] if timed else spatial)
    native = {"netcdf": (dict(zip(axes, variable.dims, strict=True)), coordinates)}
    frame = Frame(value_unit=str(variable.attrs.get("units", "")), native=native)
    return Signal(str(path), array, axes, frame=frame)


def write(path: Path, array: np.ndarray, axes: str, frame: Frame) -> None:
    names, coordinates = frame.native.get("netcdf", ({}, xarray.Dataset()))
    usual = {"S": "example", "R": "sample", "C": "channel", "T": "time"}
    dims = [names.get(axis) or usual.get(axis, axis.lower()) for axis in axes]
    sizes = dict(zip(dims, array.shape, strict=True))
    kept = {name: x for name, x in coordinates.coords.items() if x.sizes.items() <= sizes.items()}
    units = {"units": frame.value_unit} if frame.value_unit else {}
    xarray.DataArray(array, kept, dims, path.stem, units).to_netcdf(path, engine="h5netcdf")
