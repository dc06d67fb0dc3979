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
    """Split `file.h5:key` into the file and the key, which is None if there is none."""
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

    Args:
        source: A file, a folder, a glob, `file.h5:key`, or a data set such as `mnist:test_images`.
        split: The key to prefer in a file that holds several arrays, or the split of a data set.
        backdrop: The background behind transparent pixels: 1 is white and 0 is black.
        allow_missing: Accept NaN as a missing value.

    Returns:
        One `Signal` for each file or DICOM series. Large arrays are mapped from disk.

    Raises:
        InputError: If no file matches, or one cannot be read as an array of finite real numbers.
    """
    name, _, part = os.fspath(source).partition(":")
    if name in DATASETS and not Path(name).exists():
        return [Signal(os.fspath(source), read_dataset(name, part or split or ""))]
    text, key = split_key(source)
    signals: list[Signal] = []
    paths = _find(text)
    total_bytes = 0
    spool = memory.Spool()
    spooled = []
    for path in paths:
        signal = _read(path, key, split, backdrop, allow_missing)
        total_bytes += signal.array.nbytes
        check_size(text, (total_bytes // 4,))
        too_large = total_bytes > _KEPT_IN_MEMORY or signal.array.nbytes >= memory.SMALL
        if len(paths) > 1 and too_large:
            spool.add(signal.array)
            spooled.append(len(signals))
            signal = replace(signal, array=None)
        signals.append(signal)
    for index, array in zip(spooled, spool.arrays(), strict=True):
        signals[index] = replace(signals[index], array=array)
    return _join_series(signals)


def read_one(
    source: str | os.PathLike[str], backdrop: float = 1, allow_missing: bool = False
) -> Signal:
    """Read a source that stands for one file, or for one DICOM series.

    Args:
        source: As for `read_signals`.
        backdrop: The background behind transparent pixels: 1 is white and 0 is black.
        allow_missing: Accept NaN as a missing value.

    Returns:
        The array, with what the file says of its axes and spacing.

    Raises:
        InputError: If `source` cannot be read, or stands for several files.
    """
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
    array = _decode(path, key, None).array
    if sparse.issparse(array):
        return array
    return as_array(array, text)


def _find(text: str) -> list[Path]:
    path = Path(text).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        found = _folder_contents(path)
    else:
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        if not found:
            raise InputError(f"There is no file or folder '{text}'. Check the path.")
    files = _signal_files(found)
    if not files:
        raise InputError(f"'{text}' holds no file of a kind that can be read: {known_suffixes()}.")
    return sorted(files, key=_natural_order)


def _folder_contents(folder: Path) -> list[Path]:
    """Everything below `folder`, except hidden files and the results of earlier solves."""
    with_overview = {file.parent for file in folder.glob(f"*/**/{OVERVIEW}")}
    result_folders = {parent for parent in with_overview if (parent / SUMMARY).exists()}
    return [
        file
        for file in folder.rglob("*")
        if not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and file.parent not in result_folders
    ]


def _signal_files(paths: list[Path]) -> list[Path]:
    """The readable files. Beside pictures or arrays, text files are notes and labels."""
    kinds = {path: _kind(path) for path in paths if path.is_file()}
    readable = {path: kind for path, kind in kinds.items() if kind}
    arrays = [path for path, kind in readable.items() if MODULES.get(kind) != "table"]
    if arrays:
        return arrays
    tables = [path for path, kind in readable.items() if kind != ".txt"]
    return tables or list(readable)


def _kind(path: Path) -> str | None:
    """The suffix of the file's format, if it is known. Scanners often save DICOM with no suffix."""
    suffix = suffix_of(path)
    if is_known(suffix):
        return suffix
    with path.open("rb") as file:
        magic = file.read(132)[128:]
    if magic == b"DICM" and path.name != "DICOMDIR":
        return ".dcm"
    return None


def _natural_order(path: Path) -> list[Any]:
    """slice2 before slice10."""
    parts: list[Any] = re.split(r"(\d+)", str(path).lower())
    parts[1::2] = [int(digits) for digits in parts[1::2]]
    return parts


def _decode(path: Path, key: str | None, split: str | None) -> Signal:
    kind = _kind(path)
    if kind is None:
        raise InputError(
            f"{path} is not of a kind that can be read. Convert it to {known_suffixes()}."
        )
    try:
        signal = module_for(kind).read(path, key, split)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decoder has its own ways to fail on a damaged file
        cause = str(error).split(". ")[0].rstrip(".")
        raise InputError(
            f"Cannot read {path}: {cause}. Is it damaged, or not really a {kind} file of numbers?"
        ) from error
    if not isinstance(signal, Signal):
        raise InputError(f"The reader of {kind} files must return a dawnsi.io.Signal.")
    return signal


def _read(
    path: Path, key: str | None, split: str | None, backdrop: float, allow_missing: bool
) -> Signal:
    signal = _decode(path, key, split)
    array = signal.array
    axes = signal.axes
    if axes == PICTURE:
        array, axes = as_shown(array, backdrop)
    if not signal.scan:
        array = as_array(array, str(path), allow_missing)
    return replace(signal, array=array, axes=axes, path=path)


def _join_series(signals: list[Signal]) -> list[Signal]:
    """Replace the slices of each DICOM series by their volume, if they form one."""
    groups = defaultdict(list)
    for index, signal in enumerate(signals):
        series = signal.metadata.native.get("series")
        groups[series or index].append(signal)
    joined = []
    for group in groups.values():
        volume = None
        if len(group) > 1:
            volume = module_for(".dcm").volume(group)
        if volume is None:
            joined.extend(group)
        else:
            joined.append(volume)
    return joined
