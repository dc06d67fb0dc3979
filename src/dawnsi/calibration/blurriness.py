"""Whether a picture is blurrier than its PSF explains.

A PSF that is too narrow leaves no residual, since a softer scene explains the picture as well. Two
things give it away. The scene's spectrum would have to fall faster than any power law, and the
scene has edges, which a smooth one such as a cloud or a field of blobs has not.

The power in each ring of frequencies is fitted as a f⁻ᵖ |H(f)|² + σ², for the stated transfer
function H and for wider ones. A PSF that is not round is first sought by its fringes.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch

from dawnsi import fourier
from dawnsi.calibration.checks import Findings
from dawnsi.calibration.magnification import is_round, magnification
from dawnsi.operators.blur import geometry
from dawnsi.problem import Problem

_MIN_SIDE = 64
_MIN_WIDTH = 0.5  # pixels: the standard deviation of the narrowest PSF that is checked
_RINGS = 24
_LEAKAGE = 1e-8  # of the strongest ring: the window spreads about this much into all others
_MAX_COEFFICIENTS = 1200  # that are searched for the fringes of the PSF
_RATIOS = np.array([1.2, 1.3, 1.4, 1.5, 1.7, 2, 2.4, 2.9, 3.5, 4.2])  # of true to stated width
_EXPONENTS = np.array([0, 0.7, 1.4, 2, 2.4, 2.8, 3.2, 3.6, 4.2])
_EXPONENT_COST = ((_EXPONENTS - 2.8).clip(0) / 0.4) ** 2 + ((2 - _EXPONENTS).clip(0) / 0.8) ** 2
"""−2 log of the prior on p, which is flat over the range of photographs."""
_SHARP_SCENE = 0.3  # pixels: the Gaussian blur that a sharp scene has of its own
_SOFT_SCENE = 0.85
_MISFIT = 0.2  # the std of a scene's log power in a ring, about the power law
_USUAL_COST = 8  # of the best fit; a spectrum that fits worse counts for less
_MIN_EVIDENCE = 4  # twice the log likelihood ratio
_MIN_RATIO = 1.4  # the fit reads a true 1.5 as this or more
_MIN_COHERENCE = 0.47
_MAX_DENSITY = 0.85  # a Gaussian random field has √π / 2 = 0.886
_FLAT = _EXPONENTS < 1  # such a spectrum is that of filtered noise or of blobs
_MIN_TEXTURE_EVIDENCE = 1.5
_MAX_TEXTURE_BLUR = 3.1  # pixels; under more, too few rings are left to show the exponent


class ExcessBlur(NamedTuple):
    """What a picture shows of a PSF that is too narrow."""

    ratio: float
    """The width of the blur in the picture, over the PSF's."""
    widening: float
    """The factor on the std with which the intervals cover the edges again."""


class _Spectrum(NamedTuple):
    """For each ring: its mean frequency in cycles a pixel, its mean power, and its size."""

    frequency: np.ndarray
    power: np.ndarray
    size: np.ndarray


def with_excess_blur(findings: Findings, problem: Problem) -> Findings:
    """Add this check to the findings of the others.

    Args:
        findings: For one measurement.
        problem: That measurement, or several windows of it.

    Returns:
        The findings, with the cause and a larger factor if the picture is too blurry.
    """
    excess = excess_blur(problem)
    if excess is None:
        return findings
    cause = (
        f"The picture is blurrier than the PSF explains: its blur is about {excess.ratio:.1f} "
        "times as wide. Unless the scene itself is that soft, the PSF is too narrow and the result "
        "is still blurred"
    )
    if findings.factors[0] > excess.widening:
        return findings._replace(cautions=[f"{cause}. {findings.cautions[0]}"])
    return findings._replace(cautions=[cause], factors=np.array([excess.widening]))


