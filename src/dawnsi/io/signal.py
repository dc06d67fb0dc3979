"""What a file holds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MICRONS = {"nm": 1e-3, "µm": 1, "um": 1, "micron": 1, "microns": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}
MICRONS |= {"meter": 1e6, "inch": 25_400, "in": 25_400, "Å": 1e-4}


@dataclass(frozen=True)
class SpatialMetadata:
    """The spacing, units and position of an array. Results inherit them from the input.

    Attributes:
        spacing: The step from one value to the next, by the letter of the axis.
        length_unit: The unit of the spacing along X, Y and Z, such as "mm". Empty if unknown.
        value_unit: The unit of the values, such as "HU". Empty if unknown.
        affine: The 4 × 4 matrix from the indices along X, Y and Z to millimetres right, forward
            and up, as in NIfTI. None if unknown.
        native: By format, whatever else its writer can restore, such as a header or coordinates.
    """

    spacing: dict[str, float] = field(default_factory=dict)
    length_unit: str = ""
    value_unit: str = ""
    affine: Any = None
    native: dict[str, Any] = field(default_factory=dict)

    def lengths_in(self, unit: str) -> dict[str, float]:
        """The spacing along X, Y and Z, converted if its own unit is known."""
        factor = conversion(self.length_unit, unit)
        return {axis: x * factor for axis, x in self.spacing.items() if axis in "XYZ"}


def conversion(source: str, target: str) -> float:
    """The factor from one length unit to another, or 1 if either is unknown."""
    if source in MICRONS and target in MICRONS:
        return MICRONS[source] / MICRONS[target]
    return 1


@dataclass(frozen=True)
class Signal:
    """The contents of one file: one signal or many.

    Attributes:
        name: What messages call it, usually the path of the file.
        array: The values.
        axes: One letter for each axis, such as "ZYX", if the file names them. T and Z may turn
            out to count examples.
        path: The file that it was read from, if any.
        metadata: Its spacing, units and position.
        scan: For a CT scan, what the file gives of its flats, darks and geometry.
    """

    name: str
    array: Any
    axes: str | None = None
    path: Path | None = None
    metadata: SpatialMetadata = field(default_factory=SpatialMetadata)
    scan: dict[str, Any] | None = None


def axis_order(axes: str, target: str) -> list[int]:
    """The permutation that sorts `axes` into the order of the letters in `target`."""
    return sorted(range(len(axes)), key=lambda index: target.index(axes[index]))


def in_usual_order(signal: Signal) -> Any:
    """The array with its named axes in the order that operators use: T, Z, Y, X."""
    if not signal.axes:
        return signal.array
    return signal.array.transpose(axis_order(signal.axes, "STZYXC"))
