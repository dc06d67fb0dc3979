"""Random point spread functions. Each takes its radius in pixels."""

from collections.abc import Callable

import numpy as np

_FINE = 4  # subpixels along a side


def _distances(radius: float, rng: np.random.Generator) -> np.ndarray:
    """From the middle, on a fine grid, and at times stretched along some direction."""
    half = int(radius + 0.5)
    line = (np.arange((2 * half + 1) * _FINE) + 0.5) / _FINE - half - 0.5
    turn = rng.uniform(0, np.pi)
    stretch = max(1, rng.uniform(0, 2))
    y = line[:, None]
    x = line
    return np.hypot(
        x * np.cos(turn) + y * np.sin(turn), stretch * (y * np.cos(turn) - x * np.sin(turn))
    )


def _binned(fine: np.ndarray) -> np.ndarray:
    side = len(fine) // _FINE
    return fine.reshape(side, _FINE, side, _FINE).mean((1, 3))


def gaussian(radius: float, rng: np.random.Generator) -> np.ndarray:
    return _binned(np.exp(-0.5 * (_distances(1.3 * radius, rng) / (radius / 2.8)) ** 2))


def defocus(radius: float, rng: np.random.Generator) -> np.ndarray:
    return _binned(_distances(0.7 * radius + 0.5, rng) <= max(0.7 * radius, 0.5))


def airy(radius: float, rng: np.random.Generator) -> np.ndarray:
    """Out to about its third dark ring."""
    from scipy.special import j1

    phase = _distances(1.3 * radius, rng) * (8 / radius)
    return _binned((j1(phase) / phase) ** 2)


def motion(radius: float, rng: np.random.Generator) -> np.ndarray:
    """The trail of a camera whose velocity wanders: anything from a straight line to a loop."""
    from scipy.ndimage import gaussian_filter

    steps = 400
    wander = gaussian_filter(rng.normal(size=(2, steps)), (0, rng.uniform(8, 60)))
    velocity = wander / wander.std() * rng.uniform(0, 3.5) + rng.normal(size=(2, 1))
    path = velocity.cumsum(1)
    path -= (path.max(1, keepdims=True) + path.min(1, keepdims=True)) / 2
    path *= (radius - 0.5) / abs(path).max()
    dwell = np.exp(rng.uniform(0, 5) * gaussian_filter(rng.normal(size=steps), 15))
    half = int(radius + 1)
    tents = np.maximum(1 - abs(path[:, :, None] - np.arange(-half, half + 1)), 0)
    return gaussian_filter((tents[0].T * dwell) @ tents[1], rng.uniform(0, 0.7), mode="constant")


KINDS: dict[str, Callable[[float, np.random.Generator], np.ndarray]] = {
    "motion": motion,
    "defocus": defocus,
    "airy": airy,
    "gaussian": gaussian,
}


def perturbed(kernel: np.ndarray, error: float, rng: np.random.Generator) -> np.ndarray:
    """What the true PSF may be, where `kernel` was measured with a relative `error`.

    It is wider or narrower along each axis by about that share, and each value is off as well.
    """
    from scipy.ndimage import affine_transform, gaussian_filter

    scales = np.exp(error * (0.6 * rng.normal() + 0.4 * rng.normal(size=kernel.ndim)))
    middle = np.array(kernel.shape) // 2
    true = affine_transform(kernel, scales, middle * (1 - scales), mode="grid-constant").clip(0)
    true = true + min(abs(rng.normal()) * 4 * error, 1) * (gaussian_filter(true, 0.7) - true)
    grain = gaussian_filter(rng.normal(size=kernel.shape), rng.uniform(0, 1.2))
    grain *= rng.uniform(0, 2) * error / (grain.std() + 1e-12)
    return (true + grain * np.sqrt(true * true.max())).clip(0) + 1e-12


def rms_radius(kernel: np.ndarray) -> float:
    """How far a PSF spreads the light from its centroid."""
    weights = kernel.clip(0).ravel()
    places = np.indices(kernel.shape).reshape(kernel.ndim, -1)
    return float(np.sqrt(np.trace(np.atleast_2d(np.cov(places, aweights=weights, ddof=0)))))
