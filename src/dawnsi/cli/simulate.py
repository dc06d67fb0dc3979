"""The command simulate."""

from typing import Annotated

import typer
from typer import Option

import dawnsi
from dawnsi.cli.console import progress_bars
from dawnsi.cli.options import OPERATOR, Axes, Data, File, Overwrite, Seed


def simulate(
    data: Data,
    operator: Annotated[str, Option(metavar="SPEC", help=OPERATOR)],
    output: File,
    noise: Annotated[
        str, Option(help="A share of the clean range (5%), a std (0.02), or poisson:gain=2,read=1.")
    ] = "5%",
    axes: Axes = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Make noisy measurements of clean signals."""
    from dawnsi.cli.findings import tell_psf
    from dawnsi.inference.stack import Stack, regridded
    from dawnsi.inputs import as_vectors, signal_ndim
    from dawnsi.io import new_file, read_signals
    from dawnsi.io.results import check_array_file, protect
    from dawnsi.operators.blur.lookup import psf_summary
    from dawnsi.specs import as_operator, files_in, for_pixels_of

    check_array_file(output, overwrite)
    instrument = as_operator(operator)
    signals = read_signals(data, "test_images")
    protect([*signals, *files_in(operator)], [output])
    ndim = signal_ndim(instrument, signals, many=False)
    if not instrument.gridded:
        signals = as_vectors(signals, ndim)
    stack = Stack(signals, axes, ndim)
    instrument = for_pixels_of(instrument, stack.metadata, stack.layout.axes, of_signal=True)
    tell_psf(psf_summary(instrument))
    clean = stack[:]
    batch_axes = "SC" + "TZYX"[2 - clean.ndim :]
    with progress_bars() as progress:
        batch = dawnsi.simulate(
            clean, instrument, noise, axes=batch_axes, seed=seed, progress=progress
        )
    layout = stack.layout.for_size(batch.ndim - 2, batch.shape[1], clean.shape[1])
    measurements = layout.from_batch(batch)
    metadata = regridded(stack.metadata, layout, clean.shape[2:], batch.shape[2:], instrument)
    with new_file(output, overwrite) as draft:
        stack.write(draft, measurements, layout.axes, metadata)
    typer.echo(f"Wrote {output}: shape {measurements.shape}, axes {layout.axes}")
