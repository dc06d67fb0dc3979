"""Procedural training pictures, made from random numbers. Values lie in [0, 1]."""

import string
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

_SUPERSAMPLING = 2  # shapes are drawn at this many times the size, for smooth edges
_LETTERS = list(string.ascii_letters + string.digits + " " * 10)


def _random_field(
    side: int, slope: float, rng: np.random.Generator, stretch: float = 1
) -> np.ndarray:
    """Gaussian, with variance 1 and an amplitude proportional to frequency^−slope."""
    down = np.fft.fftfreq(side)[:, None]
    across = np.fft.rfftfreq(side)
    angle = rng.uniform(0, np.pi)
    cos = np.cos(angle)
    sin = np.sin(angle)
    frequency = np.hypot(stretch * (across * cos + down * sin), down * cos - across * sin)
    white = np.fft.rfft2(rng.standard_normal((side, side), np.float32))
    spectrum = white * (frequency + 1 / side) ** -slope
    spectrum[0, 0] = 0  # zero mean
    field = np.fft.irfft2(spectrum, (side, side))
    return (field / field.std()).astype(np.float32)


def _outline(
    centre: np.ndarray, radius: float, rng: np.random.Generator, rounded: bool = False
) -> list[float]:
    """A polygon, a lumpy ellipse or a thin streak."""
    corner_counts = [3, 4, 4, 40, 40, 40]
    if rounded:
        corner_counts = [6, 40, 40, 40, 40]
    corners = int(rng.choice(corner_counts))
    angle = np.arange(corners) * (2 * np.pi / corners) + np.pi / 4
    lumps = rng.normal(size=(2, 5, 1)) * rng.choice([0, 0.05, 0.12])
    if corners <= 4:
        lumps[:] = 0
    harmonics = np.arange(2, 7)[:, None] * angle
    size = radius * np.exp((lumps[0] * np.cos(harmonics) + lumps[1] * np.sin(harmonics)).sum(0))
    aspect_ratio = rng.uniform(0.4, 1) if rng.random() < 0.8 else rng.uniform(0.02, 0.2)
    if rounded:
        aspect_ratio = rng.uniform(0.65, 1)
    points = size * (np.cos(angle) + 1j * aspect_ratio * np.sin(angle)) / aspect_ratio**0.3
    points = points * np.exp(2j * np.pi * rng.random()) + complex(*centre)
    return points.view(float).tolist()


def _radii(
    number: int, min_radius: float, max_radius: float, rng: np.random.Generator
) -> np.ndarray:
    """With a density of r⁻³, which looks alike at every scale."""
    return (max_radius**-2 + rng.random(number) * (min_radius**-2 - max_radius**-2)) ** -0.5


def _label_map(side: int, outlines: Iterable[list[float]]) -> np.ndarray:
    canvas = Image.new("I", (side, side))
    draw = ImageDraw.Draw(canvas)
    for label, outline in enumerate(outlines, start=1):
        draw.polygon(outline, fill=label)
    return np.asarray(canvas)


