"""Accuracy with no training data: the general models, and the methods that pick their own
weight."""

import argparse
from pathlib import Path

import numpy as np
import skimage.data
import torch
from tasks import header, row

import dawnsi
from dawnsi.io import read_one
from dawnsi.operators import Blur, Radon, psfs

TEST = ("camera", "astronaut", "coffee", "chelsea", "rocket", "coins")
TUNING = ("immunohistochemistry", "stereo_motorcycle", "moon")
WEIGHTS = (1, 0.25, 0.4, 0.63, 1.6, 2.5)


def photographs(options, side):
    for name in TUNING if options.tuning else TEST:
        picture = getattr(skimage.data, name)()
        picture = picture[0] if isinstance(picture, tuple) else picture
        top, left = (max(n - side, 0) // 2 for n in picture.shape[:2])
        yield picture[top : top + side, left : left + side].astype(np.float32)


def slices(options):
    """Two slices of people and one of a test object, none from a source that training saw."""
    files = options.data / "user_files"
    abdomen = read_one(files / "ct_abdomen_512_jpeg2000.dcm").array.clip(-1000) + 1000
    pitch = read_one(files / "CT_pitch.nii.gz").array[:, :, 30]
    yield abdomen.reshape(256, 2, 256, 2).mean((1, 3))
    yield np.pad(pitch, [(0, 256 - n) for n in pitch.shape])
    yield read_one(files / "CT_small.dcm").array + 1000


def psnr(truth, estimate):
    return 20 * np.log10(np.ptp(truth) / np.sqrt(np.mean(np.square(estimate - truth))))


def measured(scene, operator, noise):
    """The truth, and its measurement. A blur sees the scene beyond the frame."""
    b = dawnsi.simulate(scene, operator, noise)
    if not isinstance(operator, Blur):
        return scene, b
    inside = np.s_[16:-16, 16:-16]
    return scene[inside], b[inside]


def scores(scene, operator, noise):
    truth, b = measured(scene, operator, noise)
    found = {}
    for method in ("wiener", "tv"):
        solved = (dawnsi.solve(b, operator, method=method, settings={"weight": w}) for w in WEIGHTS)
        values = [psnr(truth, x.mean) for x in solved]
        found |= {method: max(values), f"{method} loss": max(values) - values[0]}
    if isinstance(operator, Radon):
        found["fbp"] = psnr(truth, dawnsi.solve(b, operator, method="fbp").mean)
    posterior = dawnsi.solve(b, operator, force=True)
    lower, upper = posterior.interval(0.9)
    found |= {
        "general": psnr(truth, posterior.mean),
        "refused": posterior.verdict.status == "refused",
    }
    return found | {"covered": np.mean((lower <= truth) & (truth <= upper))}


def table(problems):
    header(
        "Problem",
        "Noise",
        "FBP",
        "Wiener, tuned",
        "Loss untuned",
        "TV, tuned",
        "Loss untuned",
        "General model",
        "90% covers",
        "Refused",
    )
    for name, noise, cases in problems:
        found = [scores(scene, operator, noise) for scene, operator in cases]
        each = {key: np.array([x[key] for x in found]) for key in found[0]}
        cells = [f"{each['fbp'].mean():.2f}" if "fbp" in each else ""]
        for method in ("wiener", "tv"):
            loss = each[f"{method} loss"]
            cells += [f"{each[method].mean():.2f}", f"{loss.mean():.2f} ({loss.max():.2f})"]
        shares = each["covered"]
        covered = f"{shares.mean():.1%} ({shares.min():.0%}-{shares.max():.0%})"
        row(name, noise, *cells, f"{each['general'].mean():.2f}", covered, each["refused"].sum())


def blurs(options):
    rng, scenes = np.random.default_rng(123), list(photographs(options, 256))
    kinds = {
        "Camera shake": [Blur(psf=psfs.motion(rng.uniform(5, 13), rng)) for _ in scenes],
        "Gaussian, σ = 2": [Blur(2)] * len(scenes),
    }
    table(
        (name, noise, list(zip(scenes, each, strict=True)))
        for name, each in kinds.items()
        for noise in ("1%", "5%")
    )


def ct(options):
    table(
        (f"CT, {views} views", "1%", [(x, Radon(views, size=x.shape)) for x in slices(options)])
        for views in (30, 60)
    )


def widths(options):
    header("True σ", *(TUNING if options.tuning else TEST))
    for width in (1, 2, 4):
        cases = (measured(x, Blur(width), "1%")[1] for x in photographs(options, 512))
        row(
            width,
            *(
                f"{dawnsi.solve(b, 'blur:sigma=auto', method='wiener').operator.sigma[0]:.2f}"
                for b in cases
            ),
        )


def tuning(options):
    """Both train on the tuning photographs, and are scored on the test ones."""
    blur = Blur(psf=psfs.motion(9, np.random.default_rng(1)))
    examples = [
        x.mean(-1) if x.ndim == 3 else x for x in photographs(argparse.Namespace(tuning=True), 512)
    ]
    cases = [
        measured(x.mean(-1) if x.ndim == 3 else x, blur, "2%") for x in photographs(options, 256)
    ]
    header("Model", "PSNR")
    for name, training in {
        "General": None,
        "Fine-tuned for 1 minute": {"start": "general", "minutes": 1},
        "From scratch for 5 minutes": {"noise": "0-5%", "minutes": 5},
    }.items():
        model = training and dawnsi.train(examples, blur, **training)
        found = [psnr(x, dawnsi.solve(b, blur, model=model, force=True).mean) for x, b in cases]
        row(name, f"{np.mean(found):.2f}")


def aligned_psnr(truth, estimate):
    """At the best shift in quarter pixels, with 15 pixels of border left out, as Levin et al.
    do."""
    from scipy import ndimage

    def at(shift):
        moved = ndimage.shift(estimate, shift, order=1, mode="nearest")
        return -10 * np.log10(np.mean(np.square(moved - truth)[15:-15, 15:-15]) / 255**2)

    whole = max(np.mgrid[-5:6, -5:6].reshape(2, -1).T, key=at)
    return max(map(at, whole + np.mgrid[-3:4, -3:4].reshape(2, -1).T / 4))


def shots(options):
    from skimage import restoration

    folder = options.data / "measured/levin"
    header("Shot", "scikit-image, tuned", "tv", "General model", "Verdict")
    for path in sorted(folder.glob("im*_kernel*_img.png")):
        scene, kernel, _ = path.stem.split("_")
        truth, psf = (read_one(folder / f"{name}.png").array * 1.0 for name in (scene, kernel))
        b, blur = read_one(path).array * 1.0, Blur(psf=psf)
        padded = np.pad(np.pad(b, 20, "edge"), 40, "linear_ramp", end_values=b.mean()) / 255
        theirs = [
            restoration.wiener(padded, blur.psf, w) for w in (0.001, 0.002, 0.004, 0.008, 0.016)
        ]
        theirs += [restoration.richardson_lucy(padded, blur.psf, n) for n in (20, 40, 80)]
        best = max(aligned_psnr(truth, 255 * x[60:-60, 60:-60]) for x in theirs)
        ours = [dawnsi.solve(b, blur, method=method) for method in ("tv", None)]
        row(
            path.stem,
            f"{best:.2f}",
            *(f"{aligned_psnr(truth, x.mean):.2f}" for x in ours),
            ours[1].verdict.status,
        )


def scans(options):
    scan = dawnsi.read_scan(options.data / "measured/tooth.h5")
    kept = np.arange(len(scan.operator.angles)) % 6 == 0
    few, others = (scan.operator.changed(angles=scan.operator.angles[x]) for x in (kept, ~kept))
    header("The tooth from every sixth view", "Squared error on the other views")
    for method in ("fbp", "tv", "dawn"):
        mean = dawnsi.solve(scan.sinograms[:, kept], few, method=method).mean
        predicted = others(torch.tensor(mean)[:, None])[:, 0].numpy()
        row(method, f"{np.nanmean(np.square(predicted - scan.sinograms[:, ~kept])):.3g}")

    from skimage.filters import threshold_otsu

    scan = dawnsi.read_scan(
        options.data / "measured/htc2022_ta_sparse_example.mat", "fanbeam:size=512"
    )
    reference = read_one(options.data / "measured/htc2022_ta_full_recon_fbp_seg.png").array > 0
    header("The 60° fan-beam scan", "Matthews correlation", "Pixels that agree")
    for method in ("fbp", "tv", "dawn"):
        solved = dawnsi.solve(scan.sinograms, scan.operator, method=method, force=True)
        mean, method = solved.mean.clip(0), f"{method} ({solved.verdict.status})"
        found = mean > threshold_otsu(mean)
        row(
            method,
            f"{np.corrcoef(found.ravel(), reference.ravel())[0, 1]:.3f}",
            f"{np.mean(found == reference):.1%}",
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (blurs, widths, shots, ct, scans, tuning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with measured/ and user_files/")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--tuning", action="store_true", help="use other photographs")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)
