"""Families of blurs."""

from typing import Any

import numpy as np

from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.operators.base import Operator, Sample
from dawnsi.operators.blur import psfs
from dawnsi.operators.blur.convolution import Blur
from dawnsi.operators.blur.width import blur_width
from dawnsi.operators.family import Family
from dawnsi.operators.identity import Identity
from dawnsi.operators.space import Space
from dawnsi.operators.validation import limits

_ANY = {"motion": 0.5, "gaussian": 0.2, "defocus": 0.12, "airy": 0.08, "none": 0.1}
_SLACK = 1.1


class BlurFamily(Family):
    """Gaussian blurs with a range of `sigma`, or random 2D PSFs of one kind.

    Args:
        sigma: The range of a Gaussian's standard deviation, in pixels.
        psf: "motion", "defocus", "airy", "gaussian", or "any", which also has no blur at all.
        radius: The range of a random PSF's size, in pixels.
        boundary: As for `Blur`.
    """

    name = "blur-family"
    local = True

    def __init__(
        self, sigma: Any = None, psf: Any = None, radius: Any = (2, 14), boundary: str = "open"
    ) -> None:
        super().__init__()
        if (sigma is None) == (psf is None) or str(psf) not in ("None", "any", *psfs.KINDS):
            raise InputError(
                "A family of blurs takes a range, as in blur:sigma=1-4, or a kind of psf: "
                f"{', '.join(psfs.KINDS)} or any."
            )
        self.psf = psf
        self.boundary = Blur(1, boundary=boundary).boundary  # type: ignore[arg-type]
        self.limits = limits(radius, "radius", 60) if psf else limits(sigma, "sigma", 100)

    @property
    def ndim(self) -> int | None:
        return 2 if self.psf else None

    @property
    def periodic(self) -> bool:
        return self.boundary == "periodic"

    def settings(self) -> dict[str, Any]:
        size = {"psf": self.psf, "radius": self.limits} if self.psf else {"sigma": self.limits}
        return size | {"boundary": self.boundary}

    def draw(self, rng: np.random.Generator, shape: Shape) -> Operator:
        # A periodic patch stands for the inside of a large picture, far from its borders.
        boundary: Any = "periodic" if self.psf == "any" and rng.random() < 0.5 else self.boundary
        size = rng.uniform(*self.limits)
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
        low, high = self.limits
        if self.psf:
            found = psfs.rms_radius(other.kernel(2))
            if found > 0.75 * high:
                return f"this PSF's RMS radius, {found:.3g} pixels, is over {0.75 * high:.3g}"
            return ""
        inside = (
            other.sigma and low / _SLACK <= min(other.sigma) <= max(other.sigma) <= high * _SLACK
        )
        return "" if inside else f"{other.spec()} lies outside it"

    def resolve(self, measured: Space, domain: Space | None, sample: Sample) -> Operator:
        """Among Gaussians, the one whose width the measurements show."""
        if self.psf:
            return super().resolve(measured, domain, sample)
        return Blur(blur_width(sample(), *self.limits), boundary=self.boundary)

    def general_model(self) -> str:
        return "general-blur"
