"""The finished chunks of a long solve.

They wait on disk, so that a run that is cut short can go on, and so that several processes can
share one.
"""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dawnsi import memory
from dawnsi.io import new_file, write_array, write_json


class Chunk(NamedTuple):
    """The results for a run of items."""

    arrays: dict[str, np.ndarray]
    facts: dict[str, Any]
    """JSON values."""


class ChunkStore:
    """A hidden folder beside the `output`. Each chunk lies under a key that its content decides."""

    def __init__(self, output: Path) -> None:
        self._folder = output.absolute().parent / f".{output.absolute().name}.unfinished"

    def has(self, key: str) -> bool:
        return (self._folder / f"{key}.json").exists()

    def put(self, key: str, chunk: Chunk) -> None:
        for name, array in chunk.arrays.items():
            with new_file(self._folder / f"{key}-{name}.npy", overwrite=True) as draft:
                write_array(draft, array, "")
        with new_file(self._folder / f"{key}.json", overwrite=True) as draft:
            write_json(draft, chunk.facts)

    def facts(self, key: str) -> dict[str, Any]:
        return json.loads((self._folder / f"{key}.json").read_bytes())

    def joined(self, name: str, chunks: dict[str, slice], axis: int) -> np.ndarray:
        """One array of all the `chunks`, whose items run along `axis`."""
        whole = None
        for key, items in chunks.items():
            piece = np.load(self._folder / f"{key}-{name}.npy", mmap_mode="r")
            if whole is None:
                length = max(x.stop for x in chunks.values())
                shape = (*piece.shape[:axis], length, *piece.shape[axis + 1 :])
                whole = memory.allocate(shape, piece.dtype, on_disk=True)
            whole[(*[slice(None)] * axis, items)] = piece
            memory.release(whole)
        assert whole is not None
        return whole

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
