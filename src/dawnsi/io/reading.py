"""Find the files that a file name, a folder, a glob or `file.h5:key` stands for, and read them."""

import glob
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from dawnsi import memory
from dawnsi.boundary import checked
from dawnsi.errors import InputError
from dawnsi.io.datasets import DATASETS, read_dataset
from dawnsi.io.formats import MODULES, is_known, known_suffixes, module_for, suffix_of
from dawnsi.io.formats.pictures import PICTURE, as_shown
from dawnsi.io.signal import Signal
from dawnsi.layout import as_array, check_size

SUMMARY, OVERVIEW = "summary.json", "overview.png"
"""The two files by which a folder of results is known."""
_KEPT_IN_MEMORY = 2**28  # bytes of one source; the rest waits on disk


def split_key(source: str | os.PathLike[str]) -> tuple[str, str | None]:
    text = os.fspath(source)
    if ":" in text and not Path(text).exists():
        for colon in reversed([match.start() for match in re.finditer(":(?=.)", text)]):
            if is_known(suffix_of(Path(text[:colon]))):
                return text[:colon], text[colon + 1 :]
    return text, None


@checked
def read_signals(
    source: str | os.PathLike[str],
    split: str | None = None,
    backdrop: float = 1,
    allow_missing: bool = False,
) -> list[Signal]:
    """Read every file of `source`, in natural order. A DICOM series becomes one volume.

    `split` is the key to prefer. Transparency shows the `backdrop`: 1 is white, 0 black. With
    `allow_missing`, values may be NaN.
    """
    name, _, part = os.fspath(source).partition(":")
    if name in DATASETS and not Path(name).exists():
        return [Signal(os.fspath(source), read_dataset(name, part or split or ""))]
    text, key = split_key(source)
    signals: list[Signal] = []
    paths = _find(text)
    size = 0
    spool = memory.Spool()
    waiting = []
    for path in paths:
        signal = _read(path, key, split, backdrop, allow_missing)
        check_size(text, ((size := size + signal.array.nbytes) // 4,))
        if paths[1:] and (size > _KEPT_IN_MEMORY or signal.array.nbytes >= memory.SMALL):
            spool.add(signal.array)
            waiting.append(len(signals))
            signal = replace(signal, array=None)
        signals.append(signal)
    for index, array in zip(waiting, spool.arrays(), strict=True):
        signals[index] = replace(signals[index], array=array)
    return _with_series_joined(signals)


def read_one(
    source: str | os.PathLike[str], backdrop: float = 1, allow_missing: bool = False
) -> Signal:
    signals = read_signals(source, backdrop=backdrop, allow_missing=allow_missing)
    if len(signals) > 1:
        raise InputError(f"{source} stands for {len(signals)} files. Name one.")
    return signals[0]


def read_matrix(source: str) -> Any:
    """An array, or a sparse matrix as SciPy or MATLAB saves one."""
    import zipfile

    from scipy import sparse

    text, key = split_key(source)
    path = _find(text)[0]
    if suffix_of(path) == ".npz" and zipfile.is_zipfile(path) and not key:
        with zipfile.ZipFile(path) as archive:
            if "format.npy" in archive.namelist():
                return sparse.load_npz(path)
    array = _decoded(path, key, None).array
    return array if sparse.issparse(array) else as_array(array, text)


def _find(text: str) -> list[Path]:
    path = Path(text).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        results = {file.parent for file in path.glob(f"*/**/{OVERVIEW}")}
        results = {folder for folder in results if (folder / SUMMARY).exists()}
        found = [
            file
            for file in path.rglob("*")
            if not any(part.startswith(".") for part in file.relative_to(path).parts)
            and file.parent not in results
        ]
    elif not (found := [Path(name) for name in glob.glob(str(path), recursive=True)]):  # noqa: PTH207
        raise InputError(f"There is no file or folder '{text}'. Check the path.")
    kinds = {file: kind for file in found if file.is_file() and (kind := _kind(file))}
    # Beside pictures or arrays, text files are notes and labels.
    files = [file for file, kind in kinds.items() if MODULES.get(kind) != "table"]
    files = files or [file for file, kind in kinds.items() if kind != ".txt"] or list(kinds)
    if not files:
        raise InputError(f"'{text}' holds no file of a kind that can be read: {known_suffixes()}.")
    return sorted(files, key=_natural_order)


def _kind(path: Path) -> str | None:
    """Scanners often save DICOM with no suffix."""
    suffix = suffix_of(path)
    if is_known(suffix):
        return suffix
    with path.open("rb") as file:
        return ".dcm" if file.read(132)[128:] == b"DICM" and path.name != "DICOMDIR" else None


def _natural_order(path: Path) -> list[Any]:
    """slice2 before slice10."""
    parts = re.split(r"(\d+)", str(path).lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _decoded(path: Path, key: str | None, split: str | None) -> Signal:
    if (kind := _kind(path)) is None:
        raise InputError(
            f"{path} is not of a kind that can be read. Convert it to {known_suffixes()}."
        )
    try:
        signal = module_for(kind).read(path, key, split)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decoder has its own ways to fail on a damaged file
        raise InputError(
            f"Cannot read {path}: {str(error).split('. ')[0].rstrip('.')}. Is it damaged, or not "
            f"really a {kind} file of numbers?"
        ) from error
    if not isinstance(signal, Signal):
        raise InputError(f"The reader of {kind} files must return a dawnsi.io.Signal.")
    return signal


def _read(
    path: Path, key: str | None, split: str | None, backdrop: float, allow_missing: bool
) -> Signal:
    signal = _decoded(path, key, split)
    array = signal.array
    axes = signal.axes
    if axes == PICTURE:
        array, axes = as_shown(array, backdrop)
    if not signal.scan:
        array = as_array(array, str(path), allow_missing)
    return replace(signal, array=array, axes=axes, path=path)


def _with_series_joined(signals: list[Signal]) -> list[Signal]:
    groups = defaultdict(list)
    for index, signal in enumerate(signals):
        groups[signal.metadata.native.get("series") or index].append(signal)
    joined = (module_for(".dcm").volume(group) if group[1:] else None for group in groups.values())
    return [
        x
        for one, group in zip(joined, groups.values(), strict=True)
        for x in ([one] if one else group)
    ]
