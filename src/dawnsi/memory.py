"""Arrays that may be larger than memory. They lie in temporary files, which TMPDIR places."""

import math
import mmap
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import psutil

SMALL = 2**26
"""Bytes that are never worth a file."""


def available() -> int:
    """The bytes that this process may still take, within any limit that it runs under."""
    free = psutil.virtual_memory().available
    process = psutil.Process()
    if psutil.LINUX:
        used = process.memory_info()
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free = min(free, limit - size)
    return max(free, 0)


def allocate(shape: tuple[int, ...], dtype: Any, on_disk: bool = False) -> np.ndarray:
    """An empty array. It lies in memory if it is small, or if it is not asked `on_disk` and
    fits."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < SMALL or (not on_disk and size < available() / 8):
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape).view(np.ndarray)


def slabs(array: Any, values: int = 2**22) -> Iterator[np.ndarray]:
    """Any array that can be sliced, in C order, a part at a time."""
    each = math.prod(array.shape[1:])
    if not array.shape or each * array.shape[0] <= values:
        yield np.asarray(array[...])
    elif each > values:
        for index in range(array.shape[0]):
            yield from slabs(array[index], values)
            release(array)
    else:
        for start in range(0, array.shape[0], values // each):
            yield np.asarray(array[start : start + values // each])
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
    return array if isinstance(array, mmap.mmap) else None


class Spool:
    """Many arrays in one temporary file, which is mapped once they are all there."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: list[tuple[int, tuple[int, ...], np.dtype]] = []

    def add(self, array: Any) -> None:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(bytes(-self._file.tell() % 64))
        start = self._file.tell()
        for slab in slabs(array):
            self._file.write(np.ascontiguousarray(slab).data)
        self._places.append((start, tuple(array.shape), slab.dtype))

    def arrays(self) -> list[np.ndarray]:
        if self._file is None:
            return []
        with self._file as file:
            file.flush()
            whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return [np.ndarray(shape, dtype, whole, start) for start, shape, dtype in self._places]


def frozen(array: Any) -> np.ndarray:
    """A copy that later edits of `array` do not reach, on disk if it is large."""
    if math.prod(array.shape) * array.dtype.itemsize < SMALL:
        return np.array(array[...])
    if not isinstance(array, np.ndarray):
        (spool := Spool()).add(array)
        return spool.arrays()[0]
    if not array.flags.writeable and _mapping(array):
        return array
    order = np.argsort(array.strides)[::-1]
    (spool := Spool()).add(array.transpose(order))
    return spool.arrays()[0].transpose(np.argsort(order))
