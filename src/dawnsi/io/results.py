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
    if not (name := format_of(path)):
        raise InputError(f"The result is floats, which {path} cannot hold. Use .npy or .tif.")
    result_suffix(name)
    check_file(path, overwrite)


def earlier_results(folder: Path) -> list[str]:
    """The files that the last solve in `folder` says it wrote."""
    try:
        return list(filter(_is_result, json.loads((folder / SUMMARY).read_bytes())["files"]))
    except (OSError, KeyError, TypeError, ValueError):
        return []


def _is_result(name: str) -> bool:
    array = name.removesuffix(suffix_of(Path(name))) in ARRAYS and format_of(Path(name))
    return bool(array) or name in (SUMMARY, OVERVIEW)


def files_of(inputs: Iterable[Any]) -> list[Path]:
    """The files among the inputs, which may also be arrays, numbers or None."""
    sources = (x.path if isinstance(x, Signal) else x for x in inputs)
    named = [x for x in sources if isinstance(x, str | os.PathLike)]
    return [path for item in named if (path := Path(split_key(item)[0]).expanduser()).is_file()]


def protect(inputs: Iterable[Any], outputs: list[Path]) -> None:
    """Not even --overwrite replaces an input."""
    existing = [path for path in outputs if path.exists()]
    for file in files_of(inputs) if existing else ():
        if any(map(file.samefile, existing)):
            raise InputError(f"The output would replace the input {file}. Choose another.")
