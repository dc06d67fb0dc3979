"""npy, which is mapped and not read, and npz."""

import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from dawnsi import memory
from dawnsi.io.formats import picked, suffix_of
from dawnsi.io.signal import Signal, SpatialMetadata
from dawnsi.layout import check_size


def read(path: Path, key: str | None, split: str | None) -> Signal:
    if suffix_of(path) == ".npy":
        mapped = npy.open_memmap(path, mode="r")
        if mapped.nbytes < memory.SMALL:
            return Signal(str(path), np.array(mapped))
        return Signal(str(path), mapped)
    with zipfile.ZipFile(path) as archive:
        key = picked(path, key, [name.removesuffix(".npy") for name in archive.namelist()], split)
        with archive.open(f"{key}.npy") as member:
            if archive.getinfo(member.name).file_size < memory.available() / 8:
                return Signal(str(path), npy.read_array(member, allow_pickle=False))
            return Signal(str(path), _unpack_to_disk(path, member))


def _unpack_to_disk(path: Path, member: IO[bytes]) -> np.ndarray:
    """An array that is too large for memory, into a temporary file."""
    if npy.read_magic(member) == (1, 0):
        shape, fortran, dtype = npy.read_array_header_1_0(member)
    else:
        shape, fortran, dtype = npy.read_array_header_2_0(member)
    check_size(path, shape)
    flat = memory.allocate((math.prod(shape),), dtype, on_disk=True)
    for slab in memory.slabs(flat):
        slab[:] = np.frombuffer(member.read(slab.nbytes), dtype)
    if fortran:
        return flat.reshape(shape, order="F")
    return flat.reshape(shape)


def write(path: Path, array: np.ndarray, axes: str, metadata: SpatialMetadata) -> None:
    if suffix_of(path) == ".npy":
        with path.open("wb") as file:
            _write_npy(file, array)
    else:
        with (
            zipfile.ZipFile(path, "w") as zipped,
            zipped.open(f"{path.stem}.npy", "w", force_zip64=True) as member,
        ):
            _write_npy(member, array)


def _write_npy(file: Any, array: np.ndarray) -> None:
    header = {
        "descr": npy.dtype_to_descr(array.dtype),
        "fortran_order": False,
        "shape": array.shape,
    }
    npy.write_array_header_1_0(file, header)
    for slab in memory.slabs(array):
        file.write(np.ascontiguousarray(slab).data.cast("B"))
