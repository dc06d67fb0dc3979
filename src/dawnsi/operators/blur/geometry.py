"""Where a PSF's light lies. Its origin is at index n // 2 along an axis of length n."""

import numpy as np

_SYMMETRIC = 0.12  # the asymmetry up to which a PSF counts as symmetric


def offsets(length: int) -> np.ndarray:
    """The position of each pixel along an axis, counted from the origin."""
    return np.arange(length) - length // 2


def profiles(kernel: np.ndarray) -> list[np.ndarray]:
    """For each axis, the share of the light at each index along it."""
    axes = set(range(kernel.ndim))
    return [kernel.sum(tuple(axes - {axis})) / kernel.sum() for axis in range(kernel.ndim)]


def centroid(kernel: np.ndarray) -> np.ndarray:
    """The mean position of the light along each axis, in pixels from the origin."""
    return np.array([profile @ offsets(len(profile)) for profile in profiles(kernel)])


def peak(kernel: np.ndarray) -> np.ndarray:
    """The index of the greatest value."""
    return np.array(np.unravel_index(kernel.argmax(), kernel.shape))


def asymmetry(kernel: np.ndarray) -> float:
    """The share of the light that a rotation by 180° moves, about the centre that moves least.

    It is 0 for a symmetric PSF, wherever in its array that lies, to a fraction of a pixel.
    """
    from scipy.ndimage import gaussian_filter

    # Without smoothing, a shift by a fraction of a pixel would ring.
    kernel = gaussian_filter(np.pad(kernel, 3), 0.7, mode="constant")
    axes = tuple(range(kernel.ndim))
    grid = [2 * n for n in kernel.shape]
    spectrum = np.fft.rfftn(kernel, grid, axes)
    # The autoconvolution peaks at twice that centre, and a parabola refines the peak.
    overlap = np.fft.irfftn(spectrum**2, grid, axes)
    best = peak(overlap)
    rotated = spectrum.conj()
    for axis, n in enumerate(grid):
        line = overlap[(*best[:axis], slice(None), *best[axis + 1 :])]
        before, at, after = line.take(best[axis] + np.arange(-1, 2), mode="wrap")
        shift = best[axis] + (after - before) / max(2 * (2 * at - before - after), 1e-300)
        frequency = np.fft.fftfreq(n)[: spectrum.shape[axis]]
        rotated *= np.exp(-2j * np.pi * shift * frequency).reshape(-1, *[1] * (axes[-1] - axis))
    moved = np.fft.irfftn(spectrum - rotated, grid, axes)
    return float(abs(moved).sum() / abs(kernel).sum() / 2)


def is_symmetric(kernel: np.ndarray) -> bool:
    """Whether a rotation by 180° only shifts the PSF."""
    return asymmetry(kernel) < _SYMMETRIC


def core_radius(kernel: np.ndarray) -> float:
    """The RMS radius of the innermost 90% of the light, scaled to equal a 2D Gaussian's full one.

    The plain RMS radius of an Airy pattern grows without bound with the size of its array.
    """
    light = kernel.clip(0) / kernel.clip(0).sum()
    lines = [(offsets(n) - at) ** 2 for n, at in zip(light.shape, centroid(light), strict=True)]
    squares = np.ravel(sum(np.ix_(*lines)))
    order = squares.argsort()
    weights = np.diff(light.ravel()[order].cumsum().clip(max=0.9), prepend=0)
    return 1.16 * float(np.sqrt(weights @ squares[order] / 0.9))


def trimmed(kernel: np.ndarray) -> np.ndarray:
    """The smallest array with odd sides and the same origin that holds all the nonzero values."""
    for axis, indices in enumerate(kernel.nonzero()):
        origin = kernel.shape[axis] // 2
        half = abs(indices - origin).max()
        padding = [(0, 0)] * kernel.ndim
        padding[axis] = (0, 1)
        kernel = np.pad(kernel, padding).take(np.arange(origin - half, origin + half + 1), axis)
    return kernel
