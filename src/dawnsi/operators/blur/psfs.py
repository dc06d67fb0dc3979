"""Random point spread functions, and the size of any."""

from collections.abc import Callable

import numpy as np

_SUPERSAMPLING = 4  # subpixels along a side


def _distances(radius: float, rng: np.random.Generator) -> np.ndarray:
    """From the centre, on a supersampled grid. Half of the draws are elliptical."""
    half = int(radius + 0.5)
    line = (np.arange((2 * half + 1) * _SUPERSAMPLING) + 0.5) / _SUPERSAMPLING - half - 0.5
    angle = rng.uniform(0, np.pi)
    stretch = max(1, rng.uniform(0, 2))
    y = line[:, None]
    x = line
    return np.hypot(
        x * np.cos(angle) + y * np.sin(angle), stretch * (y * np.cos(angle) - x * np.sin(angle))
    )


def _binned(fine: np.ndarray) -> np.ndarray:
    side = len(fine) // _SUPERSAMPLING
    return fine.reshape(side, _SUPERSAMPLING, side, _SUPERSAMPLING).mean((1, 3))


def gaussian(radius: float, rng: np.random.Generator) -> np.ndarray:
    """A Gaussian with a standard deviation of radius / 2.8 along its long axis.

    Args:
        radius: About how far it extends, in pixels.
        rng: Draws its ellipticity and orientation.

    Returns:
        A square array with odd sides, not normalised.
    """
    sigma = radius / 2.8
    distances = _distances(1.3 * radius, rng)
    return _binned(np.exp(-0.5 * (distances / sigma) ** 2))


def defocus(radius: float, rng: np.random.Generator) -> np.ndarray:
    """A uniform disc.

    Args:
        radius: About how far it extends, in pixels.
        rng: Draws its ellipticity and orientation.

    Returns:
        A square array with odd sides, not normalised.
    """
    disc_radius = 0.7 * radius
    distances = _distances(disc_radius + 0.5, rng)
    return _binned(distances <= max(disc_radius, 0.5))


def airy(radius: float, rng: np.random.Generator) -> np.ndarray:
    """The Airy pattern, out to about its third dark ring.

    Args:
        radius: About how far it extends, in pixels.
        rng: Draws its ellipticity and orientation.

    Returns:
        A square array with odd sides, not normalised.
    """
    from scipy.special import j1

    phase = _distances(1.3 * radius, rng) * (8 / radius)
    return _binned((j1(phase) / phase) ** 2)


def motion(radius: float, rng: np.random.Generator) -> np.ndarray:
    """The trail of a camera whose velocity wanders: anything from a straight line to a loop.

    Args:
        radius: About how far it extends, in pixels.
        rng: Draws the trajectory and the speed along it.

    Returns:
        A square array with odd sides, not normalised.
    """
    from scipy.ndimage import gaussian_filter

    steps = 400
    drift = gaussian_filter(rng.normal(size=(2, steps)), (0, rng.uniform(8, 60)))
    velocity = drift / drift.std() * rng.uniform(0, 3.5) + rng.normal(size=(2, 1))
    path = velocity.cumsum(1)
    path -= (path.max(1, keepdims=True) + path.min(1, keepdims=True)) / 2
    path *= (radius - 0.5) / abs(path).max()
    exposure = np.exp(rng.uniform(0, 5) * gaussian_filter(rng.normal(size=steps), 15))
    half = int(radius + 1)
    linear_weights = np.maximum(1 - abs(path[:, :, None] - np.arange(-half, half + 1)), 0)
    trail = (linear_weights[0].T * exposure) @ linear_weights[1]
    return gaussian_filter(trail, rng.uniform(0, 0.7), mode="constant")


KINDS: dict[str, Callable[[float, np.random.Generator], np.ndarray]] = {
    "motion": motion,
    "defocus": defocus,
    "airy": airy,
    "gaussian": gaussian,
}


def perturbed(kernel: np.ndarray, error: float, rng: np.random.Generator) -> np.ndarray:
    """Draw what the true PSF may be, given a measured one.

    Args:
        kernel: The measured PSF.
        error: About the relative error of its width along each axis, and of each of its values.
        rng: Draws the errors.

    Returns:
        A positive array of the same shape, not normalised.
    """
    from scipy.ndimage import affine_transform, gaussian_filter

    scales = np.exp(error * (0.6 * rng.normal() + 0.4 * rng.normal(size=kernel.ndim)))
    centre = np.array(kernel.shape) // 2
    psf = affine_transform(kernel, scales, centre * (1 - scales), mode="grid-constant").clip(0)
    smoothing = min(abs(rng.normal()) * 4 * error, 1)
    psf = psf + smoothing * (gaussian_filter(psf, 0.7) - psf)
    noise = gaussian_filter(rng.normal(size=kernel.shape), rng.uniform(0, 1.2))
    noise *= rng.uniform(0, 2) * error / (noise.std() + 1e-12)
    return (psf + noise * np.sqrt(psf * psf.max())).clip(0) + 1e-12


def rms_radius(kernel: np.ndarray) -> float:
    """How far a PSF spreads the light from its centroid.

    Args:
        kernel: The PSF. Negative values count as 0.

    Returns:
        The root mean square distance, in pixels.
    """
    weights = kernel.clip(0).ravel()
    positions = np.indices(kernel.shape).reshape(kernel.ndim, -1)
    covariance = np.atleast_2d(np.cov(positions, aweights=weights, ddof=0))
    return float(np.sqrt(np.trace(covariance)))
