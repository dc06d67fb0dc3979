"""The command demo."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from dawnsi.cli.console import progress_bars, show_table
from dawnsi.cli.options import Folder, Overwrite


def demo(
    output: Folder = Path("dawnsi-demo"),
    minutes: Annotated[
        float | None, Option(help="Train a model for this long, and use that one.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Deblur a photograph, with error bars, in a few seconds."""
    from dawnsi.demo import run_demo

    with progress_bars() as progress:
        scores = run_demo(output, minutes, overwrite, progress)
    rows = [(name, f"{row['psnr']:.2f}", f"{row['ssim']:.3f}") for name, row in scores.items()]
    show_table([("", "PSNR", "SSIM"), *rows])
    typer.echo(f"The 90% intervals cover {scores['dawnsi']['coverage_90']:.1%} of the pixels.")
    typer.echo(f"The figure is {output / 'demo.png'}")
