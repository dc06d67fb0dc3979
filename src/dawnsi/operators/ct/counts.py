"""From the counts of one detector row, (angles, detectors), to line integrals. NaN is missing."""

import numpy as np
import torch
from scipy import ndimage

from dawnsi import grids
from dawnsi.errors import InputError
from dawnsi.operators.ct.checks import ends, ends_see_air

_SLOPE = 0.08  # of the largest line integral, by which an end that sees air may rise
_OUTLIER = 4  # robust standard deviations


def line_integrals(
    counts: np.ndarray, flats: np.ndarray | None, darks: np.ndarray | None
) -> np.ndarray:
    """−log((counts − dark) / (flat − dark)), with NaN at dead bins, and then `cleaned`.

    `flats` and `darks` are (frames, detectors). Without flats, the brighter end of the detector
    stands for the open beam.
    """
    dark = 0 if darks is None else np.median(darks, axis=0)
    signal = np.where(np.isfinite(counts), counts - dark, 0).astype(float)
    alive = signal > 0
    stuck = np.ptp(signal, axis=0) == 0
    if stuck.mean() < 0.02:  # if more are constant, the scan just has no noise
        alive &= ~stuck
    if flats is None:
        level = _open_beam(signal) if alive.mean() > 0.5 else 1.0
        beam = np.full(signal.shape[1], level)
    else:
        beam = np.ma.masked_invalid(flats).mean(0, dtype=float).filled(np.nan) - dark
    alive &= np.isfinite(beam) & (beam > 1e-3 * np.nanmedian(beam))
    sinogram = np.full(signal.shape, np.nan, np.float32)
    sinogram[alive] = np.log(np.broadcast_to(beam, signal.shape)[alive] / signal[alive])
    return cleaned(sinogram) if alive.any() else sinogram


def cleaned(sinogram: np.ndarray) -> np.ndarray:
    """Without the beam's drift, and without the stripes that would reconstruct as rings."""
    known = torch.from_numpy(np.isfinite(sinogram))[None, None]
    filled = grids.fill(torch.from_numpy(sinogram)[None, None], known)[0, 0].numpy()
    return sinogram - _drift(filled)[:, None] - stripes(filled)


def _open_beam(signal: np.ndarray) -> float:
    """The counts at the brighter end of the detector, if that end is clear of the object."""
    profile = np.ma.median(np.ma.masked_less_equal(signal, 0), axis=0).compressed()
    width = max(len(profile) // 24, 1)
    pairs = [
        (np.median(x[:width]), np.median(x[width : 2 * width])) for x in (profile, profile[::-1])
    ]
    outer, inner = max(pairs)
    if np.log(outer / inner) > 0.01 + _SLOPE * np.log(outer / np.quantile(profile, 0.02)):
        raise InputError(
            "The object reaches both ends of the detector, so the open beam cannot be read there. "
            "Give --flats: an image of it, or its counts as a number."
        )
    return float(outer)


def _drift(sinogram: np.ndarray) -> np.ndarray:
    """How far the beam has changed since the flats, in each view, if both ends see only air."""
    views = torch.from_numpy(sinogram)
    levels = ends(views).mean(0).numpy()
    if ends_see_air(views) and abs(levels).max() < 0.15 * sinogram.max():
        return ndimage.uniform_filter1d(levels, 5)
    return np.zeros_like(levels)


def stripes(sinogram: np.ndarray) -> np.ndarray:
    """Each detector's own offset, which would reconstruct as a ring.

    Fine detail moves from view to view, and an offset does not. A round part about the axis does
    not either, so what is both strong and wider than one detector is left alone.
    """
    detail = sinogram - ndimage.gaussian_filter1d(sinogram, 2.5, axis=1)
    profile = np.median(detail, axis=0)
    halves = [np.median(half, axis=0) for half in np.array_split(detail, 2)]
    spread = 1.48 * np.median(abs(profile)) + 1e-12
    # Offsets differ from each detector to the next, and agree between two halves of the scan.
    offset_std = _white_std(profile)
    sampling_std = _white_std((halves[0] - halves[-1]) / 2)
    faint = profile * np.clip(1.3 * (offset_std**2 - sampling_std**2) / spread**2, 0, 1)

    peak = profile - ndimage.median_filter(profile, 3)
    left = np.roll(profile, 1) * np.sign(peak)
    right = np.roll(profile, -1) * np.sign(peak)
    isolated = (abs(peak) > _OUTLIER * spread) & (np.maximum(left, right) < 0.35 * abs(peak))
    strong = ndimage.binary_dilation(abs(profile) > _OUTLIER * spread, iterations=3)
    return np.where(isolated, peak, np.where(strong, 0, faint)).astype(np.float32)


def _white_std(profile: np.ndarray) -> float:
    """A robust std of the white part of a profile, from its median second difference."""
    return 1.48 * np.median(abs(np.diff(profile, 2))) / 6**0.5
