"""From a PSF as people have it to the kernel of a convolution, with a record of each step.

A clean PSF at the picture's pixel size is only normalised.
"""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dawnsi.errors import InputError, format_shape
from dawnsi.layout import as_array
from dawnsi.operators.blur import beads, geometry

_OFF_CENTRE = 0.75  # pixels; a symmetric PSF with even sides is half a pixel off
_SAME_SIZE = 0.005  # the relative difference up to which two pixel sizes count as equal
_MAX_VALUES = 2**26  # in a resampled PSF
_SPLINE_DEGREE = 5
_MIN_WRAPPED_SIDE = 7  # on a shorter one, only a symmetric PSF is known to wrap
_UNWRAPPED = "The PSF had its peak in the corner, as for an FFT, and was moved to the middle."


@dataclass(frozen=True)
class PreparedPSF:
    """A kernel, and how it came from the PSF that was given.

    Attributes:
        kernel: The values, which sum to 1.
        steps: A sentence for each thing that was done.
        figures: The numbers in those sentences, by name.
    """

    kernel: np.ndarray
    steps: tuple[str, ...] = ()
    figures: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, kernel: np.ndarray) -> "PreparedPSF":
        """From a kernel that is exact, and needs only to be normalised."""
        return cls(normalised(kernel.astype(np.float64)))

    def after(self, kernel: np.ndarray, step: str, **figures: Any) -> "PreparedPSF":
        """The result of one more step, which gave `kernel`."""
        return PreparedPSF(normalised(kernel), (*self.steps, step), self.figures | figures)

    def summary(self) -> dict[str, Any]:
        """The entry "psf" of summary.json."""
        shift = geometry.centroid(self.kernel)
        notes = list(self.steps)
        warnings = []
        if abs(shift).max() > _OFF_CENTRE:
            sentence = (
                f"The PSF is off centre by {_in_words(shift)}, so the result is shifted by as much "
                "the other way. To centre it, add center=auto to the blur."
            )
            # Camera shake has no natural centre, while a symmetric PSF has.
            if geometry.is_symmetric(self.kernel):
                warnings.append(sentence)
            else:
                notes.append(sentence)
        return {
            "shape": list(self.kernel.shape),
            "shift": _rounded(shift),
            **self.figures,
            "notes": notes,
            "warnings": warnings,
        }


def prepare_psf(psf: Any, background: Any = None, center: str | None = None) -> PreparedPSF:
    """Do all that does not depend on the picture's pixel size.

    Args:
        psf: An array with 1 to 4 axes. A `PreparedPSF` is returned as it is.
        background: The level to take off. With None, a noisy background is estimated.
        center: "auto" moves the centroid to the origin, and "keep" uses the array as it is laid
            out. With None, a PSF is moved if it wraps around the corners or is a measured bead.

    Returns:
        The kernel, with the steps that were taken.

    Raises:
        InputError: If the PSF is blank or inverted, or stands on a level that may belong to it.
    """
    if isinstance(psf, PreparedPSF):
        return psf
    image = as_array(psf, "The PSF").astype(np.float64)
    if not 1 <= image.ndim <= 4:
        raise InputError(f"A PSF has 1 to 4 axes, but this one has {image.ndim}.")
    if not isinstance(background, numbers.Real | None):
        raise InputError(f"A PSF's background must be a number, not {background!r}.")
    if str(center) not in ("None", "auto", "keep"):
        raise InputError(f"A PSF's center is 'auto' or 'keep', not {center!r}.")

    # `Blur.settings` gives a normalised list, and a model must get its own kernel back from that.
    is_stored = isinstance(psf, list) and abs(image.sum() - 1) < 1e-12
    if is_stored and not background and center is None:
        return PreparedPSF(image)

    found = beads.noisy_background(image)
    if found and background is not None and found.level - float(background) > 3 * found.noise:
        found = None  # the caller says that this level belongs to the PSF
    if found:
        prepared = _from_bead(image, found, background, unwrap=center != "keep")
    else:
        prepared = _from_clean(image, background, unwrap=center != "keep")
    if center == "auto":
        return _centred(prepared, geometry.centroid(prepared.kernel))
    if found and center is None:
        return _centred_if_misplaced(prepared)
    return prepared


