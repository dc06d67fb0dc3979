"""Tables 1 and 2, and the effect of the misfit term."""

import math
from collections.abc import Sequence
from typing import Any

from scipy import stats

from dawnsi.experiments.output import markdown
from dawnsi.experiments.study import LINEAR, VARIANTS, Study
from dawnsi.experiments.tasks import Task

COMPARED = ("diffusion", "unrolled", "daw", "dawn-paper", "dawn")
DAW_NOTE = "DAW-SI trains with noise here, as the paper says. Its released code trains without."


def deblurring(study: Study) -> str:
    return "\n\n".join(_table(study, task, (LINEAR, *COMPARED)) for task in study.chosen(ct=False))


def tomography(study: Study) -> str:
    return "\n\n".join(_table(study, task, (LINEAR, *COMPARED)) for task in study.chosen(ct=True))


def misfit(study: Study) -> str:
    """Eq. 14 as published, against clean data, and without its second term."""
    keys = ("dawn-paper", "clean", "alpha-0")
    return "\n\n".join(_table(study, task, keys) for task in study.chosen(ct=False))


def _table(study: Study, task: Task, keys: Sequence[str]) -> str:
    results = {key: study.scores(task, key) for key in keys}
    header = ["Method", "Steps", "PSNR", "Fixed peak", "SSIM", "MSE", "Misfit", "90% covers"]
    header += ["Std over error", "Time"]
    if task.published:
        header.append("Published PSNR / SSIM / MSE / misfit")
    rows = [_row(task, key, scores) for key, scores in results.items()]
    notes = [
        f"{study.budget} of training for each method, on "
        f"{len(study.images(task, 'train_images')):,} images. {results[keys[0]]['count']} test "
        "images at 5% noise; ± is the std over them. Time is for one posterior."
    ]
    if not task.published:
        notes.append("The paper did not use this data, so its values do not compare.")
    elif "daw" in keys:
        notes.append(DAW_NOTE)
    for key, scores in results.items():
        if scores.get("sampler"):
            notes.append(_sampler_note(VARIANTS[key].title, scores["sampler"]))
    return "\n\n".join([f"### {task.name}", markdown(header, rows), "\n".join(notes)])


def _sampler_note(title: str, sampler: dict[str, Any]) -> str:
    """The settings, and what so few samples would cost even a perfect sampler of a Gaussian."""
    number = sampler["samples"]
    settings = (f"{name}={value}" for name, value in sampler.items())
    excess = 1 + 1 / number
    covered = 2 * stats.t.cdf(stats.norm.ppf(0.95) / math.sqrt(excess), number - 1) - 1
    return (
        f"{title}: {', '.join(settings)}. Perfect samples would lose "
        f"{10 * math.log10(excess):.2f} dB at that number, and cover {covered:.0%}."
    )


def _row(task: Task, key: str, scores: dict[str, Any]) -> list[str]:
    def cell(name: str, form: str) -> str:
        return "" if scores.get(name) is None else format(scores[name], form)

    mse = cell("mse_standardised", ".3f")
    if task.is_ct:
        mse = f"{scores['mse'] / 4:.4f}"  # from a range of [−1, 1] to one of [0, 1]
    row = [
        _title(task, key),
        cell("steps", ","),
        f"{scores['psnr']:.2f} ± {scores['psnr_std']:.1f}",
        cell("psnr_fixed_peak", ".2f"),
        cell("ssim", ".3f"),
        mse,
        cell("misfit_standardised", ".3f"),
        cell("coverage", ".0%"),
        cell("std_over_error", ".2f"),
        _duration(scores["seconds"]),
    ]
    if task.published:
        row.append(" / ".join(map(str, task.published.get(key, ()))))
    return row


def _title(task: Task, key: str) -> str:
    if key != LINEAR:
        return VARIANTS[key].title
    if task.is_ct:
        return "FBP with a tuned Wiener filter"
    return "Tuned Wiener"


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{1000 * seconds:.3g} ms"
