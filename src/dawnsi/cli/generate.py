"""The command generate."""

from typing import Annotated

import typer
from typer import Option

import dawnsi
from dawnsi.cli.options import Changes, Device, File, ModelFile, Overwrite, Seed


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
    from dawnsi.io import new_file, write_array
    from dawnsi.io.results import check_array_file, protect
    from dawnsi.specs import as_settings

    check_array_file(output, overwrite)
    protect([model], [output])
    generator = dawnsi.load(model, device).adjusted(**as_settings(changes or []))
    signals = generator.generate(samples, seed)
    with new_file(output, overwrite) as draft:
        write_array(draft, signals, generator.generated_layout.axes)
    typer.echo(f"Wrote {output}: shape {signals.shape}")
