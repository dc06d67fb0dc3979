"""Families of blurs."""

from typing import Any

import numpy as np

from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.operators.base import Operator, Sample
from dawnsi.operators.blur import geometry, psfs
from dawnsi.operators.blur.convolution import Blur
from dawnsi.operators.blur.preparation import PreparedPSF
from dawnsi.operators.blur.width import blur_width
from dawnsi.operators.family import Family
from dawnsi.operators.identity import Identity
from dawnsi.operators.space import Space
from dawnsi.operators.validation import limits

_KIND_PROBABILITIES = {"motion": 0.5, "gaussian": 0.2, "defocus": 0.12, "airy": 0.08, "none": 0.1}
_SIGMA_TOLERANCE = 1.1  # the factor by which a member's sigma may lie outside the range
_MAX_RMS_RADIUS = 0.75  # of the largest radius in the range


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
        is_known_kind = str(psf) in ("None", "any", *psfs.KINDS)
        if (sigma is None) == (psf is None) or not is_known_kind:
            raise InputError(
                "A family of blurs takes a range, as in blur:sigma=1-4, or a kind of psf: "
                f"{', '.join(psfs.KINDS)} or any."
            )
        self.psf = psf
        self.boundary = Blur(1, boundary=boundary).boundary  # type: ignore[arg-type]
        if psf:
            self.limits = limits(radius, "radius", 60)
        else:
            self.limits = limits(sigma, "sigma", 100)

    @property
    def ndim(self) -> int | None:
        return 2 if self.psf else None

    @property
    def periodic(self) -> bool:
        return self.boundary == "periodic"

    def settings(self) -> dict[str, Any]:
        if self.psf:
            return {"psf": self.psf, "radius": self.limits, "boundary": self.boundary}
        return {"sigma": self.limits, "boundary": self.boundary}

    def draw(self, rng: np.random.Generator, shape: Shape) -> Operator:
        boundary = self.boundary
        if self.psf == "any" and rng.random() < 0.5:
            # A periodic patch stands for the inside of a large picture, far from its borders.
            boundary = "periodic"
        size = rng.uniform(*self.limits)
        if not self.psf:
            return Blur(size, boundary=boundary)
        kind = self.psf
        if kind == "any":
            kind = rng.choice(list(_KIND_PROBABILITIES), p=list(_KIND_PROBABILITIES.values()))
        if kind == "none":
            return Identity()
        psf = psfs.KINDS[kind](max(size, 1), rng)
        return Blur(psf=PreparedPSF.of(psf), boundary=boundary)

    def objection(self, other: Operator) -> str:
        if self.psf == "any" and isinstance(other, Identity):
            return ""
        if not isinstance(other, Blur) or (other.periodic != self.periodic and self.psf != "any"):
            return f"{other.spec()} is of another kind"
        low, high = self.limits
        if self.psf:
            kernel = other.kernel(2)
            radius = psfs.rms_radius(kernel)
            max_radius = _MAX_RMS_RADIUS * high
            if radius > max_radius and geometry.core_radius(kernel) > max_radius:
                return f"this PSF's RMS radius, {radius:.3g} pixels, is over {max_radius:.3g}"
            return ""
        low /= _SIGMA_TOLERANCE
        high *= _SIGMA_TOLERANCE
        if other.sigma and all(low <= sigma <= high for sigma in other.sigma):
            return ""
        return f"{other.spec()} lies outside it"

    def resolve(self, measured: Space, domain: Space | None, sample: Sample) -> Operator:
        """Among Gaussians, the one whose width the measurements show."""
        if self.psf:
            return super().resolve(measured, domain, sample)
        return Blur(blur_width(sample(), *self.limits), boundary=self.boundary)

    def general_model(self) -> str:
        return "general-blur"
