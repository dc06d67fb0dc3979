"""Pictures made from random numbers, of which there is no end. Values lie in [0, 1]."""

import string
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

_FINE = 2  # shapes are drawn at this many times the size, for smooth edges
_LETTERS = list(string.ascii_letters + string.digits + " " * 10)


def _field(side: int, slope: float, rng: np.random.Generator, stretch: float = 1) -> np.ndarray:
    """Gaussian, with variance 1 and an amplitude that falls as f to the power −slope."""
    down = np.fft.fftfreq(side)[:, None]
    across = np.fft.rfftfreq(side)
    cos = np.cos(turn := rng.uniform(0, np.pi))
    sin = np.sin(turn)
    f = np.hypot(stretch * (across * cos + down * sin), down * cos - across * sin)
    white = np.fft.rfft2(rng.standard_normal((side, side), np.float32))
    field = np.fft.irfft2(white * (f + 1 / side) ** -slope * (f > 0), (side, side))
    return (field / field.std()).astype(np.float32)


def _outline(
    centre: np.ndarray, radius: float, rng: np.random.Generator, plump: bool = False
) -> list[float]:
    """A polygon, a lumpy ellipse or a thin streak."""
    corners = int(rng.choice([6, 40, 40, 40, 40] if plump else [3, 4, 4, 40, 40, 40]))
    angle = np.arange(corners) * (2 * np.pi / corners) + np.pi / 4
    lumps = rng.normal(size=(2, 5, 1)) * rng.choice([0, 0.05, 0.12]) * (corners > 4)
    harmonics = np.arange(2, 7)[:, None] * angle
    size = radius * np.exp((lumps[0] * np.cos(harmonics) + lumps[1] * np.sin(harmonics)).sum(0))
    squash = rng.uniform(0.4, 1) if rng.random() < 0.8 else rng.uniform(0.02, 0.2)
    squash = rng.uniform(0.65, 1) if plump else squash
    points = size * (np.cos(angle) + 1j * squash * np.sin(angle)) / squash**0.3
    points = points * np.exp(2j * np.pi * rng.random()) + complex(*centre)
    return points.view(float).tolist()


def _radii(number: int, least: float, most: float, rng: np.random.Generator) -> np.ndarray:
    """With a density of r⁻³, which looks alike at every scale."""
    return (most**-2 + rng.random(number) * (least**-2 - most**-2)) ** -0.5


def _labels(side: int, outlines: Iterator[list[float]]) -> np.ndarray:
    canvas = Image.new("I", (side, side))
    draw = ImageDraw.Draw(canvas)
    for label, outline in enumerate(outlines, start=1):
        draw.polygon(outline, fill=label)
    return np.asarray(canvas)


