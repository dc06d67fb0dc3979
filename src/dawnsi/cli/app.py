"""The program. Each command imports the library only when it runs, so that --help is instant."""

import gc
import sys
from typing import Annotated

import typer
from typer import Option

import dawnsi
from dawnsi.cli.console import note
from dawnsi.cli.demo import demo
from dawnsi.cli.evaluate import evaluate
from dawnsi.cli.generate import generate
from dawnsi.cli.info import info
from dawnsi.cli.reproduce import reproduce
from dawnsi.cli.simulate import simulate
from dawnsi.cli.solve import solve
from dawnsi.cli.train import train
from dawnsi.errors import InputError

app = typer.Typer(
    help="Reconstructions with error bars that hold. Start with: dawnsi demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (demo, train, simulate, solve, evaluate, info, generate, reproduce):
    app.command()(command)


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


def main() -> None:
    gc.set_threshold(100_000)  # importing torch would else spend a fifth of its time collecting
    try:
        app(prog_name="dawnsi")
    except (InputError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(2)
    except MemoryError:
        note("Error: the input does not fit in memory. Use a part of it, or fewer samples.")
        sys.exit(2)
