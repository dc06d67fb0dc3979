"""Deblur a photograph that training never saw, with the general model or with a new one."""

from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
from skimage.restoration import wiener

from dawnsi.api import simulate, solve, train
from dawnsi.evaluation import Case, psnr, ssim
from dawnsi.evaluation.figures import Panel, gallery
from dawnsi.io import check_folder, new_folder, write_json
from dawnsi.operators import Blur
from dawnsi.posterior import Posterior
from dawnsi.progress import Progress, no_progress

FILES = ("demo.png", "scores.json", "model.safetensors")
_PHOTOGRAPHS = ("astronaut", "coffee", "chelsea", "rocket", "coins", "brick", "gravel", "text")
_NOISE = "2%"
_TRAINED_NOISE = "0-5%"
_CROP = np.s_[None, 50:306, 140:396]


def run_demo(
    folder: Path,
    minutes: float | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Write the figure and the scores, and return the scores. With `minutes`, train a model too."""
    files = FILES[:2] if minutes is None else FILES
    check_folder(folder, overwrite, files)
    blur = Blur(sigma=2)
    truth = skimage.data.camera().astype(np.float32)
    model = None
    if minutes is not None:
        photographs = [_grey(getattr(skimage.data, name)()) for name in _PHOTOGRAPHS]
        model = train(photographs, blur, _TRAINED_NOISE, minutes=minutes, progress=progress)
    measurement = simulate(truth, blur, _NOISE)
    posterior = solve(measurement, blur, model=model)
    baseline = _best_wiener(measurement, blur.kernel(), truth)

    lower, upper = posterior.interval(0.9)
    scores = {
        "measurement": _score(truth, measurement),
        "tuned Wiener": _score(truth, baseline),
        "dawnsi": _score(truth, posterior.mean),
    }
    scores["dawnsi"]["coverage_90"] = float(np.mean((lower <= truth) & (truth <= upper)))
    rows = _panels(truth, measurement, baseline, posterior, scores)
    with new_folder(folder, overwrite, files) as draft:
        gallery(rows).save(draft / FILES[0])
        write_json(draft / FILES[1], scores)
        if model:
            model.save(draft / FILES[2])
    return scores


def _panels(
    truth: np.ndarray,
    measurement: np.ndarray,
    baseline: np.ndarray,
    posterior: Posterior,
    scores: dict[str, dict[str, float]],
) -> list[list[Panel]]:
    """The truth and the scored estimates, above three samples and the std."""
    samples = np.stack([sample[_CROP] for sample in posterior.sample(3, seed=0)])
    crops = [x[_CROP] for x in (truth, measurement, posterior.mean, posterior.std)]
    true, measured, mean, std, *drawn = Case._make(["Truth", *crops, samples]).panels()

    def scored(panel: Panel, title: str, key: str) -> Panel:
        return panel._replace(title=f"{title}: {scores[key]['psnr']:.1f} dB")

    top = [
        true,
        scored(measured, "Measurement", "measurement"),
        scored(mean._replace(signal=baseline[_CROP]), "Tuned Wiener", "tuned Wiener"),
        scored(mean, "dawnsi mean", "dawnsi"),
    ]
    return [top, [*drawn, std]]


def _grey(photograph: np.ndarray) -> np.ndarray:
    if photograph.ndim == 3:
        return photograph.mean(-1)
    return photograph


def _score(truth: np.ndarray, estimate: np.ndarray) -> dict[str, float]:
    peak = np.ptp(truth)[None]
    truth = truth[None, None]
    estimate = estimate.clip(0, 255)[None, None]
    return {
        "psnr": float(psnr(truth, estimate, peak)[0]),
        "ssim": float(ssim(truth, estimate, peak)[0]),
    }


def _best_wiener(measurement: np.ndarray, psf: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """scikit-image's filter at its best: padded, its regulariser and weight tuned on the truth."""
    pad = 2 * len(psf)
    padded = np.pad(measurement, pad, mode="symmetric")
    rows = np.fft.fftfreq(padded.shape[0])
    columns = np.fft.rfftfreq(padded.shape[1])
    gradient = (2 * np.pi * np.hypot(rows[:, None], columns)).astype(complex)
    candidates = (
        wiener(padded, psf, weight, regulariser, clip=False)[pad:-pad, pad:-pad]
        for regulariser in (None, gradient)
        for weight in np.geomspace(3e-3, 0.3, 13)
    )
    return min(candidates, key=lambda x: float(np.square(x.clip(0, 255) - truth).mean()))