def resampled(psf: PreparedPSF, oversampling: Sequence[float], reason: str = "") -> PreparedPSF:
    """Integrate a PSF over the pixels of the picture.

    Args:
        psf: The PSF on its own grid.
        oversampling: For each axis, the picture's pixel size over the PSF's.
        reason: A sentence on where those factors come from.

    Returns:
        The PSF on the picture's grid, or `psf` itself if the two grids are the same.
    """
    factors = np.array(oversampling, float)
    factors[abs(factors - 1) < _SAME_SIZE] = 1
    if (factors == 1).all():
        return psf
    kernel = psf.kernel
    if np.prod(kernel.shape / factors) > _MAX_VALUES:
        raise InputError(
            f"At the picture's pixel size, the PSF would have over {_MAX_VALUES:,} values. "
            f"{reason} Check the pixel sizes, or give oversampling=1 to use the PSF as it is."
        )
    for axis, factor in enumerate(factors):
        if factor != 1:
            kernel = _rebinned(kernel, axis, _origin(psf.kernel, axis, factor), factor)
    sizes = f"from {format_shape(psf.kernel.shape)} to {format_shape(kernel.shape)} values"
    step = f"The PSF was resampled to the picture's pixels, {sizes}. {reason}".strip()
    return psf.after(kernel, step, oversampling=_rounded(factors, 4))


