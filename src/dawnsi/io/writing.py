"""Write arrays of floats, and summaries."""

from pathlib import Path
from typing import Any

import numpy as np
import pydantic_core

FORMATS = {"npy": ".npy", "npz": ".npz", "tif": ".tif", "tiff": ".tif"}
"""The formats that hold floats, and the suffix that results get."""


def format_of(path: Path) -> str | None:
    name = path.suffix.lower().lstrip(".")
    return name if name in FORMATS else None


def write_array(path: Path, array: np.ndarray, axes: str) -> None:
    """In the format that the suffix names. A TIFF records `axes`, so that it reads back alike."""
    with path.open("wb") as file:
        if format_of(path) == "npy":
            np.save(file, array)
        elif format_of(path) == "npz":
            np.savez(file, **{path.stem: array})  # type: ignore[arg-type]
        else:
            import tifffile

            colour = axes.endswith("YXC") and array.shape[-1] == 3
            named = axes.translate(str.maketrans("SR", "IR"))
            tifffile.imwrite(
                file,
                array,
                photometric="rgb" if colour else "minisblack",
                metadata={"axes": named[:-1] + "S" if colour else named},
            )


def write_json(path: Path, document: Any) -> None:
    """Strict JSON: what is not a finite number becomes null."""
    path.write_bytes(pydantic_core.to_json(document, indent=2, inf_nan_mode="null") + b"\n")
