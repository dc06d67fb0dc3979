"""Families of operators. Training draws a member for each batch, and one model serves them all."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.operators import psfs
from dawnsi.operators.base import Operator, positive
from dawnsi.operators.blur import Blur
from dawnsi.operators.identity import Identity
from dawnsi.operators.radon import Radon

_ANY = {"motion": 0.5, "gaussian": 0.2, "defocus": 0.12, "airy": 0.08, "none": 0.1}
_SLACK = 1.1


class Family(Operator):
    def refusal(self) -> InputError:
        return InputError(
            f"{self.spec()} stands for many operators. To measure or to solve, name the one "
            "at hand with --operator."
        )

    def forward(self, signal: Tensor) -> Tensor:
        raise self.refusal()

    adjoint = forward  # type: ignore[assignment]

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        return self.draw(np.random.default_rng(0), shape).flat_response(shape, device)

    def spec(self) -> str:
        def show(value: Any) -> str:
            ends = dict.fromkeys(value) if isinstance(value, tuple) else None
            return "-".join(f"{end:g}" for end in ends) if ends else str(value)

        settings = ",".join(f"{key}={show(value)}" for key, value in self.settings().items())
        return f"{self.name.removesuffix('-family')}:{settings}"


class BlurFamily(Family):
    """Gaussian blurs with a range of `sigma`, or random 2D PSFs of one kind.

    Args:
        psf: "motion", "defocus", "airy", "gaussian", or "any", which also has no blur at all.
        radius: The range of a random PSF's size, in pixels.
    """

    name = "blur-family"
    local = True

    def __init__(
        self, sigma: Any = None, psf: Any = None, radius: Any = (2, 14), boundary: str = "open"
    ) -> None:
        super().__init__()
        if (sigma is None) == (psf is None) or psf not in (None, "any", *psfs.KINDS):
            raise InputError(
                "A family of blurs takes a range, as in blur:sigma=1-4, or a kind of psf: "
                f"{', '.join(psfs.KINDS)} or any."
            )
        self.psf = psf
        self.boundary = Blur(1, boundary=boundary).boundary  # type: ignore[arg-type]
        self.range = _range(radius, "radius", 60) if psf else _range(sigma, "sigma", 100)

    @property
    def ndim(self) -> int | None:
        return 2 if self.psf else None

    @property
    def periodic(self) -> bool:
        return self.boundary == "periodic"

    def settings(self) -> dict[str, Any]:
        size = {"psf": self.psf, "radius": self.range} if self.psf else {"sigma": self.range}
        return size | {"boundary": self.boundary}

    def draw(self, rng: np.random.Generator, shape: Shape) -> Operator:
        # A periodic patch stands for the inside of a large picture, far from its borders.
        boundary: Any = "periodic" if self.psf == "any" and rng.random() < 0.5 else self.boundary
        size = rng.uniform(*self.range)
        if not self.psf:
            return Blur(size, boundary=boundary)
        kind = rng.choice(list(_ANY), p=list(_ANY.values())) if self.psf == "any" else self.psf
        if kind == "none":
            return Identity()
        return Blur(psf=psfs.KINDS[kind](max(size, 1), rng), boundary=boundary, background=0)

    def objection(self, other: Operator) -> str:
        if self.psf == "any" and isinstance(other, Identity):
            return ""
        if not isinstance(other, Blur) or (other.periodic != self.periodic and self.psf != "any"):
            return f"{other.spec()} is of another kind"
        low, high = self.range
        if self.psf:
            found = psfs.rms_radius(other.kernel(2))
            wide = f"this PSF's RMS radius, {found:.3g} pixels, is over {0.75 * high:.3g}"
            return wide * (found > 0.75 * high)
        inside = (
            other.sigma and low / _SLACK <= min(other.sigma) <= max(other.sigma) <= high * _SLACK
        )
        return "" if inside else f"{other.spec()} lies outside it"


class RadonFamily(Family):
    """CT scans with ranges of `angles` and `arc`, that start at any angle."""

    name = "radon-family"

    def __init__(self, angles: Any = 180, arc: Any = 180) -> None:
        super().__init__()
        self.angles = _range(angles, "angles", 8192)
        self.arc = _range(arc, "arc", 360)

    @property
    def ndim(self) -> int:
        return 2

    def settings(self) -> dict[str, Any]:
        return {"angles": self.angles, "arc": self.arc}

    def draw(self, rng: np.random.Generator, shape: Shape) -> Operator:
        fewest, most = self.angles
        views = round(fewest * (most / fewest) ** rng.random() ** 1.7)  # few views are harder
        arc = rng.uniform(*self.arc) if rng.random() < 0.25 else self.arc[1]
        start = rng.uniform(0, 180) * (rng.random() < 0.5)
        detectors = max(shape) if rng.random() < 0.25 else None
        return Radon(start + np.arange(views) * arc / views, detectors=detectors, size=shape)

    def objection(self, other: Operator) -> str:
        if not isinstance(other, Radon):
            return f"{other.spec()} is of another kind"
        views = len(other.angles)
        arc = other.covered_arc()
        if views < self.angles[0] or arc * _SLACK < min(self.arc[0], 180):
            return f"this scan has only {views} views over {arc:.3g}°"
        return ""


def _range(value: Any, name: str, most: float) -> tuple[float, float]:
    ends = [positive(end, name, most) for end in np.ravel(value).tolist()]
    if len(ends) > 2 or ends[0] > ends[-1]:
        raise InputError(f"{name} is a number or a range, with its lower end first, as in 1-4.")
    return ends[0], ends[-1]
