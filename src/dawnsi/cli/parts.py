"""The finished parts of a long solve. They wait on disk, so that a run that is cut short can go on,
and so that several processes can share one."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from dawnsi import memory
from dawnsi.io import new_file, write_array, write_json

Part = tuple[dict[str, np.ndarray], dict[str, Any]]
"""Arrays by name, and facts as JSON values."""


class Parts:
    """Beside the `output`, for the run that has these `options` and `inputs`."""

    def __init__(self, output: Path, options: Any, inputs: Iterable[Path]) -> None:
        stamps = [
            (str(path.absolute()), path.stat().st_size, path.stat().st_mtime_ns) for path in inputs
        ]
        digest = hashlib.sha256(repr((options, stamps)).encode()).hexdigest()[:16]
        self._root = output.absolute().parent / f".{output.absolute().name}.unfinished"
        self._folder = self._root / digest

    def has(self, number: int) -> bool:
        return (self._folder / f"{number}.json").exists()

    def put(self, number: int, part: Part) -> None:
        for name, array in part[0].items():
            with new_file(self._folder / f"{number}-{name}.npy", overwrite=True) as draft:
                write_array(draft, array, "")
        with new_file(self._folder / f"{number}.json", overwrite=True) as draft:
            write_json(draft, part[1])

    def facts(self, number: int) -> dict[str, Any]:
        return json.loads((self._folder / f"{number}.json").read_bytes())

    def joined(self, name: str, parts: list[range], axis: int) -> np.ndarray:
        whole = None
        for number, items in enumerate(parts):
            piece = np.load(self._folder / f"{number}-{name}.npy", mmap_mode="r")
            if whole is None:
                shape = (*piece.shape[:axis], parts[-1].stop, *piece.shape[axis + 1 :])
                whole = memory.allocate(shape, piece.dtype, on_disk=True)
            whole[(*[slice(None)] * axis, slice(items.start, items.stop))] = piece
            memory.release(whole)
        assert whole is not None
        return whole

    def discard(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)
