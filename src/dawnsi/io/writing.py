"""Write arrays of floats, and summaries."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pydantic_core

from dawnsi.boundary import checked
from dawnsi.errors import InputError
from dawnsi.io.formats import MODULES, is_known, module_for, suffix_of
from dawnsi.io.signal import SpatialMetadata

_USUAL_SUFFIX = {".tiff": ".tif", ".hdf5": ".h5", ".hdf": ".h5", ".txt": ".csv"}
_READ_ONLY = ("pictures", "dicom")


def holds_floats(suffix: str) -> bool:
    if suffix in MODULES:
        return MODULES[suffix] not in _READ_ONLY
    return is_known(suffix) and hasattr(module_for(suffix), "write")


def format_of(path: Path) -> str | None:
    """The name of the file's format, if that holds floats."""
    suffix = suffix_of(path)
    if not holds_floats(suffix):
        return None
    return suffix[1:]


def result_suffix(name: str) -> str:
    """The usual suffix for a format's name. Fails if the format cannot be written."""
    suffix = "." + name.lower().lstrip(".")
    if not holds_floats(suffix):
        raise InputError(
            f"There is no format '{name}' that holds floats. Use npy, npz, tif, nii, nii.gz, h5, "
            "mat, nc or csv."
        )
    module_for(suffix)  # fails if an optional dependency is missing
    return _USUAL_SUFFIX.get(suffix, suffix)


@checked
def write_array(
    path: str | os.PathLike[str],
    array: np.ndarray,
    axes: str,
    metadata: SpatialMetadata | None = None,
) -> None:
    """Write an array, with as much of `axes` and `metadata` as the format can hold.

    Args:
        path: The file, whose suffix names the format. An existing file is replaced.
        array: The values.
        axes: One letter for each axis, such as "SYX". S counts examples, R counts samples, C is
            colour, and T, Z, Y and X are spatial.
        metadata: The spacing, units and position, such as those of the input's `Signal`.
    """
    file = Path(path)
    suffix = suffix_of(file)
    result_suffix(suffix[1:])  # fails if the format cannot be written
    if axes and len(axes) != array.ndim:
        raise InputError(f"The axes '{axes}' do not fit an array with {array.ndim} axes.")
    module_for(suffix).write(file, array, axes, metadata or SpatialMetadata())


def write_json(path: Path, document: Any) -> None:
    """Strict JSON: what is not a finite number becomes null."""
    path.write_bytes(pydantic_core.to_json(document, indent=2, inf_nan_mode="null") + b"\n")
