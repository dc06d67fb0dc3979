"""What a camera, or the software after it, did to a picture besides adding noise."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dawnsi.noise.plateaus import Plateaus, dilated, find_plateaus
from dawnsi.noise.stripes import Stripes, find_stripes

MIN_PIXELS = 2**10
"""In a smaller picture, a defect cannot be told from chance."""


class Corrected(NamedTuple):
    """Measured values without their offsets, and which of them are no plain data."""

    values: np.ndarray
    """NaN where they were `removed`: in the padding, and where that was mixed in."""
    padded: np.ndarray
    removed: np.ndarray
    clipped: np.ndarray
    """1 where the true value is at least the measured one, −1 where it is at most that, else 0."""


class Defects(NamedTuple):
    """Of one measurement. They are found once for a whole picture, and hold for its tiles."""

    shape: tuple[int, ...]
    plateaus: Plateaus
    rows: Stripes | None = None
    columns: Stripes | None = None

    @classmethod
    def of(
        cls, values: np.ndarray, low: float, high: float, blurred: bool, striped: bool
    ) -> "Defects":
        """For `values`, (C, *spatial), whose extremes are `low` and `high`.

        Args:
            blurred: Whether no true edge is sharp.
            striped: Whether rows and columns may have offsets.
        """
        plateaus = find_plateaus(values, low, high, blurred)
        if values.ndim != 3 or not striped:
            return cls(values.shape[1:], plateaus)
        ignored = tuple(filter(math.isfinite, (plateaus.padding, plateaus.floor, plateaus.ceiling)))
        rows = find_stripes(values, ignored)
        return cls(values.shape[1:], plateaus, rows, find_stripes(values.swapaxes(1, 2), ignored))

    @property
    def present(self) -> bool:
        levels = (self.plateaus.padding, self.plateaus.floor, self.plateaus.ceiling)
        return bool(self.rows or self.columns) or any(map(math.isfinite, levels))

    @property
    def offset_variance(self) -> float:
        """What stays unknown of a pixel's offsets."""
        return sum(x.residual_variance for x in (self.rows, self.columns) if x)

    def corrected(self, part: np.ndarray, positions: Sequence[np.ndarray]) -> Corrected:
        """For the `part` of the measurement at these positions along each axis."""
        values = part.astype(float)
        padded = self.plateaus.padded(values)
        clipped = (values == self.plateaus.ceiling).astype(np.int8)
        clipped -= values == self.plateaus.floor
        if self.rows:
            values -= self.rows.offsets[:, positions[0], None]
        if self.columns:
            values -= self.columns.offsets[:, None, positions[1]]
        removed = padded
        if self.plateaus.soft_edge:
            removed = dilated(padded)
            # A wedge of padding goes on along the frame after it has become thinner than a pixel.
            for axis, (places, n) in enumerate(zip(positions, self.shape, strict=True), start=1):
                np.moveaxis(removed, axis, 0)[(places == 0) | (places == n - 1)] = True
        values[removed] = np.nan
        clipped[removed] = 0
        return Corrected(values, padded, removed, clipped)
