"""The commands that make, score and describe models."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import dawnsi
from dawnsi.cli.console import note, progress_bars, show_table
from dawnsi.cli.options import (
    OPERATOR,
    Axes,
    Changes,
    Data,
    Device,
    File,
    Folder,
    ModelFile,
    Overwrite,
    Seed,
)


def train(
    data: Data,
    output: File,
    operator: Annotated[str | None, Option(metavar="SPEC", help=OPERATOR)] = None,
    noise: Annotated[
        str, Option(help="The range to be ready for: shares (0-20%) or data units (0.01-0.05).")
    ] = "0-20%",
    minutes: Annotated[
        float | None, Option(help="The time budget, calibration included. The default is 5.")
    ] = None,
    steps: Annotated[int | None, Option(help="A budget in steps, which repeats exactly.")] = None,
    method: Annotated[
        str, Option(help="dawn; or from the paper: dawn-paper, daw, si, diffusion or unrolled.")
    ] = "dawn",
    recipe: Annotated[
        str, Option(help="default; or paper, to build and optimise the method as published.")
    ] = "default",
    changes: Changes = None,
    axes: Axes = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Train and calibrate a model on example signals."""
    from dawnsi.api.inputs import as_settings, files_in
    from dawnsi.cli.files import protect
    from dawnsi.io import check_file, read_signals

    check_file(output, overwrite)
    signals = read_signals(data, "train_images")
    settings = as_settings(changes or [])
    protect([*signals, *files_in(operator), settings.get("encoder_from")], [output])
    with progress_bars() as progress:
        model = dawnsi.train(
            signals,
            operator,
            noise,
            minutes=minutes,
            steps=steps,
            method=method,
            recipe=recipe,
            settings=settings,
            axes=axes,
            seed=seed,
            device=device,
            progress=progress,
        )
    model.save(output, overwrite)
    show_table(model.info().items())
    typer.echo(f"Wrote {output}")


def evaluate(
    data: Data,
    model: Annotated[Path, Option(metavar="FILE", help="From dawnsi train.")],
    output: Folder,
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
    from dawnsi.cli.files import load_model
    from dawnsi.evaluation.report import FILES
    from dawnsi.io import check_folder, read_signals

    check_folder(output, overwrite, FILES)
    solver, signals = load_model(model, device, changes), read_signals(data, "test_images")
    with progress_bars() as progress:
        evaluation = dawnsi.evaluate(
            signals,
            solver,
            noise,
            limit=limit,
            samples=samples,
            axes=axes,
            seed=seed,
            name=Path(data).name,
            progress=progress,
        )
    evaluation.save(output, overwrite)
    metrics = evaluation.metrics
    rows = [
        ("Signals", f"{metrics['count']} at {metrics['noise']} noise"),
        ("PSNR", f"{metrics['psnr']:.2f} dB"),
        ("SSIM", f"{metrics['ssim']:.3f}"),
    ]
    if metrics["coverage"]:
        rows += [
            ("90% intervals cover", f"{metrics['coverage']['0.9']:.1%}"),
            ("Sample spread over error", f"{metrics['spread_over_error']['pixel']:.2f}"),
        ]
    show_table(rows)
    if refused := metrics["verdicts"]["refused"]:
        note(f"Warning: solve would refuse {refused} of these. {metrics['first_refusal']}")
    typer.echo(f"The report is {output / 'report.html'}")


def info(
    model: ModelFile,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what a model is for, and how it was trained."""
    loaded = dawnsi.load(model, "cpu")
    facts = loaded.info()
    if as_json:
        typer.echo(json.dumps(facts | {"settings": loaded.settings}, indent=2))
    else:
        show_table(facts.items())
