"""Write arrays of floats, and summaries."""

from pathlib import Path
from typing import Any

import numpy as np
import pydantic_core

from dawnsi.errors import InputError
from dawnsi.io.formats import MODULES, module_for, suffix_of
from dawnsi.io.signal import Frame

FORMATS = {
    suffix[1:]: {".tiff": ".tif", ".hdf5": ".h5", ".hdf": ".h5", ".txt": ".csv"}.get(suffix, suffix)
    for suffix, module in MODULES.items()
    if module not in ("pictures", "dicom")
}
"""The formats that hold floats, and the suffix that results get."""


def format_of(path: Path) -> str | None:
    name = suffix_of(path)[1:]
    return name if name in FORMATS else None


def result_suffix(name: str) -> str:
    """For a format's name, once it is sure that the format can be written."""
    if (suffix := FORMATS.get(name.lower().lstrip("."))) is None:
        raise InputError(
            f"There is no format '{name}' that holds floats. Use npy, npz, tif, nii, nii.gz, h5, "
            "mat, nc or csv."
        )
    module_for(suffix)
    return suffix


def write_array(path: Path, array: np.ndarray, axes: str, frame: Frame | None = None) -> None:
    """In the format that the suffix names, with as much of `axes` and `frame` as that can hold."""
    module_for(suffix_of(path)).write(path, array, axes, frame or Frame())


def write_json(path: Path, document: Any) -> None:
    """Strict JSON: what is not a finite number becomes null."""
    path.write_bytes(pydantic_core.to_json(document, indent=2, inf_nan_mode="null") + b"\n")
