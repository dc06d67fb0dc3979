"""Checks on the files that a command is about to write."""

import json
from collections.abc import Iterable
from pathlib import Path

from dawnsi.errors import InputError
from dawnsi.io import (
    FORMATS,
    OVERVIEW,
    SUMMARY,
    Signal,
    check_file,
    format_of,
    result_suffix,
    split_key,
)

ARRAYS = ("mean", "std", "lower", "upper", "samples")
_RESULTS = (*(name + suffix for name in ARRAYS for suffix in FORMATS.values()), SUMMARY, OVERVIEW)


def check_array_file(path: Path, overwrite: bool) -> None:
    if not (name := format_of(path)):
        raise InputError(f"The result is floats, which {path} cannot hold. Use .npy or .tif.")
    result_suffix(name)
    check_file(path, overwrite)


def earlier_results(folder: Path) -> list[str]:
    """The files that the last solve in `folder` says it wrote."""
    try:
        return [
            name
            for name in json.loads((folder / SUMMARY).read_bytes())["files"]
            if name in _RESULTS
        ]
    except (OSError, KeyError, TypeError, ValueError):
        return []


def files_of(inputs: Iterable[Signal | Path | str | None]) -> list[Path]:
    named = filter(None, (x.path if isinstance(x, Signal) else x for x in inputs))
    return [path for item in named if (path := Path(split_key(item)[0]).expanduser()).is_file()]


def protect(inputs: Iterable[Signal | Path | str | None], outputs: list[Path]) -> None:
    """Not even --overwrite replaces an input."""
    existing = [path for path in outputs if path.exists()]
    for file in files_of(inputs) if existing else ():
        if any(map(file.samefile, existing)):
            raise InputError(f"The output would replace the input {file}. Choose another.")
