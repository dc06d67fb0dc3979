"""Figures 4 to 11."""

from typing import Any

from matplotlib.figure import Figure

from dawnsi.evaluation import Case
from dawnsi.evaluation.figures import Panel, gallery, span_of
from dawnsi.experiments.output import markdown, save
from dawnsi.experiments.study import VARIANTS, Study
from dawnsi.experiments.tables import COMPARED, DAW_NOTE

_FLOWS = ("daw", "dawn-paper", "dawn")
_NOISES = ("1%", "3%", "5%", "10%", "20%")
_METRICS = {
    "mse_standardised": "MSE",
    "misfit_standardised": "Misfit",
    "ssim": "SSIM",
    "psnr": "PSNR",
}


def noise_sweep(study: Study) -> str:
    """Figure 5: does the noise embedding help?"""
    parts = []
    for task in study.chosen(ct=False):
        results = {key: [study.scores(task, key, noise) for noise in _NOISES] for key in _FLOWS}
        figure = _sweep_figure(task.name, results)
        psnr = [
            [VARIANTS[key].title, *(f"{row['psnr']:.2f}" for row in rows)]
            for key, rows in results.items()
        ]
        parts += [f"### {task.name}", markdown(["PSNR", *_NOISES], psnr)]
        parts.append(save(study, f"noise-sweep-{task.name}", figure))
    parts.append(f"The paper finds DAWN-SI ahead of DAW-SI from about 5% noise up. {DAW_NOTE}")
    return "\n\n".join(parts)


def _sweep_figure(name: str, results: dict[str, list[dict[str, Any]]]) -> Figure:
    figure = Figure((13, 3.2), layout="constrained")
    levels = [float(noise.removesuffix("%")) for noise in _NOISES]
    for axes, (metric, title) in zip(figure.subplots(1, 4), _METRICS.items(), strict=True):
        for key, rows in results.items():
            axes.plot(levels, [row[metric] for row in rows], "o-", label=VARIANTS[key].title)
        axes.set(title=f"{name}: {title}", xlabel="Noise (%)")
    axes.legend()
    return figure


def uncertainty(study: Study) -> str:
    """Figures 4 and 6: mean, std and samples of one image, a row for each flow."""
    lines = []
    for task in study.chosen():
        truth = study.images(task)[:1]
        measurement = study.measured(task, truth, "5%")
        rows = []
        for key in _FLOWS:
            posterior = study.solve(study.model(task, key), measurement)
            arrays = (
                truth,
                measurement,
                posterior.mean,
                posterior.std,
                posterior.sample(4, seed=0),
            )
            true, measured, mean, *rest = Case._make(["Truth", *(x[0] for x in arrays)]).panels()
            rows.append([true, measured, mean._replace(title=VARIANTS[key].title), *rest])
        lines.append(save(study, f"uncertainty-{task.name}", gallery(rows, size=176)))
    return "\n\n".join(lines)


def comparison(study: Study) -> str:
    """Figures 7 to 11: every method on the same images, at 5% and 7% noise."""
    lines = []
    for task in study.chosen():
        truth = study.images(task)[:2]
        rows = []
        models = {VARIANTS[key].title: study.model(task, key) for key in COMPARED}
        for noise in ("5%", "7%"):
            measurement = study.measured(task, truth, noise)
            means = {title: study.solve(model, measurement).mean for title, model in models.items()}
            for index, image in enumerate(truth):
                span = span_of(image)
                row = [Panel("Truth", image), Panel(f"Measured at {noise}", measurement[index])]
                row.extend(Panel(title, mean[index], span) for title, mean in means.items())
                rows.append(row)
        lines.append(save(study, f"gallery-{task.name}", gallery(rows, size=176)))
    return "\n\n".join(lines)