def pedestal(kernel: np.ndarray) -> float:
    """The even level around the middle of a PSF, if it holds over a tenth of the light; else 0."""
    if min(kernel.shape) < 7 or not np.ptp(kernel):
        return 0
    outer = np.ones(kernel.shape, bool)
    outer[tuple(slice(n // 5, -(n // 5)) for n in kernel.shape)] = False
    low, level, high = np.quantile(kernel[outer], [0.1, 0.5, 0.9])
    is_uniform = low > 0.6 * high
    if is_uniform and level > 0.1 * kernel.mean():
        return float(level)
    return 0


def normalised(kernel: np.ndarray) -> np.ndarray:
    """The kernel over its sum, which must be positive."""
    kernel = as_array(kernel, "The PSF")
    if kernel.sum() <= 1e-6 * np.abs(kernel).sum():
        raise InputError("The PSF must have a positive sum. Is it blank, or inverted?")
    if abs(kernel.sum() - 1) < 1e-12:
        return kernel
    return kernel / kernel.sum()


def _from_clean(image: np.ndarray, background: Any, unwrap: bool) -> PreparedPSF:
    if background is None and (level := pedestal(image)):
        raise InputError(
            f"The PSF stands on a background of about {level:.4g}. If it is dark on light, invert "
            f"it. If that is a camera's offset, give background={level:.4g}; if it belongs to the "
            "PSF, background=0."
        )
    psf = PreparedPSF(normalised(image - float(background or 0)))
    if background:
        step = f"The stated background of {float(background):.4g} was taken off the PSF."
        psf = psf.after(psf.kernel, step, background=float(background))
    if unwrap and (shift := _corner_shift(psf.kernel.clip(0))):
        psf = psf.after(np.roll(psf.kernel, shift, range(image.ndim)), _UNWRAPPED, unwrapped=True)
    return psf


def _from_bead(
    image: np.ndarray, found: beads.Background, stated: Any, unwrap: bool
) -> PreparedPSF:
    level = found.level
    source = "estimated"
    if stated is not None:
        level = float(stated)
        source = "stated"
    steps = []
    figures: dict[str, Any] = {"background": level, "noise": found.noise}
    light = (image - found.level - 4 * found.noise).clip(0)
    if unwrap and (shift := _corner_shift(light)):
        image = np.roll(image, shift, range(image.ndim))
        steps.append(_UNWRAPPED)
        figures["unwrapped"] = True
    kernel = beads.denoised(image - level, found._replace(level=found.level - level))
    kernel = geometry.trimmed(normalised(kernel))
    steps.append(
        f"The PSF is a noisy measurement. Its {source} background of {level:.4g} was taken off, "
        f"and the noise of {found.noise:.3g} around it was removed. It had "
        f"{format_shape(image.shape)} values, and now has {format_shape(kernel.shape)}."
    )
    return PreparedPSF(kernel, tuple(steps), figures)


def _corner_shift(light: np.ndarray) -> list[int] | None:
    """The circular shift that joins a PSF which wraps around the corners of its array, if it does.

    A motion kernel may touch its borders too, but then it crosses the middle.
    """
    axes = range(light.ndim)
    shift = [n // 2 for n in light.shape]
    if light[tuple(shift)] == light.max():
        return None
    # On an odd side, fftshift in the place of ifftshift leaves the peak at the last index.
    for candidate in (shift, [(n + 1) // 2 for n in light.shape]):
        if _is_centred_peak(np.roll(light, candidate, axes)):
            return candidate
    wraps = False
    for axis in axes:
        planes = np.moveaxis(light, axis, 0)
        if len(planes) < _MIN_WRAPPED_SIDE:
            continue
        # The light that runs on across the border, and across the cut that would become it.
        cut = (len(planes) + 1) // 2
        across_border = np.minimum(planes[0], planes[-1]).sum()
        across_cut = np.minimum(planes[cut - 1], planes[cut]).sum()
        if (
            planes[cut - 1 : cut + 1].sum() > 2 * planes[[0, -1]].sum()
            and across_cut > across_border
        ):
            return None
        is_lit = min(across_border, planes[[1, -2]].sum()) > 1e-3 * light.sum()
        if planes[0].size < _MIN_WRAPPED_SIDE:  # in so few values, overlaps vanish by chance
            across_cut = planes[cut - 1 : cut + 1].sum()
        wraps |= is_lit and across_cut < 0.05 * across_border
    if wraps:
        return shift
    return None


def _is_centred_peak(light: np.ndarray) -> bool:
    """Whether the light spreads symmetrically from a peak at the origin."""
    origin = tuple(n // 2 for n in light.shape)
    if light[origin] < light.max() or np.count_nonzero(light) < 3:
        return False
    # The first index of an even side has no counterpart.
    odd = light[tuple(slice(1 - n % 2, None) for n in light.shape)]
    return bool(odd.size > 2 and abs(odd - np.flip(odd)).sum() < 0.01 * odd.sum())


def _centred_if_misplaced(bead: PreparedPSF) -> PreparedPSF:
    """Centre a bead that is off centre through its crop alone, and not as camera shake may be."""
    kernel = bead.kernel
    core = (kernel - 0.1 * kernel.max()).clip(0)  # the wings would add their noise to the centroid
    shift = geometry.centroid(core)
    if abs(shift).max() <= _OFF_CENTRE:
        return bead
    lit = np.argwhere(kernel > 0.03 * kernel.max()) - np.array(kernel.shape) // 2
    misses_origin = (lit.min(0) > 0).any() or (lit.max(0) < 0).any()
    if misses_origin or geometry.is_symmetric(core):
        return _centred(bead, shift)
    return bead


def _centred(psf: PreparedPSF, shift: np.ndarray) -> PreparedPSF:
    kernel = psf.kernel
    for axis, offset in enumerate(shift):
        kernel = _rebinned(kernel, axis, kernel.shape[axis] // 2 + offset, 1)
    kernel = geometry.trimmed(np.where(abs(kernel) > 1e-6 * kernel.max(), kernel, 0))
    step = (
        f"The PSF was off centre by a shift of {_in_words(shift)}, and was centred in "
        f"{format_shape(kernel.shape)} values."
    )
    return psf.after(kernel, step, removed_shift=_rounded(shift))


def _origin(kernel: np.ndarray, axis: int, factor: float) -> float:
    """The index of a PSF's origin. On an even side, it may lie between the two middle pixels."""
    length = kernel.shape[axis]
    if length % 2:
        return length // 2
    if geometry.is_symmetric(kernel):
        lies_between = abs(geometry.centroid(kernel)[axis] + 0.5) < 0.25
    else:  # an odd number of whole blocks has its origin in the middle of the middle one
        lies_between = abs(length / factor % 2 - 1) < 0.01
    if lies_between:
        return (length - 1) / 2
    return length // 2


def _rebinned(kernel: np.ndarray, axis: int, origin: float, width: float) -> np.ndarray:
    """The light in an odd number of bins of `width` pixels, with the middle one at `origin`.

    A spline through the cumulative sum conserves the light, and gives plain sums of blocks where
    the edges of the bins are edges of pixels.
    """
    from scipy.interpolate import make_interp_spline

    length = kernel.shape[axis]
    extent = max(origin + 0.5, length - 0.5 - origin)
    half = int(np.ceil(extent / width - 0.5 - 1e-3))
    centres = origin + width * np.arange(-half, half + 1)
    aperture = width
    if width < 1:
        # Coarse values may be samples at points, which an aperture of 1 interpolates, or sums over
        # pixels. No file says which, so the variance of the aperture lies between the two.
        aperture = math.sqrt((1 + width**2) / 2)
    padding = _SPLINE_DEGREE
    old_edges = np.arange(-padding, length + padding + 1) - 0.5
    cumulative = old_edges[:, None] > np.arange(length)
    spline = make_interp_spline(old_edges, cumulative.astype(float), _SPLINE_DEGREE)
    upper = (centres + aperture / 2).clip(-0.5, length - 0.5)
    lower = (centres - aperture / 2).clip(-0.5, length - 0.5)
    weights = spline(upper) - spline(lower)
    result = np.moveaxis(np.tensordot(weights, kernel, (1, axis)), 0, axis)
    if kernel.min() >= 0:
        return result.clip(0)
    return result


def _rounded(values: np.ndarray, digits: int = 2) -> list[float]:
    return [round(float(value), digits) + 0.0 for value in values]  # adding 0 turns −0 into 0


def _in_words(shift: np.ndarray) -> str:
    """Such as "+8 rows and -5.5 columns"."""
    names = ("frames", "planes", "rows", "columns")[-len(shift) :]
    if len(shift) == 1:
        names = ("pixels",)
    parts = [f"{x:+g} {name}" for x, name in zip(_rounded(shift, 1), names, strict=True)]
    if len(parts) > 2:
        parts = [", ".join(parts[:-1]), parts[-1]]
    return " and ".join(parts)
