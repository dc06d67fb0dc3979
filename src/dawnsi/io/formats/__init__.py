"""File formats, by suffix.

A format has `read(path, key, split)`, which gives a `Signal`. If it holds floats, it also has
`write(path, array, axes, metadata)`. The built-in ones are modules, imported on first use.
"""

import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

from dawnsi.errors import InputError
from dawnsi.registry import FORMATS

MODULES = {
    **dict.fromkeys((".npy", ".npz"), "numpy_files"),
    **dict.fromkeys((".png", ".jpg", ".jpeg"), "pictures"),
    **dict.fromkeys((".tif", ".tiff"), "tiff"),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "dicom"),
    **dict.fromkeys((".nii", ".nii.gz"), "nifti"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5"),
    ".mat": "matlab",
    ".nc": "netcdf",
    **dict.fromkeys((".csv", ".tsv", ".txt"), "table"),
}
FORMATS.add_built_in({suffix[1:]: module for suffix, module in MODULES.items()})


def suffix_of(path: Path) -> str:
    """In lower case. A double one, such as .nii.gz, counts if a format has it."""
    double = "".join(path.suffixes[-2:]).lower()
    if len(path.suffixes) > 1 and is_known(double):
        return double
    return path.suffix.lower()


def is_known(suffix: str) -> bool:
    return suffix[1:] in FORMATS or suffix[1:] in FORMATS.names()


def known_suffixes() -> str:
    return ", ".join(f".{name}" for name in FORMATS.names())


def module_for(suffix: str) -> Any:
    """The built-in module, or the plug-in, for a suffix that `is_known`."""
    if suffix in MODULES:
        return needed(f"dawnsi.io.formats.{MODULES[suffix]}", MODULES[suffix])
    return FORMATS.require(suffix[1:])


def needed(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which optional `extra` to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This kind of file needs {error.name}, from dawnsi's extra '{extra}'. In the dawnsi "
            f"folder, run: pip install '.[{extra}]'"
        ) from None


def picked(path: Path, key: str | None, keys: list[str], preferred: str | None = None) -> str:
    """The array to read, of those that a file holds."""
    if not key and len(keys) == 1:
        return keys[0]
    key = key or preferred
    if key not in keys:
        listed = ", ".join(keys[:30])
        if len(keys) > 30:
            listed += ", …"
        raise InputError(f"Pick an array of {path}, as {path}:KEY. It has: {listed or 'none'}.")
    return key
