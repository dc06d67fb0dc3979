"""Train a model for each task with default settings, and score it at 5% noise."""

import multiprocessing
import resource
import sys
import time

import numpy as np
from tasks import MINUTES, TASKS, arguments, header, images, model_path, row

import dawnsi
from dawnsi.evaluation import psnr


def train(options, name):
    """Runs in a process of its own, so that the peak memory is training's."""
    task, (training, _) = TASKS[name], images(options, name)

    start = time.perf_counter()
    model = dawnsi.train(training, task.operator, minutes=options.minutes or MINUTES[name])
    seconds = time.perf_counter() - start
    model.save(model_path(options, name), overwrite=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def cost_of_estimating_noise(model, test):
    """The PSNR lost against a solve that is told each measurement's true σ."""
    clean = dawnsi.simulate(test, model.operator, 0)
    noisy = dawnsi.simulate(test, model.operator, "5%")
    told = [
        model.solve(b, 0.05 * np.ptp(ax), force=True).mean
        for b, ax in zip(noisy, clean, strict=True)
    ]
    scores = (
        psnr(test.astype(float), np.clip(mean, 0, 255), 255).mean()
        for mean in (told, model.solve(noisy, force=True).mean)
    )
    return next(scores) - next(scores)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--minutes", type=float, help="a budget other than each task's own")
    options = parser.parse_args()
    header(
        *("Task", "Training", "Steps", "Peak memory", "Images", "PSNR", "SSIM"),
        *("PSNR, fixed peak", "MSE", "Misfit", "Cost of estimating σ"),
    )
    for name in options.tasks:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, gigabytes = pool.apply(train, (options, name))
        model, (_, test) = dawnsi.load(model_path(options, name)), images(options, name)
        scores = dawnsi.evaluate(test, model, "5%", samples=3).metrics
        row(
            name,
            f"{seconds:.0f} s",
            model.metadata.training.steps,
            f"{gigabytes:.1f} GB",
            len(test),
            f"{scores['psnr']:.2f}",
            f"{scores['ssim']:.3f}",
            f"{scores['psnr_fixed_peak']:.2f}",
            f"{scores['mse_standardised']:.3f}",
            f"{scores['misfit_standardised']:.3f}",
            f"{cost_of_estimating_noise(model, test[:1000]):.3f} dB",
        )


if __name__ == "__main__":
    main()
