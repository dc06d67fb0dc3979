"""Whether a picture shows the pattern of a larger copy of its PSF.

The transfer function of camera shake falls like a power law, so a longer trail hardly changes the
picture's radial spectrum. But it has dark fringes, which move in as the trail grows. The log
periodogram is compared with those fringes, after its mean in each ring and its smooth dependence on
the direction are taken off, since those belong to the scene.
"""

import numpy as np

_RATIOS = np.concatenate([[1, 1.1, 1.2], np.geomspace(1.3, 3.2, 14)])
_MIN_COEFFICIENTS = 100
_TABLE_SIDE = 128
_MIN_GAIN_OVER_STATED = 30  # in χ²
_MIN_GAIN_OVER_NONE = 15
_FRINGE_FLOOR = 0.03  # of a ring's mean power: no fringe is darker in a windowed picture
_LOG_VARIANCE = np.pi**2 / 6  # of a periodogram's log about its mean


def is_round(psf: np.ndarray) -> bool:
    """Whether a rotation by 90° moves under a tenth of a 2D PSF's light."""
    return psf.shape[0] == psf.shape[1] and bool(abs(psf - np.rot90(psf)).sum() < 0.2)


def magnification(
    psf: np.ndarray, frequencies: np.ndarray, power: np.ndarray, rings: np.ndarray, noise: float
) -> float | None:
    """Compare a periodogram with the fringes of the PSF at several magnifications.

    Args:
        psf: The stated PSF.
        frequencies: Of K coefficients that stand out from the noise, (2, K), in cycles a pixel.
        power: Their periodogram, (K,).
        rings: The index of each one's ring, (K,).
        noise: The power of the noise.

    Returns:
        The magnification that fits best, or None unless it fits clearly better than the stated
        size and than no fringes at all.
    """
    if len(power) < _MIN_COEFFICIENTS:
        return None
    _, ring_of, sizes = np.unique(rings, return_inverse=True, return_counts=True)
    averages = (np.arange(len(sizes))[:, None] == ring_of) / sizes[:, None]
    averages = averages.astype(np.float32)

    def ring_mean(values: np.ndarray) -> np.ndarray:
        return np.einsum("...k,rk->...r", values, averages)[..., ring_of]

    side = max(_TABLE_SIDE, *psf.shape)
    table = abs(np.fft.rfft2(psf, (side, side))).astype(np.float32) ** 2
    rows, columns = np.rint(frequencies[:, None] * (side * _RATIOS[:, None])).astype(np.intp)
    pattern = table[rows.clip(-side // 2, side // 2), columns.clip(0, side // 2)] + 1e-12
    pattern = pattern / ring_mean(pattern) + _FRINGE_FLOOR
    signal = (ring_mean(power) - noise).clip(noise)
    models = np.log(np.vstack([pattern * signal, signal]) + np.float32(noise))
    residuals = np.log(power + np.float32(1e-3 * noise)) - models
    residuals -= ring_mean(residuals)

    angle = np.arctan2(*frequencies)
    harmonics = np.array([wave(n * angle) for n in (2, 4) for wave in (np.cos, np.sin)])
    basis, _ = np.linalg.qr(harmonics.T)
    costs = ((residuals**2).sum(1) - ((residuals @ basis) ** 2).sum(1)) / _LOG_VARIANCE
    gains = costs[-1] - costs[:-1]
    needed = max(gains[_RATIOS <= 1.2].max() + _MIN_GAIN_OVER_STATED, _MIN_GAIN_OVER_NONE)
    if gains.max() > needed:
        return float(_RATIOS[gains.argmax()])
    return None
