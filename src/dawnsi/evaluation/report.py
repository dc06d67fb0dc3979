"""The result of an evaluation, as `metrics.json` and a self-contained `report.html`."""

import base64
import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dawnsi.boundary import checked
from dawnsi.evaluation.figures import Panel, gallery, save_png, span_of
from dawnsi.io import new_folder, write_json

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FILES = ("metrics.json", "report.html")


class Case(NamedTuple):
    """One solved signal. Arrays are (C, *spatial)."""

    title: str
    truth: np.ndarray
    measurement: np.ndarray
    mean: np.ndarray
    std: np.ndarray | None = None
    samples: Iterable[np.ndarray] = ()

    def panels(self) -> list[Panel]:
        span = span_of(self.truth)
        measurement_span = None
        if self.measurement.shape == self.truth.shape:
            measurement_span = span
        panels = [
            Panel(self.title, self.truth, span),
            Panel("Measurement", self.measurement, measurement_span),
            Panel("Mean", self.mean, span),
        ]
        if self.std is not None:
            panels.append(Panel("Std", self.std, heat=True))
        panels.extend(Panel("Sample", sample, span) for sample in self.samples)
        return panels


@dataclass(frozen=True)
class Evaluation:
    """The scores of a model and of its error bars, as `dawnsi.evaluate` returns them.

    Attributes:
        metrics: The contents of `metrics.json`, such as "psnr", "ssim" and "coverage". The rows
            of "by_noise" give them for each noise level.
        cases: The best, the median and the worst signal by PSNR.
    """

    metrics: dict[str, Any]
    cases: list[Case]

    @checked
    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write `metrics.json` and `report.html`.

        Args:
            folder: Where to write them. It is created if it does not exist.
            overwrite: Replace earlier files of those names.

        Raises:
            InputError: If one exists and `overwrite` is false, or the folder is not writable.
        """
        with new_folder(Path(folder), overwrite, FILES) as draft:
            write_json(draft / FILES[0], self.metrics)
            (draft / FILES[1]).write_text(self.html(), encoding="utf-8")

    def html(self) -> str:
        """The report as one page, with its figures embedded."""
        import jinja2

        template = resources.files(__package__).joinpath("report.html.j2").read_text("utf-8")
        reliability = None
        sweep = None
        if "crps" in self.metrics:
            reliability = _data_url(_reliability(self.metrics))
            sweep = _data_url(_sweep(self.metrics["by_noise"]))
        cases = _data_url(gallery([case.panels() for case in self.cases], size=208))
        page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined)
        return page.render(metrics=self.metrics, reliability=reliability, sweep=sweep, cases=cases)


def _three_plots() -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure

    figure = Figure((12, 3.6), layout="constrained")
    return figure, list(figure.subplots(1, 3))


def _reliability(metrics: dict[str, Any]) -> "Figure":
    figure, (coverage, ranks, tarp) = _three_plots()
    for row in metrics["by_noise"]:
        levels = [float(level) for level in row["coverage"]]
        coverage.plot(levels, list(row["coverage"].values()), ".-", label=row["noise"])
        ranks.stairs(np.multiply(row["rank_histogram"], len(row["rank_histogram"])), baseline=None)
        tarp.plot(row["tarp"]["credibility"], row["tarp"]["coverage"])
    for axes in (coverage, tarp):
        axes.plot([0, 1], [0, 1], "k--", linewidth=0.8)
    ranks.axhline(1, color="k", linestyle="--", linewidth=0.8)
    coverage.set(title="Pixel intervals", xlabel="Stated level", ylabel="Share of pixels covered")
    coverage.legend(title="Noise")
    ranks.set(title="Rank of the truth", xlabel="Samples below it", ylabel="Relative frequency")
    ranks.set_ylim(0, max(2, ranks.get_ylim()[1]))
    tarp.set(title="TARP, on tiles", xlabel="Credibility", ylabel="Share of tiles covered")
    return figure


def _sweep(rows: list[dict[str, Any]]) -> "Figure":
    figure, (accuracy, coverage, spread) = _three_plots()
    noise = [row["noise"] for row in rows]
    accuracy.plot(noise, [row["psnr"] for row in rows], "o-")
    for level in ("0.5", "0.9"):
        coverage.plot(noise, [row["coverage"][level] for row in rows], "o-")
        coverage.axhline(float(level), color="k", linestyle="--", linewidth=0.8)
    for scale in rows[0]["spread_over_error"]:
        spread.plot(noise, [row["spread_over_error"][scale] for row in rows], "o-", label=scale)
    spread.axhline(1, color="k", linestyle="--", linewidth=0.8)
    spread.legend()
    spread.set_ylim(min(0.5, spread.get_ylim()[0]), max(1.5, spread.get_ylim()[1]))
    accuracy.set(title="PSNR (dB)", xlabel="Noise")
    coverage.set(title="Coverage of 50% and 90% intervals", xlabel="Noise", ylim=(0, 1))
    spread.set(title="Sample spread over error", xlabel="Noise")
    return figure


def _data_url(figure: Any) -> str:
    buffer = io.BytesIO()
    save_png(figure, buffer)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
