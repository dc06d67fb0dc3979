"""Checks on the files that a command is about to write."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dawnsi.errors import InputError
from dawnsi.io.formats import suffix_of
from dawnsi.io.output import check_file
from dawnsi.io.reading import OVERVIEW, SUMMARY, split_key
from dawnsi.io.signal import Signal
from dawnsi.io.writing import format_of, result_suffix

ARRAYS = ("mean", "std", "lower", "upper", "samples")


def check_array_file(path: Path, overwrite: bool) -> None:
    name = format_of(path)
    if not name:
        raise InputError(f"The result is floats, which {path} cannot hold. Use .npy or .tif.")
    result_suffix(name)
    check_file(path, overwrite)


def earlier_results(folder: Path) -> list[str]:
    """The files that the last solve in `folder` says it wrote."""
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        return [name for name in summary["files"] if _is_result(name)]
    except (OSError, KeyError, TypeError, ValueError):
        return []


def _is_result(name: str) -> bool:
    path = Path(name)
    stem = name.removesuffix(suffix_of(path))
    if stem in ARRAYS and format_of(path):
        return True
    return name in (SUMMARY, OVERVIEW)


def files_of(inputs: Iterable[Any]) -> list[Path]:
    """The files among the inputs, which may also be arrays, numbers or None."""
    files = []
    for source in inputs:
        if isinstance(source, Signal):
            source = source.path
        if isinstance(source, str | os.PathLike):
            name, _ = split_key(source)
            files.append(Path(name).expanduser())
    return [file for file in files if file.is_file()]


def protect(inputs: Iterable[Any], outputs: list[Path]) -> None:
    """Not even --overwrite replaces an input."""
    existing = [path for path in outputs if path.exists()]
    if not existing:
        return
    for file in files_of(inputs):
        if any(map(file.samefile, existing)):
            raise InputError(f"The output would replace the input {file}. Choose another.")
