"""The command simulate."""

from typing import Annotated

import typer
from typer import Option

import dawnsi
from dawnsi.cli.console import progress_bars
from dawnsi.cli.options import (
    OPERATOR,
    Axes,
    Data,
    File,
    Overwrite,
    Seed,
)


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
    from dawnsi.inference.stack import Stack, regridded
    from dawnsi.inputs import as_vectors, signal_ndim
    from dawnsi.io import new_file, read_signals
    from dawnsi.io.results import check_array_file, protect
    from dawnsi.specs import as_operator, files_in

    check_array_file(output, overwrite)
    instrument = as_operator(operator)
    signals = read_signals(data, "test_images")
    protect([*signals, *files_in(operator)], [output])
    ndim = signal_ndim(instrument, signals, many=False)
    stack = Stack(signals if instrument.gridded else as_vectors(signals, ndim), axes, ndim)
    clean = stack[:]
    named = "SC" + "TZYX"[2 - clean.ndim :]
    with progress_bars() as progress:
        batch = dawnsi.simulate(clean, instrument, noise, axes=named, seed=seed, progress=progress)
    layout = stack.layout.for_size(batch.ndim - 2, batch.shape[1], clean.shape[1])
    sizes = (clean.shape[2:], batch.shape[2:])

    with new_file(output, overwrite) as draft:
        stack.write(
            draft,
            layout.from_batch(batch),
            layout.axes,
            regridded(stack.metadata, layout, *sizes, instrument),
        )
    typer.echo(f"Wrote {output}: shape {layout.from_batch(batch).shape}, axes {layout.axes}")
