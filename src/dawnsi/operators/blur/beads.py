"""Separate the image of a bead or a star from the camera's offset and noise around it."""

from typing import NamedTuple

import numpy as np

from dawnsi.operators.blur import geometry

_MIN_PIXELS = 64
_MIN_PEAK = 8  # standard deviations of the noise
_MIN_FLATNESS = 0.75  # mean |value| in the farthest quarter of the pixels, over that in the next
_MIN_CORRELATION = -0.5  # of neighbours; under it, the pattern is ringing
_MAX_CORRELATION = 0.7  # over it, the pattern is smooth
_MIN_SHARE = 0.05  # of the light, that a background without an offset must hold
_SIGNIFICANT = 3  # standard deviations
_SCALES = (1, 2)  # pixels: the Gaussian filters under which ever fainter wings show
_HOT_PIXEL = 20  # times as bright as its brightest neighbour
_OTHER_OBJECT = 0.1  # of the peak; diffraction rings are fainter


class Background(NamedTuple):
    """The mean and the standard deviation of the values far from the bead."""

    level: float
    noise: float


def noisy_background(image: np.ndarray) -> Background | None:
    """Find the background of a measured PSF.

    The tails of a computed PSF keep falling, or are smooth. A camera's background does neither.

    Args:
        image: The PSF as it was given.

    Returns:
        The background, or None unless a peak stands out from flat noise.
    """
    if image.size < _MIN_PIXELS:
        return None
    if image.min() >= 0 and image[..., 0].mean() < 0.01 * image.mean():  # a background has no gaps
        return None
    distance = _periodic_distance(image.shape, geometry.peak(image))
    median, upper_quartile = np.quantile(distance, [0.5, 0.75])
    is_far = distance >= upper_quartile
    far = _without_outliers(image[is_far])
    nearer = image[(distance >= median) & ~is_far]
    level = float(far.mean())
    noise = float(far.std())
    if noise <= 1e-6 * abs(image).max() or not nearer.size:
        return None
    if abs(far).mean() < _MIN_FLATNESS * abs(_without_outliers(nearer)).mean():
        return None
    if image.max() - level < max(_MIN_PEAK * noise, level - image.min()):
        return None
    deviations = (image - level).clip(-4 * noise, 4 * noise)
    correlations = [
        1 - np.mean((deviations - np.roll(deviations, 1, axis))[is_far] ** 2) / (2 * noise**2)
        for axis in range(image.ndim)
        if image.shape[axis] > 2
    ]
    if not correlations or min(correlations) < _MIN_CORRELATION:
        return None
    if level > _SIGNIFICANT * noise or np.mean(far < 0) > 0.2:
        is_noise = min(correlations) < _MAX_CORRELATION
    else:
        # Noise that is cut off at 0 must be told from the faint parts of a clean kernel.
        is_dense = np.quantile(far, 0.7) > level / 2
        matters = level > _MIN_SHARE * image.mean()
        is_noise = is_dense and matters and far.size > 100 and max(correlations) < 0.25
    if is_noise:
        return Background(level, noise)
    return None


