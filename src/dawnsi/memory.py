"""Arrays that may be larger than memory. They are kept in temporary files, under TMPDIR."""

import math
import mmap
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import psutil

SMALL = 2**26
"""Arrays of fewer bytes than this always stay in memory."""

_ALIGNMENT = 64  # bytes


def available() -> int:
    """The bytes that this process may still take, within any limit that it runs under."""
    free = psutil.virtual_memory().available
    process = psutil.Process()
    if psutil.LINUX:
        used = process.memory_info()
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                free = min(free, limit - size)
    return max(free, 0)


def allocate(shape: tuple[int, ...], dtype: Any, on_disk: bool = False) -> np.ndarray:
    """An empty array. A large one is mapped from a file if `on_disk`, or if it does not fit."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < SMALL or (not on_disk and size < available() / 8):
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape).view(np.ndarray)


def slabs(array: Any, values: int = 2**22) -> Iterator[np.ndarray]:
    """Any array that can be sliced, in C order, a part at a time."""
    row_size = math.prod(array.shape[1:])
    if not array.shape or row_size * array.shape[0] <= values:
        yield np.asarray(array[...])
    elif row_size > values:
        for index in range(array.shape[0]):
            yield from slabs(array[index], values)
            release(array)
    else:
        rows = values // row_size
        for start in range(0, array.shape[0], rows):
            yield np.asarray(array[start : start + rows])
            release(array)


def release(array: Any) -> None:
    """Give back the pages of a mapped file. They are read again when they are needed."""
    mapping = _mapping(array)
    if mapping and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def _mapping(array: Any) -> mmap.mmap | None:
    """The file behind an array, unless the array has edits that the file lacks."""
    while isinstance(array, np.ndarray) and getattr(array, "mode", None) != "c":
        array = array.base
    if isinstance(array, mmap.mmap):
        return array
    return None


class Spool:
    """Many arrays in one temporary file, which is mapped once they are all there."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._entries: list[tuple[int, tuple[int, ...], np.dtype]] = []

    def add(self, array: Any) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        padding = -self._file.tell() % _ALIGNMENT
        self._file.write(bytes(padding))
        start = self._file.tell()
        for slab in slabs(array):
            self._file.write(np.ascontiguousarray(slab).data)
        self._entries.append((start, tuple(array.shape), slab.dtype))

    def arrays(self) -> list[np.ndarray]:
        if self._file is None:
            return []
        with self._file as file:
            file.flush()
            whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return [np.ndarray(shape, dtype, whole, start) for start, shape, dtype in self._entries]


def frozen(array: Any) -> np.ndarray:
    """A copy that later edits of `array` do not reach, on disk if it is large."""
    if math.prod(array.shape) * array.dtype.itemsize < SMALL:
        return np.array(array[...])
    if not isinstance(array, np.ndarray):
        return _copy_to_disk(array)
    if not array.flags.writeable and _mapping(array):
        return array
    storage_order = np.argsort(array.strides)[::-1]
    copy = _copy_to_disk(array.transpose(storage_order))
    return copy.transpose(np.argsort(storage_order))


def _copy_to_disk(array: Any) -> np.ndarray:
    spool = Spool()
    spool.add(array)
    return spool.arrays()[0]
