"""The command solve."""

from typing import Annotated

import typer
from typer import Argument, Option

import dawnsi
from dawnsi.cli.console import note, progress_bars
from dawnsi.cli.options import (
    SOURCES,
    Axes,
    Changes,
    Device,
    Folder,
    Instrument,
    Overwrite,
    Seed,
    SolveMethod,
    SolveModel,
)


def solve(
    measurement: Annotated[str, Argument(metavar="MEASUREMENT", help=f"One or many: {SOURCES}")],
    output: Folder,
    model: SolveModel = None,
    operator: Instrument = None,
    method: SolveMethod = None,
    noise: Annotated[
        str,
        Option(help="auto estimates it; or a share of the range (5%), a std (0.02), or poisson."),
    ] = "auto",
    counts: Annotated[
        bool | None,
        Option(
            "--counts/--no-counts",
            help="The sinogram holds transmitted counts, not line integrals.",
            show_default=False,
        ),
    ] = None,
    flats: Annotated[
        str | None, Option(metavar="FILE", help="For counts: the open beam, or its level.")
    ] = None,
    darks: Annotated[str | None, Option(metavar="FILE", help="For counts: the shut beam.")] = None,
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
        str | None,
        Option(
            "--format",
            help="npy, npz, tif, nii, h5, mat, nc or csv. The default is the input's, or tif.",
        ),
    ] = None,
    changes: Changes = None,
    axes: Axes = None,
    tile: Annotated[
        int | None, Option(min=1, help="The side of a tile. The default suits the memory at hand.")
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
    force: Annotated[
        bool, Option("--force", help="Give results even where the model does not apply.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct measurements, with error bars.

    Writes mean, std, lower, upper, summary.json and overview.png. With neither --model nor
    --method, a general model serves a blur, denoising or CT.
    """
    from dawnsi.cli.findings import tell
    from dawnsi.specs import as_settings, spec_value

    with progress_bars() as progress:
        summary = dawnsi.solve_files(
            measurement,
            output,
            operator,
            model=model,
            method=method,
            settings=as_settings(changes or []),
            noise=noise,
            counts=counts,
            flats=spec_value(flats) if flats else None,
            darks=spec_value(darks) if darks else None,
            samples=samples,
            level=level,
            region=region,
            threshold=threshold,
            format=file_format,
            axes=axes,
            tile=tile,
            seed=seed,
            device=device,
            force=force,
            overwrite=overwrite,
            progress=progress,
            notify=note,
        )
    if summary is not None:
        tell(summary)
        typer.echo(f"Wrote {', '.join(summary['files'])} to {output}")
