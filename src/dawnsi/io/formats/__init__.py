"""One module a format. It has `read(path, key, split)` and, if it holds floats, `write`."""

import importlib
from pathlib import Path
from types import ModuleType

from dawnsi.errors import InputError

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


def suffix_of(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def module_for(suffix: str) -> ModuleType:
    name = MODULES[suffix]
    return needed(f"dawnsi.io.formats.{name}", name)


def needed(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This kind of file needs {error.name}, from dawnsi's extra '{extra}'. In the dawnsi "
            f"folder, run: pip install '.[{extra}]'"
        ) from None


def picked(path: Path, key: str | None, keys: list[str], preferred: str | None = None) -> str:
    """The array to read, of those that a file holds."""
    key = key or (keys[0] if len(keys) == 1 else preferred)
    if key not in keys:
        listed = ", ".join(keys[:30]) + ", …" * (len(keys) > 30)
        raise InputError(f"Pick an array of {path}, as {path}:KEY. It has: {listed or 'none'}.")
    return key
