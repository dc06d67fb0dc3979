"""PSFs as people have them, and the check for a PSF that is too narrow.

    python benchmarks/psfs.py forms
    python benchmarks/psfs.py narrow [--pictures FOLDER]

The measurements come from SciPy's convolution, with the scene going on beyond the frame.
"""

import argparse

import numpy as np
import skimage.data
from scipy import ndimage, signal, special
from tasks import header, row

import dawnsi
from dawnsi.io import read_signals
from dawnsi.operators import Blur, psfs
from dawnsi.training import procedural

PHOTOGRAPHS = ("camera", "astronaut", "coffee", "chelsea", "rocket", "coins")
TEXTURES = ("brick", "grass", "gravel")
SOFT = ("moon", "retina", "clock", "hubble_deep_field")


def grey(picture):
    picture = np.asarray(picture, float)
    return picture.mean(-1) if picture.ndim == 3 else picture


def named(*names):
    return [grey(getattr(skimage.data, name)()) for name in names]


def radii(half):
    line = np.arange(-int(half), int(half) + 1)
    return np.hypot(line[:, None], line)


def gaussian(width, seed=0):
    return np.exp(-0.5 * (radii(4 * width + 0.5) / width) ** 2)


def airy(width, seed=0, half=None):
    phase = radii(half or 10 * width) * 1.6 / width + 1e-9
    return (special.j1(phase) / phase) ** 2


def defocus(width, seed=0):
    return (1.8 * width + 0.5 - radii(1.8 * width + 1)).clip(0, 1)


def shake(width, seed=0):
    return psfs.motion(3 * width, np.random.default_rng(seed))


