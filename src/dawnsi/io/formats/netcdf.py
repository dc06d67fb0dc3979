"""NetCDF. Packed values are unpacked, and fill values are missing."""

import re
from pathlib import Path

import numpy as np
import xarray

from dawnsi import memory
from dawnsi.io.formats import picked
from dawnsi.io.signal import Signal, SpatialMetadata
from dawnsi.layout import check_size

_NAMES = {"T": "t|time.*", "Z": "z|depth|height|p?lev.*", "Y": "y|lat.*", "X": "x|lon.*"}
_NAMES |= {"C": "band|channel|rgb"}


def _letter(name: str) -> str:
    return next((x for x, pattern in _NAMES.items() if re.fullmatch(pattern, name.lower())), "")


def read(path: Path, key: str | None, split: str | None) -> Signal:
    options = {"decode_times": False, "decode_timedelta": False, "decode_coords": "all"}
    with xarray.open_dataset(path, cache=False, **options) as file:  # type: ignore[arg-type]
        keys = [
            str(name) for name, x in file.data_vars.items() if x.dtype.kind in "biuf" and x.size > 1
        ]
        variable = file[picked(path, key, keys, split)].squeeze()
        check_size(path, variable.shape)
        array = memory.frozen(variable)
        coordinates = variable.coords.to_dataset().load()
    named = [_letter(str(name)) for name in variable.dims]
    named = [x if named.count(x) == 1 else "" for x in named]
    spare = (letter for letter in "XYZTSSS" if letter not in named)
    axes = "".join(reversed([letter or next(spare) for letter in reversed(named)]))
    native = {"netcdf": (variable.dims, coordinates)}
    metadata = SpatialMetadata(value_unit=str(variable.attrs.get("units", "")), native=native)
    return Signal(str(path), array, axes, metadata=metadata)


def write(path: Path, array: np.ndarray, axes: str, metadata: SpatialMetadata) -> None:
    names, coordinates = metadata.native.get("netcdf", ((), xarray.Dataset()))
    usual = {"S": "example", "R": "sample", "C": "channel", "T": "time"}
    own = iter(names if len(names) == len(axes.replace("R", "")) else ())
    dims = [(axis != "R" and next(own, None)) or usual.get(axis, axis.lower()) for axis in axes]
    sizes = dict(zip(dims, array.shape, strict=True))
    kept = {name: x for name, x in coordinates.coords.items() if x.sizes.items() <= sizes.items()}
    units = {"units": metadata.value_unit} if metadata.value_unit else {}
    xarray.DataArray(array, kept, dims, path.stem, units).to_netcdf(path, engine="h5netcdf")
