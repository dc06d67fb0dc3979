"""Families of CT scans."""

from typing import Any

import numpy as np

from dawnsi.fourier import Shape
from dawnsi.operators.base import Operator
from dawnsi.operators.ct.radon import Radon
from dawnsi.operators.family import Family
from dawnsi.operators.validation import limits

_ARC_TOLERANCE = 1.1  # the factor by which a scan's arc may fall short of the trained range


class RadonFamily(Family):
    """CT scans with ranges of `angles` and `arc`, that start at any angle.

    Args:
        angles: The fewest and the most views.
        arc: The shortest and the longest arc, in degrees.
    """

    name = "radon-family"

    def __init__(self, angles: Any = 180, arc: Any = 180) -> None:
        super().__init__()
        self.angles = limits(angles, "angles", 8192)
        self.arc = limits(arc, "arc", 360)

    @property
    def ndim(self) -> int:
        return 2

    def settings(self) -> dict[str, Any]:
        return {"angles": self.angles, "arc": self.arc}

    def draw(self, rng: np.random.Generator, shape: Shape) -> Operator:
        fewest, most = self.angles
        views = round(fewest * (most / fewest) ** rng.random() ** 1.7)  # few views are harder
        arc = rng.uniform(*self.arc) if rng.random() < 0.25 else self.arc[1]
        start = rng.uniform(0, 180)
        if rng.random() >= 0.5:
            start = 0
        detectors = max(shape) if rng.random() < 0.25 else None
        return Radon(start + np.arange(views) * arc / views, detectors=detectors, size=shape)

    def objection(self, other: Operator) -> str:
        if not isinstance(other, Radon):
            return f"{other.spec()} is of another kind"
        views = len(other.angles)
        arc = other.covered_arc()
        if views < self.angles[0] or arc * _ARC_TOLERANCE < min(self.arc[0], 180):
            return f"this scan has only {views} views over {arc:.3g}°"
        return ""

    def general_model(self) -> str:
        return "general-ct"
