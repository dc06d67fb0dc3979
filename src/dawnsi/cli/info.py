"""The command info."""

import json
from typing import Annotated

import typer
from typer import Option

import dawnsi
from dawnsi.cli.console import show_table
from dawnsi.cli.options import ModelFile


def info(
    model: ModelFile,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what a model is for, and how it was trained."""
    loaded = dawnsi.load(model, "cpu")
    summary = loaded.info()
    if as_json:
        typer.echo(json.dumps(summary | {"settings": loaded.settings}, indent=2))
    else:
        show_table(summary.items())
