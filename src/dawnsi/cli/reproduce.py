"""The command reproduce."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dawnsi.cli.console import progress_bars
from dawnsi.cli.options import Device, Folder


def reproduce(
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="table1, table2, duathlon, noise-sweep, uncertainty, gallery or misfit.",
        ),
    ],
    output: Folder,
    data: Annotated[
        Path | None, Option(metavar="DIR", help="The image sets. Those missing are downloaded.")
    ] = None,
    minutes: Annotated[
        float | None, Option(help="The training time for each model. The default is 5.")
    ] = None,
    epochs: Annotated[
        int | None, Option(help="Train and sample as published instead. Its flows took 3000.")
    ] = None,
    limit: Annotated[int, Option(help="The number of test images.")] = 16,
    task: Annotated[
        list[str] | None, Option(help="Only this task, such as mnist. Repeatable.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Make one of the paper's tables or figures.

    Models and scores are kept in the output folder. Run again with the same folder to resume, or to
    reuse them for another NAME.
    """
    from dawnsi import experiments

    if minutes is None and epochs is None:
        minutes = 5
    with progress_bars() as progress:
        study = experiments.Study(
            output, data, minutes, epochs, limit, task or (), device, progress
        )
        text = experiments.reproduce(name, study)
    typer.echo(f"{text}\n\nWrote {output / name}.md")
