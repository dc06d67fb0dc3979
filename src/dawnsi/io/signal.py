"""What a file holds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Frame:
    """What gives an array its place in the world. Results carry it on."""

    spacing: dict[str, float] = field(default_factory=dict)
    """From one value to the next, by the letter of the axis."""
    length_unit: str = ""
    value_unit: str = ""
    affine: Any = None
    """From the indices along X, Y and Z to millimetres right, forward and up, as in NIfTI."""
    native: dict[str, Any] = field(default_factory=dict)
    """By format, whatever else its writer can restore, such as a header or coordinates."""


@dataclass(frozen=True)
class Signal:
    """The contents of one file: one signal or many."""

    name: str
    array: Any
    axes: str | None = None
    """What the file says of its axes, if anything. T and Z may turn out to count examples."""
    path: Path | None = None
    frame: Frame = field(default_factory=Frame)
    scan: dict[str, Any] | None = None
    """For a CT scan: what the file gives of its flats, darks and geometry."""
