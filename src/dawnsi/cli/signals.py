"""The commands that give measurements or new signals."""

from typing import Annotated

import typer
from typer import Option

import dawnsi
from dawnsi.cli.console import progress_bars
from dawnsi.cli.options import (
    OPERATOR,
    Axes,
    Changes,
    Data,
    Device,
    File,
    ModelFile,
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
    from dawnsi.api.inputs import as_vectors, signal_axes
    from dawnsi.cli.files import check_array_file, protect
    from dawnsi.cli.stack import Stack, regridded
    from dawnsi.io import new_file, read_signals
    from dawnsi.specs import as_operator, files_in

    check_array_file(output, overwrite)
    instrument = as_operator(operator)
    signals = read_signals(data, "test_images")
    protect([*signals, *files_in(operator)], [output])
    ndim = signal_axes(instrument, signals, many=False)
    stack = Stack(signals if instrument.regular else as_vectors(signals, ndim), axes, ndim)
    clean = stack.batch(range(len(stack)))
    named = "SC" + "TZYX"[2 - clean.ndim :]
    with progress_bars() as progress:
        batch = dawnsi.simulate(clean, instrument, noise, axes=named, seed=seed, progress=progress)
    layout = stack.layout.for_signals(batch.ndim - 2, batch.shape[1])
    sizes = (clean.shape[2:], batch.shape[2:])

    with new_file(output, overwrite) as draft:
        stack.write(
            draft,
            layout.from_batch(batch),
            layout.axes,
            regridded(stack.frame, layout, *sizes, instrument),
        )
    typer.echo(f"Wrote {output}: shape {layout.from_batch(batch).shape}, axes {layout.axes}")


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
    from dawnsi.cli.files import check_array_file, protect
    from dawnsi.io import new_file, write_array
    from dawnsi.specs import as_settings

    check_array_file(output, overwrite)
    protect([model], [output])
    generator = dawnsi.load(model, device).adjusted(**as_settings(changes or []))
    signals = generator.generate(samples, seed)
    with new_file(output, overwrite) as draft:
        write_array(draft, signals, generator.generated_layout.axes)
    typer.echo(f"Wrote {output}: shape {signals.shape}")