def shot(scene, psf, side, noise, rng):
    """A crop near the middle, and its measurement."""
    margin = len(psf) // 2
    top, left = (rng.integers((n - side) // 4, 3 * (n - side) // 4 + 1) for n in scene.shape)
    wide = np.pad(scene, margin, "reflect")[top:, left:][: side + 2 * margin, : side + 2 * margin]
    clean = signal.fftconvolve(wide, psf / psf.sum(), "valid")
    measurement = clean + rng.normal(0, noise * np.ptp(clean), clean.shape)
    return scene[top : top + side, left : left + side], measurement


def bead(psf, peak, rng, offset=(0, 0)):
    """In 101² pixels, on a camera's offset of 100 with a read noise of 4."""
    wide = np.roll(np.pad(psf, 50 - len(psf) // 2), offset, (0, 1))
    return rng.poisson(peak * wide / wide.max()) + rng.normal(100, 4, wide.shape)


def forms(options):
    rng = np.random.default_rng(5)
    ways = {
        "In the corner": lambda f: Blur(psf=np.fft.ifftshift(f(2))),
        "Pixels 2 times as large": lambda f: Blur(psf=f(1), oversampling=0.5),
        "Pixels 1.3 times as large": lambda f: Blur(psf=f(2 / 1.3), oversampling=1 / 1.3),
        "Oversampled 2.5 times": lambda f: Blur(psf=f(5), oversampling=2.5),
        "Oversampled 4 times": lambda f: Blur(psf=f(8), oversampling=4),
        "Bead, peak 1,000": lambda f: Blur(psf=bead(f(2), 1000, rng)),
        "Bead, peak 1,000, off centre": lambda f: Blur(psf=bead(f(2), 1000, rng, (12, -7))),
        "Bead, peak 200": lambda f: Blur(psf=bead(f(2), 200, rng)),
    }

    def error(case, operator):
        truth, measurement = case
        mean = dawnsi.solve(measurement, operator, force=True).mean
        return 10 * np.log10(np.mean(np.square(mean - truth)))

    def loss(cases, clean, operators):
        losses = np.subtract(list(map(error, cases, operators)), clean)
        return f"{losses.mean():.2f} ({losses.max():.2f})"

    cells = {name: [] for name in ways}
    for kind in (gaussian, airy, defocus):
        cases = [shot(scene, kind(2), 160, 0.01, rng) for scene in named(*PHOTOGRAPHS)]
        clean = [error(case, Blur(psf=kind(2))) for case in cases]
        for name, way in ways.items():
            cells[name].append(loss(cases, clean, [way(kind) for _ in cases]))
    cases = [shot(scene, airy(2, half=127), 96, 0.01, rng) for scene in named(*PHOTOGRAPHS)]
    clean = [error(case, Blur(psf=airy(2, half=47))) for case in cases]
    large = loss(cases, clean, [Blur(psf=airy(2, half=127))] * len(cases))
    header("The PSF", "Gaussian", "Airy", "Defocus")
    for name, losses in cells.items():
        row(name, *losses)
    row("255² for a picture of 96²", "", large, "")


def smooth_scenes(rng):
    """Filtered noise, Gaussian blobs and clouds."""
    for width in (1.5, 3, 6):
        yield ndimage.gaussian_filter(rng.normal(size=(320, 320)), width)
        points = (rng.random((3, 320, 320)) < 3e-4) * rng.random((3, 320, 320))
        sizes = (width, 1.5 * width, 2.5 * width)
        yield sum(s**2 * ndimage.gaussian_filter(x, s) for x, s in zip(points, sizes, strict=True))
    frequency = np.fft.ifftshift(radii(160)) + 1
    for exponent in (3, 4):
        white = np.fft.fft2(rng.normal(size=frequency.shape))
        yield np.fft.ifft2(white * frequency ** (-exponent / 2)).real


def trials(scenes, kinds, ratio, number, rng):
    """For each: whether it is called too blurry, whether it is ok, and the share covered."""
    for index in range(number):
        kind = kinds[rng.integers(len(kinds))]
        width = rng.choice([1, 1.5, 2, 2.5])
        true = kind(ratio * width, index)
        side = rng.choice([128, 192])
        noise = rng.choice([0.003, 0.01, 0.03])
        truth, measurement = shot(scenes[index % len(scenes)], true, side, noise, rng)
        found = dawnsi.solve(measurement, Blur(psf=kind(width, index)), force=True)
        lower, upper = found.interval(0.9)
        inside = (lower <= truth) & (truth <= upper)
        slope = ndimage.gaussian_gradient_magnitude(truth, 1)
        edges = inside[slope >= np.quantile(slope, 0.9)]
        verdict = found.verdict
        yield "blurrier" in verdict.reason, verdict.status == "ok", inside.mean(), edges.mean()


def narrow(options):
    rng = np.random.default_rng(11)
    photographs = named(*PHOTOGRAPHS) + [grey(procedural.dead_leaves(256, rng)) for _ in range(2)]
    if options.pictures:
        photographs = [grey(x.array) for x in read_signals(options.pictures)]
    lenses = (gaussian, gaussian, airy, defocus)
    groups = [
        ("Photographs", photographs, lenses, (1, 1.5, 2)),
        ("Photographs, camera shake", photographs, (shake,), (1, 1.5, 2)),
    ]
    if not options.pictures:
        groups += [
            ("Textures", named(*TEXTURES), lenses, (1, 1.5)),
            ("Soft photographs", named(*SOFT), lenses, (1,)),
            ("Smooth scenes", list(smooth_scenes(rng)), lenses, (1,)),
            ("`skimage.data.cell`", named("cell"), lenses, (1,)),
        ]
    header("Scenes", "True width", "Called blurrier", "`ok`", "90% covers", "On edges")
    for name, scenes, kinds, ratios in groups:
        for ratio in ratios:
            shares = np.mean(list(trials(scenes, kinds, ratio, 48, rng)), axis=0)
            row(name, f"{ratio}", *(f"{share:.0%}" for share in shares))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["forms", "narrow"])
    parser.add_argument("--pictures", help="A folder of sharp pictures, each 192² or more.")
    options = parser.parse_args()
    {"forms": forms, "narrow": narrow}[options.table](options)