def _texture(labels: np.ndarray, strength: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each shape, one of a few textures at its own `strength`."""
    side = len(labels)
    kinds = [(2.2, 1), (1.3, 1), (0.6, 1), (1.2, rng.uniform(2, 12))]
    fields = np.stack([_random_field(side, slope, rng, stretch) for slope, stretch in kinds])
    chosen = rng.integers(len(kinds), size=len(strength))[labels]
    return np.take_along_axis(fields, chosen[None], 0)[0] * strength[labels].astype(np.float32)


def _downsample(fine: np.ndarray, sigma: float) -> np.ndarray:
    """Blur a supersampled picture, and average it down to its final size."""
    from scipy.ndimage import gaussian_filter

    soft = gaussian_filter(fine.clip(0, 1), _SUPERSAMPLING * sigma, axes=(0, 1))
    side = len(fine) // _SUPERSAMPLING
    return soft.reshape(side, _SUPERSAMPLING, side, _SUPERSAMPLING, *fine.shape[2:]).mean(
        (1, 3), np.float32
    )


def dead_leaves(side: int, rng: np.random.Generator) -> np.ndarray:
    """Textured shapes that hide one another, with a photograph's statistics: (side, side, 3)."""
    fine = _SUPERSAMPLING * side
    min_radius = _SUPERSAMPLING * np.exp(rng.uniform(np.log(4), np.log(30)))
    count = min(int(0.5 * (fine / min_radius) ** 2), 900)
    radii = _radii(count, min_radius, fine / 2, rng)
    labels = _label_map(fine, (_outline(rng.uniform(0, fine, 2), r, rng) for r in radii))
    number = len(radii) + 1
    grey = rng.uniform(0.3, 0.6) + rng.uniform(0.08, 0.25) * rng.normal(size=(number, 1))
    tint = rng.normal(size=(number, 2)) @ rng.normal(size=(2, 3)) + 2 * rng.normal(size=3)
    colours = (grey.clip(0.02) * np.exp(rng.uniform(0, 0.15) * tint)).astype(np.float32)
    texture = _texture(labels, rng.exponential(rng.uniform(0.02, 0.2), number), rng)
    light = np.exp(texture + rng.uniform(0, 0.25) * _random_field(fine, 2.5, rng))
    return _downsample(colours[labels] * light[..., None], rng.uniform(0.1, 0.7))


def spots(side: int, rng: np.random.Generator) -> np.ndarray:
    """Points and specks on a dark background, as of stars or stained cells: (side, side, 3)."""
    fine = _SUPERSAMPLING * side
    radii = _radii(int(np.exp(rng.uniform(3, 6.3))), rng.uniform(1, 5), fine / 10, rng)
    labels = _label_map(fine, (_outline(rng.uniform(0, fine, 2), r, rng) for r in radii))
    colours = rng.random((len(radii) + 1, 1)) ** 2 * np.exp(rng.normal(0, 0.2, (len(radii) + 1, 3)))
    colours[0] = 0
    haze = rng.uniform(0, 0.06) * np.exp(0.6 * _random_field(fine, 2, rng))
    light = np.exp(_texture(labels, rng.exponential(0.2, len(colours)), rng))
    return _downsample(colours[labels] * light[..., None] + haze[..., None], rng.uniform(0.2, 1.2))


def stars(side: int, rng: np.random.Generator) -> np.ndarray:
    """Points of a pixel or little more, as of stars, beads or molecules: (side, side, 3)."""
    number = int(side**2 * np.exp(rng.uniform(np.log(3e-4), np.log(8e-3)))) + 1
    light = np.exp(rng.uniform(0.1, 1.5) * rng.normal(size=(number, 1)))
    light = light * np.exp(rng.normal(0, rng.uniform(0, 0.3), (number, 3)))
    fine = np.zeros((_SUPERSAMPLING * side, _SUPERSAMPLING * side, 3), np.float32)
    fine[*rng.integers(len(fine), size=(2, number))] = light / light.max()
    points = _downsample(fine, max(rng.uniform(-0.5, 0.8), 0))
    haze = max(rng.uniform(-0.002, 0.003), 0) * np.exp(0.6 * _random_field(side, 2, rng))
    return (points / points.max() + haze[..., None] * light.mean() / light.max()).clip(0, 1)


def marked(side: int, rng: np.random.Generator) -> np.ndarray:
    """Large dead leaves with man-made marks: letters, wires and railings."""
    fine = _SUPERSAMPLING * side
    background = dead_leaves(side // 2, rng)
    background += rng.choice([0, 0.9]) * (rng.random() - background)
    canvas = Image.fromarray((255 * background).astype(np.uint8))
    canvas = canvas.resize((fine, fine), Image.Resampling.BICUBIC)
    for _ in range(rng.integers(3, 9)):
        mask = _mark(fine, rng)
        ink = 255 * (rng.random() + rng.normal(0, 0.06, 3)).clip(0, 1)
        canvas.paste(tuple(ink.astype(int).tolist()), mask=mask)
    return _downsample(np.asarray(canvas, np.float32) / 255, rng.uniform(0.1, 0.6))


def _mark(side: int, rng: np.random.Generator) -> Image.Image:
    """A mask of text or of parallel lines, at a random place and angle."""
    mask = Image.new("L", (side, side))
    draw = ImageDraw.Draw(mask)
    corner = rng.uniform(0, 0.7 * side, 2)
    if rng.random() < 0.35:
        lines = ["".join(rng.choice(_LETTERS, 16)) for _ in range(rng.integers(1, 5))]
        draw.text(tuple(corner), "\n".join(lines), 255, font_size=int(rng.integers(16, 70)))
    else:
        gap = rng.uniform(6, 30)
        length = rng.uniform(0.1, 1) * side
        width = int(rng.integers(1, 6))
        for y in corner[1] + gap * np.arange(rng.choice([1, 2, 6, 12])):
            draw.line([corner[0], y, corner[0] + length, y], 255, width)
    degrees = rng.choice([0, 90]) + rng.normal(0, rng.choice([3, 40]))
    return mask.rotate(degrees, Image.Resampling.BILINEAR)


def phantom(side: int, rng: np.random.Generator) -> np.ndarray:
    """A CT slice: a body in air, perhaps with a shell, with organs, cavities and dense parts.

    Its scale varies, so that small phantoms also stand for parts of large ones.
    """
    fine = _SUPERSAMPLING * side
    middle = fine * (0.5 + rng.normal(0, 0.03, 2))
    radius = fine * rng.uniform(0.35, 0.5)
    body = _outline(middle, radius, rng, rounded=True)
    inner = (np.reshape(body, (-1, 2)) - middle) * rng.uniform(0.85, 0.97) + middle
    organs = _organs(fine, middle, radius, rng)
    labels = _label_map(fine, [body, inner.ravel().tolist(), *organs])
    if rng.random() < 0.8:
        inside_body = _label_map(fine, [body]) > 0
        labels = np.where(inside_body, labels, 0)
    values = _attenuations(len(organs) + 3, rng)
    grain = rng.exponential(rng.uniform(0.002, 0.05), len(values))
    grain[values <= 0] = 0
    picture = values.astype(np.float32)[labels] + _texture(labels, grain, rng)
    if rng.random() < 0.4:
        return _downsample(picture, rng.uniform(0.1, 0.5))
    return _downsample(picture, rng.uniform(0.5, 1.3))


def _organs(
    side: int, middle: np.ndarray, radius: float, rng: np.random.Generator
) -> list[list[float]]:
    """The outlines within a body: a few large ones, and then many by falling size."""
    min_radius = np.exp(rng.uniform(np.log(2), np.log(side / 8)))
    number = int(rng.uniform(0.1, 1) * min(side / min_radius, 20) ** 2 / 3) + 2
    small_radii = np.sort(_radii(number, min_radius, radius, rng))[::-1]
    large_radii = rng.uniform(0.2, 0.7, rng.integers(5)) * radius
    outlines = []
    for size in np.r_[large_radii, small_radii]:
        centre = middle + rng.normal(0, 0.45 * radius, 2)
        outline = _outline(centre, size, rng, rounded=rng.random() < 0.5)
        outlines.append(outline)
        if size > 8 and rng.random() < 0.25:  # a wall around it, as bones and tubes have
            points = np.reshape(outline, (-1, 2))
            inner = points + (points.mean(0) - points) * rng.uniform(3, 7) / size
            outlines.append(inner.ravel().tolist())
    return outlines


def _attenuations(number: int, rng: np.random.Generator) -> np.ndarray:
    """By label: the air, the shell, the body, and then soft, hollow or dense organs."""
    tissue = rng.uniform(0.2, 0.7)
    soft = tissue + rng.normal(0, rng.uniform(0.01, 0.12), number)
    kinds = rng.choice(3, number, p=rng.dirichlet([5, 1, 1.5]))
    hollow = rng.uniform(-0.1, 0.1, number)
    dense = rng.uniform(tissue, 1, number)
    values = np.choose(kinds, [soft, hollow, dense])
    shell = rng.choice([tissue, tissue * 0.85, rng.uniform(tissue, 1)])
    values[:3] = 0, shell, tissue
    return values


def with_grain(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A sharp photograph has grain of its own, which no blurred shot of it can reveal."""
    grey = rng.standard_normal((*picture.shape[:2], 1), np.float32)
    coloured = rng.standard_normal((*picture.shape[:2], 3), np.float32)
    strength = np.float32(max(rng.uniform(-0.004, 0.012), 0) * min(picture.mean() / 0.3, 1))
    return (picture + strength * (grey + np.float32(0.4) * coloured)).clip(0, 1)


def pictures(number: int, side: int, rng: np.random.Generator) -> list[np.ndarray]:
    kinds = [dead_leaves, marked, dead_leaves, stars, dead_leaves, spots, dead_leaves, marked]
    return [kinds[index % len(kinds)](side, rng) for index in range(number)]


def phantoms(number: int, side: int, rng: np.random.Generator) -> list[np.ndarray]:
    return [phantom(side, rng) for _ in range(number)]
