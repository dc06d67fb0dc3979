"""Progress bars, tables and messages. Users' text is never read as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer


@contextmanager
def progress_bars() -> Iterator[Callable[[str, float], None]]:
    """One bar a stage, on a terminal. In a log, one line for each quarter of a long stage."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (*progress.Progress.get_default_columns(), progress.TimeElapsedColumn())
    with progress.Progress(
        *columns, console=console, refresh_per_second=2, disable=not console.is_terminal
    ) as bars:
        tasks: dict[str, progress.Task] = {}

        def report(stage: str, done: float) -> None:
            if stage not in tasks:
                bars.add_task(stage, total=1)
                tasks[stage] = bars.tasks[-1]
            task = tasks[stage]
            new_quarter = int(4 * done) > int(4 * task.completed)
            if bars.disable and new_quarter and (task.elapsed or 0) > 2:
                note(f"{stage}: {done:.0%}")
            bars.update(task.id, completed=done)

        yield report


def note(message: str) -> None:
    typer.echo(message, err=True)


def show_table(rows: Iterable[Sequence[Any]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())
