"""Find the files that a file name, a folder, a glob or `file.npz:key` stands for, and read them."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dawnsi.errors import InputError
from dawnsi.io.datasets import DATASETS, read_dataset
from dawnsi.io.formats import PICTURE, READERS, as_shown, check_size
from dawnsi.layout import as_array


@dataclass(frozen=True)
class Signal:
    """The contents of one file: one signal or many."""

    name: str
    array: Any
    axes: str | None = None
    """What the file says of its axes, if anything."""
    path: Path | None = None


def read_signals(
    source: str | os.PathLike[str], split: str | None = None, backdrop: float = 1
) -> list[Signal]:
    """Read every file of `source`, in natural order.

    `split` is the key to prefer in an .npz. Transparency shows the `backdrop`: 1 is white, 0 black.
    """
    text, key = os.fspath(source), None
    name, _, part = text.partition(":")
    if name in DATASETS and not Path(name).exists():
        return [Signal(text, read_dataset(name, part or split or ""))]
    if not Path(text).exists() and (match := re.fullmatch(r"(.*\.npz):(.+)", text, re.IGNORECASE)):
        text, key = match.groups()
    signals, values = [], 0
    for path in _find(text):
        signals.append(_read(path, key, split, backdrop))
        check_size(text, (values := values + signals[-1].array.size,))
    return signals


def read_one(source: str | os.PathLike[str], backdrop: float = 1) -> Signal:
    signals = read_signals(source, backdrop=backdrop)
    if len(signals) > 1:
        raise InputError(f"{source} stands for {len(signals)} files. Name one.")
    return signals[0]


def _find(text: str) -> list[Path]:
    path = Path(text).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        results = {file.parent for file in path.glob("*/**/overview.png")}
        results = {folder for folder in results if (folder / "summary.json").exists()}
        found = [
            file
            for file in path.rglob("*")
            if not any(part.startswith(".") for part in file.relative_to(path).parts)
            and file.parent not in results
        ]
    elif not (found := [Path(name) for name in glob.glob(str(path), recursive=True)]):  # noqa: PTH207
        raise InputError(f"There is no file or folder '{text}'. Check the path.")
    if not (files := [file for file in found if file.suffix.lower() in READERS and file.is_file()]):
        raise InputError(f"'{text}' holds no file of a kind that can be read: {_kinds()}.")
    return sorted(files, key=_natural_order)


def _natural_order(path: Path) -> list[Any]:
    """slice2 before slice10."""
    parts = re.split(r"(\d+)", str(path).lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _read(path: Path, key: str | None, split: str | None, backdrop: float) -> Signal:
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path} is not of a kind that can be read. Convert it to {_kinds()}.")
    try:
        array, axes = reader(path, key, split)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decoder has its own ways to fail on a damaged file
        raise InputError(
            f"Cannot read {path}: {str(error).split('. ')[0].rstrip('.')}. Is it damaged, or not "
            f"really a {path.suffix} file of numbers?"
        ) from error
    if axes == PICTURE:
        array, axes = as_shown(array, backdrop)
    return Signal(str(path), as_array(array, str(path)), axes, path)


def _kinds() -> str:
    return ", ".join(READERS)
