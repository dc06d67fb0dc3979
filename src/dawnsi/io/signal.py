"""What a file holds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MICRONS = {"nm": 1e-3, "µm": 1, "um": 1, "micron": 1, "microns": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}
MICRONS |= {"meter": 1e6, "inch": 25_400, "in": 25_400, "Å": 1e-4}


@dataclass(frozen=True)
class SpatialMetadata:
    """What gives an array its place in the world. Results carry it on."""

    spacing: dict[str, float] = field(default_factory=dict)
    """From one value to the next, by the letter of the axis."""
    length_unit: str = ""
    value_unit: str = ""
    affine: Any = None
    """From the indices along X, Y and Z to millimetres right, forward and up, as in NIfTI."""
    native: dict[str, Any] = field(default_factory=dict)
    """By format, whatever else its writer can restore, such as a header or coordinates."""

    def lengths_in(self, unit: str) -> dict[str, float]:
        """The spacing along X, Y and Z, converted if its own unit is known."""
        factor = conversion(self.length_unit, unit)
        return {axis: x * factor for axis, x in self.spacing.items() if axis in "XYZ"}


def conversion(source: str, target: str) -> float:
    return MICRONS[source] / MICRONS[target] if {source, target} <= MICRONS.keys() else 1


@dataclass(frozen=True)
class Signal:
    """The contents of one file: one signal or many."""

    name: str
    array: Any
    axes: str | None = None
    """What the file says of its axes, if anything. T and Z may turn out to count examples."""
    path: Path | None = None
    metadata: SpatialMetadata = field(default_factory=SpatialMetadata)
    scan: dict[str, Any] | None = None
    """For a CT scan: what the file gives of its flats, darks and geometry."""


def in_usual_order(signal: Signal) -> Any:
    """Its array, with the axes that the file names in the order T, Z, Y, X, as operators have
    them."""
    if not (axes := signal.axes):
        return signal.array
    return signal.array.transpose(sorted(range(len(axes)), key=lambda i: "STZYXC".index(axes[i])))
