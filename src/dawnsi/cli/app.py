"""The commands. Each imports the library only when it runs, so that --help is instant."""

import json
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import dawnsi
from dawnsi.cli.console import note, progress_bars, show_table
from dawnsi.errors import InputError

app = typer.Typer(
    help="Reconstructions with error bars that hold. Start with: dawnsi demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

_SOURCES = "a file (npy, npz, PNG, JPEG, TIFF), a folder, a quoted glob or file.npz:key."
_OPERATOR = (
    "The instrument: blur:sigma=3 or blur:psf=kernel.png, with boundary=open or periodic; or "
    "radon:angles=60,arc=180, with detectors=, size= and center=."
)
Data = Annotated[str, Argument(metavar="DATA", help=f"Clean signals: {_SOURCES}")]
Spec = Annotated[str, Option(metavar="SPEC", help=_OPERATOR)]
Folder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
File = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")]
Axes = Annotated[
    str | None,
    Option(
        help="The array's axes, as in SYX or YXC: S counts examples, C is colour, ZYX is space."
    ),
]
Seed = Annotated[int, Option(min=0, help="Seeds the random draws.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"dawnsi {dawnsi.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    output: Folder = Path("dawnsi-demo"),
    minutes: Annotated[float, Option(help="The time to train for.")] = 1,
    overwrite: Overwrite = False,
) -> None:
    """Train on photographs for a minute, and deblur an unseen one."""
    from dawnsi.demo import run_demo

    with progress_bars() as progress:
        scores = run_demo(output, minutes, overwrite, progress)
    rows = [(name, f"{row['psnr']:.2f}", f"{row['ssim']:.3f}") for name, row in scores.items()]
    show_table([("", "PSNR", "SSIM"), *rows])
    typer.echo(f"The 90% intervals cover {scores['dawnsi']['coverage_90']:.1%} of the pixels.")
    typer.echo(f"The figure is {output / 'demo.png'}")


@app.command()
def train(
    data: Data,
    operator: Spec,
    output: File,
    noise: Annotated[
        str, Option(help="The range to be ready for: shares (0-20%) or data units (0.01-0.05).")
    ] = "0-20%",
    minutes: Annotated[
        float | None, Option(help="The time budget, calibration included. The default is 5.")
    ] = None,
    steps: Annotated[int | None, Option(help="A budget in steps, which repeats exactly.")] = None,
    method: Annotated[str, Option(help="The method to train.")] = "dawn",
    axes: Axes = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Train and calibrate a model on example signals."""
    from dawnsi.cli.files import protect
    from dawnsi.io import check_file, read_signals

    check_file(output, overwrite)
    signals = read_signals(data, "train_images")
    protect(signals, [output])
    with progress_bars() as progress:
        model = dawnsi.train(
            signals,
            operator,
            noise,
            minutes=minutes,
            steps=steps,
            method=method,
            axes=axes,
            seed=seed,
            device=device,
            progress=progress,
        )
    model.save(output, overwrite)
    show_table(model.info().items())
    typer.echo(f"Wrote {output}")


@app.command()
def simulate(
    data: Data,
    operator: Spec,
    output: File,
    noise: Annotated[
        str, Option(help="A share of the clean measurement's range (5%), or a std (0.02).")
    ] = "5%",
    axes: Axes = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Make noisy measurements of clean signals."""
    from dawnsi.api.inputs import as_operator
    from dawnsi.cli.files import protect, stacked
    from dawnsi.io import check_file, format_of, new_file, read_signals, write_array

    if not format_of(output):
        raise InputError(f"A measurement is floats, which {output} cannot hold. Use .npy or .tif.")
    check_file(output, overwrite)
    instrument, signals = as_operator(operator), read_signals(data, "test_images")
    protect(signals, [output])
    array, layout, _ = stacked(signals, axes, instrument.ndim)
    with progress_bars() as progress:
        measurement = dawnsi.simulate(
            array, instrument, noise, axes=layout.axes, seed=seed, progress=progress
        )
    with new_file(output, overwrite) as draft:
        write_array(draft, measurement, layout.axes)
    typer.echo(f"Wrote {output}: shape {measurement.shape}, axes {layout.axes}")


@app.command()
def solve(
    measurement: Annotated[str, Argument(metavar="MEASUREMENT", help=f"One or many: {_SOURCES}")],
    output: Folder,
    model: Annotated[Path | None, Option(metavar="FILE", help="From dawnsi train.")] = None,
    operator: Annotated[
        str | None, Option(metavar="SPEC", help="If given, it must be the model's.")
    ] = None,
    method: Annotated[str | None, Option(help="If given, it must be the model's.")] = None,
    noise: Annotated[
        str, Option(help="auto estimates it; or a share of the range (5%), or a std (0.02).")
    ] = "auto",
    samples: Annotated[int, Option(min=0, help="Also write this many posterior samples.")] = 0,
    level: Annotated[float, Option(help="The probability between lower and upper.")] = 0.9,
    region: Annotated[
        str | None,
        Option(metavar="MASK", help="Report the mean inside this mask, with error bars."),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(help="Report the region's area above this value, and the chance that its mean is."),
    ] = None,
    file_format: Annotated[
        str | None, Option("--format", help="npy, npz or tif. The default is the input's, or tif.")
    ] = None,
    axes: Axes = None,
    seed: Seed = 0,
    device: Device = "auto",
    force: Annotated[
        bool, Option("--force", help="Give results even where the model does not apply.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct measurements, with error bars.

    Writes mean, std, lower, upper, summary.json and overview.png.
    """
    from dawnsi import io
    from dawnsi.api.solving import model_for
    from dawnsi.cli import files
    from dawnsi.uncertainty import check_level

    check_level(level)
    if file_format and file_format.lower() not in io.FORMATS:
        raise InputError(f"There is no format '{file_format}'. Use npy, npz or tif.")
    io.check_folder(output, overwrite, files.RESULTS)
    signals = io.read_signals(measurement)
    files.protect(signals, [output / name for name in files.RESULTS])
    solver = model_for(model, operator, method, device)
    array, layout, names = files.stacked(signals, axes, solver.ndim)
    suffix = io.FORMATS[(file_format or io.format_of(Path(names[0])) or "tif").lower()]

    with progress_bars() as progress:
        posterior = solver.solve(array, noise, axes=layout.axes, force=force, progress=progress)
        values = (posterior.mean, posterior.std, *posterior.interval(level))
        arrays = dict(zip(files.ARRAYS, values, strict=False))
        counts = Counter(verdict.status for verdict in posterior.verdicts)
        summary = {
            "model": solver.info(),
            "axes": layout.axes,
            "level": level,
            "seed": seed,
            "noise_from": "estimate" if noise == "auto" else noise,
            "verdict": asdict(posterior.verdict) | {"forced": force, "counts": counts},
            "measurements": files.item_summaries(names, posterior),
        }
        if region or threshold is not None:
            summary["region"] = files.region_summary(posterior, region, threshold, level, seed)
        if samples:
            arrays["samples"] = posterior.sample(samples, seed)

    with io.new_folder(output, overwrite, files.RESULTS) as draft:
        for name, result in arrays.items():
            named = layout.sample_axes if name == "samples" else layout.axes
            io.write_array(draft / (name + suffix), result, named)
        io.write_json(draft / "summary.json", summary)
        files.draw_overview(draft / "overview.png", array, arrays, posterior, level)
    files.tell(summary, force)
    typer.echo(f"Wrote {', '.join(name + suffix for name in arrays)} and a summary to {output}")


@app.command()
def evaluate(
    data: Data,
    model: Annotated[Path, Option(metavar="FILE", help="From dawnsi train.")],
    output: Folder,
    noise: Annotated[
        str | None, Option(help="The default is a quarter of the way up the trained range: 5%.")
    ] = None,
    limit: Annotated[int | None, Option(help="Use only the first so many signals.")] = None,
    samples: Annotated[int, Option(help="Samples a signal, for the diagnostics.")] = 8,
    axes: Axes = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Score a model, and its error bars, on signals that it has not seen.

    Writes metrics.json and report.html.
    """
    from dawnsi.evaluation.report import FILES
    from dawnsi.io import check_folder, read_signals

    check_folder(output, overwrite, FILES)
    solver, signals = dawnsi.load(model, device), read_signals(data, "test_images")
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
    show_table(
        [
            ("Signals", f"{metrics['count']} at {metrics['noise']} noise"),
            ("PSNR", f"{metrics['psnr']:.2f} dB"),
            ("SSIM", f"{metrics['ssim']:.3f}"),
            ("90% intervals cover", f"{metrics['coverage']['0.9']:.1%}"),
            ("Sample spread over error", f"{metrics['spread_over_error']['pixel']:.2f}"),
        ]
    )
    if refused := metrics["verdicts"]["refused"]:
        note(f"Warning: solve would refuse {refused} of these. {metrics['first_refusal']}")
    typer.echo(f"The report is {output / 'report.html'}")


@app.command()
def info(
    model: Annotated[Path, Argument(metavar="MODEL", help="From dawnsi train.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what a model is for, and how it was trained."""
    facts = dawnsi.load(model, "cpu").info()
    if as_json:
        typer.echo(json.dumps(facts, indent=2))
    else:
        show_table(facts.items())


def main() -> None:
    try:
        app(prog_name="dawnsi")
    except (InputError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(2)
    except MemoryError:
        note("Error: the input does not fit in memory. Use a part of it, or fewer samples.")
        sys.exit(2)