def _textured(labels: np.ndarray, strength: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each shape, one of a few textures at its own `strength`."""
    side = len(labels)
    kinds = [(2.2, 1), (1.3, 1), (0.6, 1), (1.2, rng.uniform(2, 12))]
    fields = np.stack([_field(side, slope, rng, stretch) for slope, stretch in kinds])
    chosen = rng.integers(len(kinds), size=len(strength))[labels]
    return np.take_along_axis(fields, chosen[None], 0)[0] * strength[labels].astype(np.float32)


def _shrunk(fine: np.ndarray, softness: float) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    soft = gaussian_filter(fine.clip(0, 1), _FINE * softness, axes=(0, 1))
    side = len(fine) // _FINE
    return soft.reshape(side, _FINE, side, _FINE, *fine.shape[2:]).mean((1, 3), np.float32)


def dead_leaves(side: int, rng: np.random.Generator) -> np.ndarray:
    """Textured shapes that hide one another, with a photograph's statistics: (side, side, 3)."""
    fine = _FINE * side
    least = _FINE * np.exp(rng.uniform(np.log(4), np.log(30)))
    radii = _radii(min(int(0.5 * (fine / least) ** 2), 900), least, fine / 2, rng)
    labels = _labels(fine, (_outline(rng.uniform(0, fine, 2), r, rng) for r in radii))
    number = len(radii) + 1
    grey = rng.uniform(0.3, 0.6) + rng.uniform(0.08, 0.25) * rng.normal(size=(number, 1))
    tint = rng.normal(size=(number, 2)) @ rng.normal(size=(2, 3)) + 2 * rng.normal(size=3)
    colours = (grey.clip(0.02) * np.exp(rng.uniform(0, 0.15) * tint)).astype(np.float32)
    texture = _textured(labels, rng.exponential(rng.uniform(0.02, 0.2), number), rng)
    light = np.exp(texture + rng.uniform(0, 0.25) * _field(fine, 2.5, rng))
    return _shrunk(colours[labels] * light[..., None], rng.uniform(0.1, 0.7))


def spots(side: int, rng: np.random.Generator) -> np.ndarray:
    """Points and specks on a dark ground, as of stars or stained cells: (side, side, 3)."""
    fine = _FINE * side
    radii = _radii(int(np.exp(rng.uniform(3, 6.3))), rng.uniform(1, 5), fine / 10, rng)
    labels = _labels(fine, (_outline(rng.uniform(0, fine, 2), r, rng) for r in radii))
    colours = rng.random((len(radii) + 1, 1)) ** 2 * np.exp(rng.normal(0, 0.2, (len(radii) + 1, 3)))
    colours[0] = 0
    haze = rng.uniform(0, 0.06) * np.exp(0.6 * _field(fine, 2, rng))
    light = np.exp(_textured(labels, rng.exponential(0.2, len(colours)), rng))
    return _shrunk(colours[labels] * light[..., None] + haze[..., None], rng.uniform(0.2, 1.2))


def stars(side: int, rng: np.random.Generator) -> np.ndarray:
    """Points of a pixel or little more, as of stars, beads or molecules: (side, side, 3)."""
    number = int(side**2 * np.exp(rng.uniform(np.log(3e-4), np.log(8e-3)))) + 1
    light = np.exp(rng.uniform(0.1, 1.5) * rng.normal(size=(number, 1)))
    light = light * np.exp(rng.normal(0, rng.uniform(0, 0.3), (number, 3)))
    fine = np.zeros((_FINE * side, _FINE * side, 3), np.float32)
    fine[*rng.integers(len(fine), size=(2, number))] = light / light.max()
    points = _shrunk(fine, max(rng.uniform(-0.5, 0.8), 0))
    haze = max(rng.uniform(-0.002, 0.003), 0) * np.exp(0.6 * _field(side, 2, rng))
    return (points / points.max() + haze[..., None] * light.mean() / light.max()).clip(0, 1)


def marked(side: int, rng: np.random.Generator) -> np.ndarray:
    """Large leaves with what people make on them: letters, wires and railings."""
    fine = _FINE * side
    ground = dead_leaves(side // 2, rng)
    ground += rng.choice([0, 0.9]) * (rng.random() - ground)
    canvas = Image.fromarray((255 * ground).astype(np.uint8)).resize(
        (fine, fine), Image.Resampling.BICUBIC
    )
    for _ in range(rng.integers(3, 9)):
        mask = Image.new("L", canvas.size)
        draw = ImageDraw.Draw(mask)
        corner = rng.uniform(0, 0.7 * fine, 2)
        if rng.random() < 0.35:
            lines = ("".join(rng.choice(_LETTERS, 16)) for _ in range(rng.integers(1, 5)))
            draw.text(tuple(corner), "\n".join(lines), 255, font_size=int(rng.integers(16, 70)))
        else:
            gap = rng.uniform(6, 30)
            length = rng.uniform(0.1, 1) * fine
            width = int(rng.integers(1, 6))
            for y in corner[1] + gap * np.arange(rng.choice([1, 2, 6, 12])):
                draw.line([corner[0], y, corner[0] + length, y], 255, width)
        mask = mask.rotate(
            rng.choice([0, 90]) + rng.normal(0, rng.choice([3, 40])), Image.Resampling.BILINEAR
        )
        ink = 255 * (rng.random() + rng.normal(0, 0.06, 3)).clip(0, 1)
        canvas.paste(tuple(ink.astype(int).tolist()), mask=mask)
    return _shrunk(np.asarray(canvas, np.float32) / 255, rng.uniform(0.1, 0.6))


def phantom(side: int, rng: np.random.Generator) -> np.ndarray:
    """A CT slice: a body in air, perhaps with a shell, with organs, holes and dense parts.

    Its scale varies, so that small phantoms also stand for parts of large ones.
    """
    fine = _FINE * side
    middle = fine * (0.5 + rng.normal(0, 0.03, 2))
    radius = fine * rng.uniform(0.35, 0.5)
    body = _outline(middle, radius, rng, plump=True)
    inner = (np.reshape(body, (-1, 2)) - middle) * rng.uniform(0.85, 0.97) + middle
    least = np.exp(rng.uniform(np.log(2), np.log(fine / 8)))
    radii = np.sort(
        _radii(int(rng.uniform(0.1, 1) * min(fine / least, 20) ** 2 / 3) + 2, least, radius, rng)
    )
    radii = np.r_[rng.uniform(0.2, 0.7, rng.integers(5)) * radius, radii[::-1]]
    parts = []
    for size in radii:
        centre = middle + rng.normal(0, 0.45 * radius, 2)
        parts.append(outline := _outline(centre, size, rng, plump=rng.random() < 0.5))
        if size > 8 and rng.random() < 0.25:  # a wall around it, as bones and tubes have
            points = np.reshape(outline, (-1, 2))
            parts.append(
                (points + (points.mean(0) - points) * rng.uniform(3, 7) / size).ravel().tolist()
            )
    labels = _labels(fine, iter([body, inner.ravel().tolist(), *parts]))
    if rng.random() < 0.8:
        labels = labels * (_labels(fine, iter([body])) > 0)

    number = len(parts) + 3
    tissue = rng.uniform(0.2, 0.7)
    soft = tissue + rng.normal(0, rng.uniform(0.01, 0.12), number)
    kinds = rng.choice(3, number, p=rng.dirichlet([5, 1, 1.5]))
    values = np.choose(
        kinds, [soft, rng.uniform(-0.1, 0.1, number), rng.uniform(tissue, 1, number)]
    )
    values[:3] = 0, rng.choice([tissue, tissue * 0.85, rng.uniform(tissue, 1)]), tissue
    grain = rng.exponential(rng.uniform(0.002, 0.05), number) * (values > 0)
    picture = values.astype(np.float32)[labels] + _textured(labels, grain, rng)
    return _shrunk(picture, rng.uniform(0.1, 0.5) if rng.random() < 0.4 else rng.uniform(0.5, 1.3))


def with_grain(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A sharp photograph has grain of its own, which no blurred shot of it can reveal."""
    grey, coloured = (rng.standard_normal((*picture.shape[:2], n), np.float32) for n in (1, 3))
    strength = np.float32(max(rng.uniform(-0.004, 0.012), 0) * min(picture.mean() / 0.3, 1))
    return (picture + strength * (grey + np.float32(0.4) * coloured)).clip(0, 1)


def pictures(number: int, side: int, rng: np.random.Generator) -> list[np.ndarray]:
    kinds = [dead_leaves, marked, dead_leaves, stars, dead_leaves, spots, dead_leaves, marked]
    return [kinds[index % len(kinds)](side, rng) for index in range(number)]


def phantoms(number: int, side: int, rng: np.random.Generator) -> list[np.ndarray]:
    return [phantom(side, rng) for _ in range(number)]
