"""Tables and figures as Markdown."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from dawnsi.evaluation.figures import save_png
from dawnsi.experiments.study import Study


def markdown(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A table whose columns also line up in a terminal."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def save(study: Study, name: str, figure: Any) -> str:
    """Write the figure, and return the line that shows it."""
    study.write(f"{name}.png", functools.partial(save_png, figure))
    return f"![{name}]({name}.png)"
