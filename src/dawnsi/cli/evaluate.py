"""The command evaluate."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import dawnsi
from dawnsi.cli.console import note, progress_bars, show_table
from dawnsi.cli.options import (
    Axes,
    Changes,
    Data,
    Device,
    Folder,
    Instrument,
    Overwrite,
    Seed,
    SolveMethod,
    SolveModel,
)


def evaluate(
    data: Data,
    output: Folder,
    model: SolveModel = None,
    operator: Instrument = None,
    method: SolveMethod = None,
    measurements: Annotated[
        str | None, Option(metavar="DATA", help="One for each signal, in place of simulated ones.")
    ] = None,
    noise: Annotated[
        str | None, Option(help="The default is a quarter of the way up the trained range: 5%.")
    ] = None,
    limit: Annotated[int | None, Option(help="Use only the first so many signals.")] = None,
    samples: Annotated[int, Option(help="Samples a signal, for the diagnostics.")] = 8,
    changes: Changes = None,
    axes: Axes = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Score a model, and its error bars, on signals that it has not seen.

    Writes metrics.json and report.html.
    """
    from dawnsi import distributed
    from dawnsi.evaluation.report import FILES
    from dawnsi.io import check_folder, read_signals
    from dawnsi.specs import as_settings

    check_folder(output, overwrite, FILES)
    signals = read_signals(data, "test_images")
    settings = as_settings(changes or [])
    paired: Any = measurements
    if measurements:
        paired = read_signals(measurements, "test_images")
    with progress_bars() as progress:
        evaluation = dawnsi.evaluate(
            signals,
            model,
            noise,
            operator=operator,
            method=method,
            settings=settings,
            measurements=paired,
            device=device,
            limit=limit,
            samples=samples,
            axes=axes,
            seed=seed,
            name=Path(data).name,
            progress=progress,
        )
    if distributed.rank():
        return
    evaluation.save(output, overwrite)
    _show_metrics(evaluation.metrics)
    typer.echo(f"The report is {output / 'report.html'}")


def _show_metrics(metrics: dict[str, Any]) -> None:
    rows = [
        ("Signals", f"{metrics['count']} at {metrics['noise']} noise"),
        ("PSNR", f"{metrics['psnr']:.2f} dB"),
        ("SSIM", f"{metrics['ssim']:.3f}"),
    ]
    if metrics["coverage"]:
        rows.append(("90% intervals cover", f"{metrics['coverage']['0.9']:.1%}"))
    if "spread_over_error" in metrics:
        rows.append(("Sample spread over error", f"{metrics['spread_over_error']['pixel']:.2f}"))
    show_table(rows)
    refused = metrics["verdicts"]["refused"]
    if refused:
        note(f"Warning: solve would refuse {refused} of these. {metrics['first_refusal']}")
