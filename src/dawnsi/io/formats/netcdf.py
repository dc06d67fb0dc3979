"""NetCDF. Packed values are unpacked, and fill values are missing."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import xarray

from dawnsi import memory
from dawnsi.io.formats import picked
from dawnsi.io.signal import Signal, SpatialMetadata
from dawnsi.layout import check_size

_NAMES = {"T": "t|time.*", "Z": "z|depth|height|p?lev.*", "Y": "y|lat.*", "X": "x|lon.*"}
_NAMES |= {"C": "band|channel|rgb"}


def _letter(dimension: str) -> str:
    """The axis that a dimension's name suggests, or an empty string."""
    for letter, pattern in _NAMES.items():
        if re.fullmatch(pattern, dimension.lower()):
            return letter
    return ""


def _axes(dimensions: Sequence[Hashable]) -> str:
    """Unknown and ambiguous dimensions take the unused letters, from the last axis backwards."""
    letters = [_letter(str(name)) for name in dimensions]
    unique = {letter for letter in letters if letter and letters.count(letter) == 1}
    unused = (letter for letter in "XYZTSSS" if letter not in unique)
    for index in reversed(range(len(letters))):
        if letters[index] not in unique:
            letters[index] = next(unused)
    return "".join(letters)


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
    axes = _axes(variable.dims)
    native = {"netcdf": (variable.dims, coordinates)}
    metadata = SpatialMetadata(value_unit=str(variable.attrs.get("units", "")), native=native)
    return Signal(str(path), array, axes, metadata=metadata)


def write(path: Path, array: np.ndarray, axes: str, metadata: SpatialMetadata) -> None:
    names, coordinates = metadata.native.get("netcdf", ((), xarray.Dataset()))
    dims = _dimension_names(axes, names)
    sizes = dict(zip(dims, array.shape, strict=True))
    kept = {name: x for name, x in coordinates.coords.items() if x.sizes.items() <= sizes.items()}
    attributes = {}
    if metadata.value_unit:
        attributes["units"] = metadata.value_unit
    xarray.DataArray(array, kept, dims, path.stem, attributes).to_netcdf(path, engine="h5netcdf")


def _dimension_names(axes: str, input_names: Sequence[str]) -> list[str]:
    """The input's names, if it had one for each axis but that of the samples."""
    defaults = {"S": "example", "R": "sample", "C": "channel", "T": "time"}
    names = [defaults.get(axis, axis.lower()) for axis in axes]
    positions = [index for index, axis in enumerate(axes) if axis != "R"]
    if len(input_names) == len(positions):
        for index, name in zip(positions, input_names, strict=True):
            names[index] = name or names[index]
    return names