def excess_blur(problem: Problem) -> ExcessBlur | None:
    """Compare the blur in a picture with that of its PSF.

    Args:
        problem: One measurement, or several windows of it.

    Returns:
        How much wider the blur is, or None unless that is clear. Only 2D pictures are examined.
    """
    shape = problem.measurement.shape[2:]
    if len(shape) != 2 or min(shape) < _MIN_SIDE:
        return None
    psf = problem.operator.point_spread(2)
    if psf is None:
        return None
    width = geometry.core_radius(psf) / math.sqrt(2)
    if width < _MIN_WIDTH:
        return None

    pictures = problem.measurement.detach().mean(1).cpu().float()
    periodogram = _periodogram(pictures)
    _, rings, frequency, count = _rings(*shape)
    power = np.bincount(rings, periodogram)[1:] / count
    leakage = _LEAKAGE * power.max() + 1e-30
    spectrum = _Spectrum(frequency, power + leakage, count)
    variance = float(problem.sigma[0]) ** 2 / problem.measurement.shape[1]
    noise = min(variance, power[-1]) + leakage

    ratio = None
    min_evidence = _MIN_EVIDENCE
    if not is_round(psf):
        min_evidence *= 3  # a ring's mean depends on how the scene and the PSF are aligned
        above_noise = np.append(False, spectrum.power > 3 * noise)
        chosen = np.flatnonzero(above_noise[rings])
        chosen = chosen[:: len(chosen) // _MAX_COEFFICIENTS + 1]
        rows, columns = np.divmod(chosen, shape[1] // 2 + 1)
        frequencies = np.array([np.fft.fftfreq(shape[0])[rows], columns / shape[1]])
        ratio = magnification(psf, frequencies, periodogram[chosen], rings[chosen], noise)
    if ratio is None:
        ratio = _radial_ratio(pictures.numpy(), spectrum, noise, psf, width, min_evidence)
    if ratio is None or ratio < _MIN_RATIO:
        return None
    # The less noise there is, the surer the method is of the soft scene. The powers were fitted to
    # the coverage of edges in photographs and procedural pictures.
    signal_to_noise = float(pictures.std()) / math.sqrt(noise)
    return ExcessBlur(ratio, 1.05 * ratio**1.4 * min(max(signal_to_noise, 1), 300) ** (1 / 3))


def _radial_ratio(
    pictures: np.ndarray,
    spectrum: _Spectrum,
    noise: float,
    psf: np.ndarray,
    width: float,
    min_evidence: float,
) -> float | None:
    """The blur's width over the PSF's, if the spectrum shows more and the scene is not smooth."""
    stated, wider = _log_transfers(psf, width, spectrum.frequency)
    sharp = _log_gaussian(_SHARP_SCENE, spectrum.frequency)
    soft = _log_gaussian(_SOFT_SCENE, spectrum.frequency)
    misfits = _fit_power_laws(
        spectrum, noise, np.vstack([stated + sharp, stated + soft, wider + sharp])
    )
    costs = (misfits + _EXPONENT_COST).min(1)
    stated_costs, wider_costs = np.split(costs, [2])
    evidence = (stated_costs.min() - wider_costs.min()) / max(costs.min() / _USUAL_COST, 1)
    ratio = float(_RATIOS[wider_costs.argmin() % len(_RATIOS)])
    if not evidence > min_evidence or ratio < _MIN_RATIO:
        return None

    density, coherence = _gradient_statistics(pictures, ratio * width)
    if density < _MAX_DENSITY:
        is_blurred = coherence > _MIN_COHERENCE
    else:
        # A dense texture has no single edges, but its spectrum is steeper than filtered noise's.
        steepness = misfits[:, _FLAT].min() - misfits[:, ~_FLAT].min()
        is_blurred = steepness > _MIN_TEXTURE_EVIDENCE and ratio * width < _MAX_TEXTURE_BLUR
    if is_blurred:
        return ratio
    return None


def _periodogram(pictures: torch.Tensor) -> np.ndarray:
    """The mean one of (N, rows, columns), flattened. White noise has the power σ² in it."""
    window = _rings(*pictures.shape[1:])[0]
    tapered = (pictures - pictures.mean((1, 2), keepdim=True)) * window
    return fourier.power(torch.fft.rfft2(tapered)).mean(0).flatten().numpy()


@functools.lru_cache(maxsize=2)
def _rings(rows: int, columns: int) -> tuple[torch.Tensor, np.ndarray, np.ndarray, np.ndarray]:
    """A Tukey window; each coefficient's ring, or 0 for none; the rings' frequencies and sizes."""
    tapers = []
    for n in (rows, columns):
        from_border = np.minimum(np.arange(n) + 0.5, n - 0.5 - np.arange(n))
        taper = np.sin(np.pi / 2 * (4 * from_border / n).clip(max=1)) ** 2
        tapers.append((taper / np.linalg.norm(taper)).astype(np.float32))
    f = _frequencies(rows, columns)
    lowest = max(2.5 / min(rows, columns), 0.008)
    position = (np.sqrt(f) - math.sqrt(lowest)) / (math.sqrt(0.5) - math.sqrt(lowest))
    rings = np.ceil(_RINGS * position).astype(np.intp)
    rings[(rings < 0) | (rings > _RINGS)] = 0
    # In a small picture, some rings hold no coefficient.
    rings = (np.cumsum(np.bincount(rings) > 0) - 1)[rings]
    count = np.bincount(rings)[1:]
    return torch.from_numpy(np.outer(*tapers)), rings, np.bincount(rings, f)[1:] / count, count


def _frequencies(rows: int, columns: int) -> np.ndarray:
    """|f| on the flattened half spectrum."""
    return np.sqrt(np.fft.fftfreq(rows)[:, None] ** 2 + np.fft.rfftfreq(columns) ** 2).ravel()


def _log_gaussian(sigma: float | np.ndarray, f: np.ndarray) -> np.ndarray:
    """log |H|² of a Gaussian blur."""
    return -4 * np.pi**2 * (sigma * f) ** 2


def _log_transfers(psf: np.ndarray, width: float, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log |H|² in each ring: of the PSF, (rings,), and of wider ones, (2 · ratios, rings).

    For each ratio, the PSF is magnified, and it is also widened as much by a Gaussian.
    """
    side = max(64, *psf.shape, 16 * math.ceil(width))
    power = abs(np.fft.rfft2(psf, (side, side))).ravel() ** 2
    frequency = _frequencies(side, side)
    rings = (frequency * side + 0.5).astype(np.intp)
    count = np.bincount(rings)
    known = np.bincount(rings, frequency) / count
    log_power = np.log(np.bincount(rings, power) / count + 1e-12)
    stated = np.interp(f, known, log_power)
    ratios = _RATIOS[:, None]
    magnified = np.interp(ratios * f, known, log_power)
    softened = stated + _log_gaussian(width * np.sqrt(ratios**2 - 1), f)
    return stated, np.vstack([magnified, softened]).clip(-40)


def _fit_power_laws(spectrum: _Spectrum, noise: float, log_transfers: np.ndarray) -> np.ndarray:
    """χ² for each transfer function and each exponent p, with log a found by Gauss-Newton."""
    f, power, count = spectrum
    weights = 1 / (1.5 / count + _MISFIT**2 + (0.01 / f) ** 2)
    log_power = np.log(power + 1e-3 * noise)
    log_signal = log_transfers[:, None] - _EXPONENTS[:, None] * np.log(f)
    above_noise = weights * (power > 2 * noise) + 1e-9
    log_signal += ((log_power - log_signal) @ above_noise / above_noise.sum())[..., None]
    for _ in range(3):
        signal = np.exp(log_signal)
        slope = signal / (signal + noise)
        residual = log_power - np.log(signal + noise)
        step = (slope * residual) @ weights / (slope**2 @ weights + 1e-9)
        log_signal += step.clip(-3, 3)[..., None]
    residual = log_power - np.log(np.exp(log_signal) + noise)
    return residual**2 @ weights


def _gradient_statistics(pictures: np.ndarray, width: float) -> tuple[float, float]:
    """Edges make a gradient sparse, and keep its direction over several widths of the blur.

    Returns:
        The mean of |∇b| over its RMS, and the coherence of the structure tensor. That is 1 on a
        straight edge and 0 in a round blob, and is averaged with the weights |∇b|².
    """
    from scipy.ndimage import gaussian_filter

    smooth = gaussian_filter(pictures, max(0.6 * width, 1), mode="nearest", axes=(1, 2))
    down, across = np.gradient(smooth, axis=(1, 2))
    energy = down**2 + across**2
    density = np.sqrt(energy).mean() / np.sqrt(energy.mean())
    total, difference, product = (
        gaussian_filter(x, 2.5 * width, axes=(1, 2))
        for x in (energy, down**2 - across**2, 2 * down * across)
    )
    coherence = np.average(np.hypot(difference, product) / (total + 1e-30), weights=energy)
    return float(density), float(coherence)