def denoised(image: np.ndarray, background: Background) -> np.ndarray:
    """Keep a bead's core, smooth its wings as much as their noise needs, and set the rest to 0.

    Args:
        image: The bead.
        background: What is left of the background in `image`.

    Returns:
        An array of the same shape, without negative values.
    """
    from scipy import ndimage

    level, noise = background
    light = _without_hot_pixels(image - level, noise)
    smooth = ndimage.gaussian_filter(light, 1, mode="constant")
    distance = _periodic_distance(image.shape, geometry.peak(smooth))
    is_far = distance >= np.median(distance)
    light = _without_stripes(light, is_far, noise)

    smooth = ndimage.gaussian_filter(light, 1, mode="constant")
    labels, _ = ndimage.label(smooth > _SIGNIFICANT * _smoothed_noise(light, is_far, noise, 1))
    own = (labels > 0) & (labels == labels.flat[smooth.argmax()])
    if not own.any():
        return image.clip(0)
    bright = light > max(_OTHER_OBJECT * light[own].max(), _MIN_PEAK * noise)
    others = np.isin(labels, labels[bright]) & (labels > 0) & ~own
    usable = own | ~ndimage.binary_dilation(others, iterations=2)

    kept = own & (smooth >= min(noise, smooth.max()))
    result = np.where(kept, light + level, 0)
    for scale in _SCALES:
        rest = usable & ~kept
        weight = ndimage.gaussian_filter(rest.astype(float), scale, mode="constant").clip(1e-3)
        mean = ndimage.gaussian_filter(light * rest, scale, mode="constant") / weight
        error = _smoothed_noise(light * usable, is_far, noise, scale)
        significant = rest & (mean > _SIGNIFICANT * error / np.sqrt(weight))
        near = ndimage.maximum_filter(kept, 2 * scale + 3)
        wings = ndimage.binary_propagation(significant & near, mask=significant)
        result[wings] = mean[wings] + level
        kept |= wings

    # The faintest light, such as the outer rings of an Airy pattern, shows only in whole shells.
    effective_noise = error / _noise_gain(_SCALES[-1], image.ndim)
    shells = np.ceil(np.log2(ndimage.distance_transform_edt(~kept) / 3 + 1))
    inner_total = np.inf
    for index in range(1, int(shells.max()) + 1):
        shell = (shells == index) & usable
        if not shell.any():
            break
        # The level, which comes from a quarter of the pixels, has an error too.
        shell_error = effective_noise * np.sqrt(1 / shell.sum() + 4 / image.size)
        if light[shell].mean() < 1.5 * shell_error:
            break
        # Each shell is twice as wide as the last, and no wing holds more light in it.
        inner_total = min(light[shell].sum(), inner_total)
        result[shell] = inner_total / shell.sum() + level
    return result.clip(0)


def _without_hot_pixels(light: np.ndarray, noise: float) -> np.ndarray:
    from scipy.ndimage import maximum_filter

    neighbours = np.ones((3,) * light.ndim, bool)
    neighbours[(1,) * light.ndim] = False
    brightest = maximum_filter(light, footprint=neighbours, mode="constant")
    cleaned = np.where(light > _HOT_PIXEL * brightest.clip(noise), 0, light)
    if cleaned.max() < _MIN_PEAK * noise:  # the bead itself is a single pixel
        return light
    return cleaned


def _without_stripes(light: np.ndarray, is_far: np.ndarray, noise: float) -> np.ndarray:
    """Take off the offset of each plane, row and column whose far pixels clearly have one."""
    for axis in range(light.ndim):
        others = tuple(set(range(light.ndim)) - {axis})
        count = is_far.sum(others, keepdims=True).clip(1)
        total = (light.clip(-4 * noise, 4 * noise) * is_far).sum(others, keepdims=True)
        is_clear = (abs(total) > 4 * noise * np.sqrt(count)) & (count > 16)
        light = light - np.where(is_clear, total / count, 0)
    return light


def _smoothed_noise(light: np.ndarray, is_far: np.ndarray, noise: float, scale: float) -> float:
    """The noise under a Gaussian filter. It is measured, since a camera's is not quite white."""
    from scipy.ndimage import gaussian_filter

    smooth = gaussian_filter(light.clip(-4 * noise, 4 * noise), scale, mode="constant")
    return max(float(smooth[is_far].std()), noise * _noise_gain(scale, light.ndim))


def _periodic_distance(shape: tuple[int, ...], point: np.ndarray) -> np.ndarray:
    """Squared, with each side as the unit. It wraps around, since the peak may be in a corner."""
    lines = [np.roll(np.fft.fftfreq(n), at) ** 2 for n, at in zip(shape, point, strict=True)]
    return np.asarray(sum(np.ix_(*lines)))


def _without_outliers(values: np.ndarray) -> np.ndarray:
    """Such as hot pixels and other beads."""
    deviations = abs(values - np.median(values))
    return values[deviations <= 4 * np.quantile(deviations, 0.8)]


def _noise_gain(scale: float, ndim: int) -> float:
    """The standard deviation of white noise of 1 after a Gaussian filter."""
    return float((2 * np.sqrt(np.pi) * scale) ** (-ndim / 2))
