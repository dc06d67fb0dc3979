"""The commands that give measurements, reconstructions or new signals."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import dawnsi
from dawnsi.cli.console import progress_bars
from dawnsi.cli.options import (
    OPERATOR,
    SOURCES,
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
from dawnsi.errors import InputError


def simulate(
    data: Data,
    operator: Annotated[str, Option(metavar="SPEC", help=OPERATOR)],
    output: File,
    noise: Annotated[
        str, Option(help="A share of the clean measurement's range (5%), or a std (0.02).")
    ] = "5%",
    axes: Axes = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Make noisy measurements of clean signals."""
    from dawnsi.api.inputs import as_operator, files_in
    from dawnsi.cli.files import check_array_file, protect, stacked
    from dawnsi.io import new_file, read_signals, write_array

    check_array_file(output, overwrite)
    instrument, signals = as_operator(operator), read_signals(data, "test_images")
    protect([*signals, *files_in(operator)], [output])
    array, layout, _ = stacked(signals, axes, instrument.ndim)
    with progress_bars() as progress:
        measurement = dawnsi.simulate(
            array, instrument, noise, axes=layout.axes, seed=seed, progress=progress
        )
    with new_file(output, overwrite) as draft:
        write_array(draft, measurement, layout.axes)
    typer.echo(f"Wrote {output}: shape {measurement.shape}, axes {layout.axes}")


def solve(
    measurement: Annotated[str, Argument(metavar="MEASUREMENT", help=f"One or many: {SOURCES}")],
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
    changes: Changes = None,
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
    from dawnsi.api.inputs import files_in
    from dawnsi.cli import files
    from dawnsi.uncertainty import check_level

    check_level(level)
    if file_format and file_format.lower() not in io.FORMATS:
        raise InputError(f"There is no format '{file_format}'. Use npy, npz or tif.")
    signals = io.read_signals(measurement)
    solver = files.load_model(model, device, changes, operator, method)
    array, layout, names = files.stacked(signals, axes, solver.ndim)
    suffix = io.FORMATS[(file_format or io.format_of(Path(names[0])) or "tif").lower()]
    kinds = files.ARRAYS[: 4 + bool(samples) if solver.method.uncertain else 1]
    written = [*(kind + suffix for kind in kinds), "summary.json", "overview.png"]
    replaced = written + files.earlier_results(output)
    io.check_folder(output, overwrite, replaced)
    inputs = [*signals, model, region, *files_in(operator)]
    files.protect(inputs, [output / name for name in replaced])

    with progress_bars() as progress:
        posterior = solver.solve(array, noise, axes=layout.axes, force=force, progress=progress)
        bars = () if posterior.std is None else (posterior.std, *posterior.interval(level))
        arrays = dict(zip(kinds, (posterior.mean, *bars), strict=False))
        counts = Counter(verdict.status for verdict in posterior.verdicts)
        summary = {
            "model": solver.info(),
            "files": written,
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

    with io.new_folder(output, overwrite, replaced) as draft:
        for name, result in arrays.items():
            named = layout.sample_axes if name == "samples" else layout.axes
            io.write_array(draft / (name + suffix), result, named)
        io.write_json(draft / "summary.json", summary)
        files.draw_overview(draft / "overview.png", array, arrays, posterior, level)
    files.tell(summary, force)
    typer.echo(f"Wrote {', '.join(written)} to {output}")


def generate(
    model: ModelFile,
    output: File,
    samples: Annotated[int, Option(help="How many signals.")] = 16,
    changes: Changes = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Draw new signals from a model trained with --method si."""
    from dawnsi.cli.files import check_array_file, load_model, protect
    from dawnsi.io import new_file, write_array

    check_array_file(output, overwrite)
    protect([model], [output])
    generator = load_model(model, device, changes)
    signals = generator.generate(samples, seed)
    with new_file(output, overwrite) as draft:
        write_array(draft, signals, generator.generated_layout.axes)
    typer.echo(f"Wrote {output}: shape {signals.shape}")
