"""Real noise and a camera's defects, with default settings. The peer is BM3D (pip install bm3d)."""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage
from tasks import header, row
from untrained import photographs, psnr

import dawnsi
from dawnsi.io import read_one

BLUR = 1.5


def covered(truth, posterior, where):
    lower, upper = posterior.interval(0.9)
    return np.mean(((lower <= truth) & (truth <= upper))[where])


def anscombe_bm3d(frame, average, weight):
    """The gain and the offset are fitted against the average, which dawnsi never sees."""
    import bm3d

    variance = np.square(frame - average).ravel()
    gain, intercept = np.polyfit(average.ravel(), variance, 1, w=1 / average.ravel())
    photons = (frame + intercept / gain) / gain
    z = bm3d.bm3d(2 * np.sqrt((photons + 3 / 8).clip(0)), weight).clip(1.2247)
    rate = z**2 / 4 + 1.5**0.5 / 4 / z - 11 / 8 / z**2 + 5 / 8 * 1.5**0.5 / z**3 - 1 / 8
    return gain * rate - intercept / gain


def confocal(options):
    header("Frame", "Input", "Gaussian filter", "Anscombe and BM3D", "dawnsi", "90% covers")
    for name in ("BPAE_B", "fish"):
        frame, average = (
            read_one(options.data / f"microscopy/confocal_{name}_{kind}.tif").array.astype(float)
            for kind in ("frame", "average")
        )
        found = dawnsi.solve(frame, "identity")
        candidates = (
            [frame],
            [ndimage.gaussian_filter(frame, width) for width in (1, 1.3, 1.6, 2, 2.5)],
            [anscombe_bm3d(frame, average, weight) for weight in (0.9, 1, 1.1, 1.25)],
            [found.mean],
        )
        errors = (min(np.mean(np.square(x - average)) for x in each) for each in candidates)
        cells = ndimage.gaussian_filter(average, 2) > 15
        scores = (f"{10 * np.log10(255**2 / error):.2f}" for error in errors)
        row(name, *scores, f"{covered(average, found, cells):.0%}")


def cases(x, rng):
    """Each is a measurement of x, whether it is blurred, and the pixels to score."""
    rows, columns = np.indices(x.shape)
    everywhere = rows >= 0
    wedges = abs(columns - 0.35 * x.shape[1] - 0.3 * rows) < 0.35 * x.shape[1]
    white = rng.normal(size=x.shape)
    grain = ndimage.gaussian_filter(white, 0.7)
    spikes = 150 * (rng.random(x.shape) < 0.002)
    blurred = ndimage.gaussian_filter(x, BLUR)
    return {
        "White noise of 10": (x + 10 * white, False, everywhere),
        "The same, padded with zeros": ((x + 10 * white) * wedges, False, wedges),
        "The same, clipped at 200": ((x + 10 * white).clip(max=200), False, x < 180),
        "The same, with spikes": (x + 10 * white + spikes, False, everywhere),
        "The same, with row offsets of 10": (
            x + 10 * white + rng.normal(0, 10, (len(x), 1)),
            False,
            everywhere,
        ),
        "Noise of 10 that correlates by 0.58": (x + 10 * grain / grain.std(), False, everywhere),
        "30 photons at white": (rng.poisson(x * 30 / 255) * 255 / 30, False, everywhere),
        "One photon at white": (rng.poisson(x / 255) * 255.0, False, everywhere),
        "Blur and noise of 2": (blurred + 2 * white, True, everywhere),
        "That, padded with zeros": ((blurred + 2 * white) * wedges, True, wedges),
    }


def defects(options):
    scores = {}
    for picture in photographs(options, 256):
        truth = (picture.mean(-1) if picture.ndim == 3 else picture).astype(float)
        for name, (b, is_blurred, where) in cases(truth, np.random.default_rng(0)).items():
            found = dawnsi.solve(b, f"blur:sigma={BLUR}" if is_blurred else "identity", force=True)
            each = (psnr(truth[where], x[where]) for x in (b, found.mean))
            scores.setdefault(name, []).append((*each, covered(truth, found, where)))
    header("Measurement", "Input", "General model", "90% covers")
    for name, values in scores.items():
        given, solved, shares = np.transpose(values)
        coverage = f"{shares.mean():.0%} ({shares.min():.0%}-{shares.max():.0%})"
        row(name, f"{given.mean():.1f}", f"{solved.mean():.1f}", coverage)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (defects, confocal)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with microscopy/")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--tuning", action="store_true", help="use other photographs")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)
