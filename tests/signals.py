"""Seeded signals for the tests."""

import numpy as np
import torch


def discs(number, shape=(24, 24), seed=0):
    """Overlapping discs of random greys, as uint8."""
    rng = np.random.default_rng(seed)
    grid = np.indices(shape)
    images = np.empty((number, *shape))
    for image in images:
        image[...] = rng.uniform(0, 100)
        for _ in range(4):
            centre = rng.uniform(0, shape).reshape(-1, *[1] * len(shape))
            inside = np.square(grid - centre).sum(0) < (rng.uniform(0.12, 0.3) * min(shape)) ** 2
            image[inside] = rng.uniform(60, 255.9)
    return images.astype(np.uint8)


def field_spectrum(side):
    f = np.fft.fftfreq(side)
    spectrum = (0.06**2 + f[:, None] ** 2 + f**2) ** -1.5
    return spectrum / spectrum.mean()


def gaussian_fields(number, side, seed=0):
    """A periodic Gaussian random field of variance 1."""
    white = np.random.default_rng(seed).standard_normal((number, side, side))
    return np.fft.ifft2(np.fft.fft2(white) * np.sqrt(field_spectrum(side))).real


def rms(x):
    return float(np.sqrt(np.mean(np.square(x, dtype=float))))


def dense(operator, shape):
    """The operator's matrix."""
    basis = torch.eye(int(np.prod(shape)), dtype=torch.float64).reshape(-1, 1, *shape)
    return operator(basis).flatten(1).numpy().T


def covered(truth, interval):
    return np.mean((interval[0] <= truth) & (truth <= interval[1]))
