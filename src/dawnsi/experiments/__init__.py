"""The paper's tables and figures, each from one call."""

from collections.abc import Callable

from dawnsi.errors import InputError
from dawnsi.experiments import duathlon, figures, tables
from dawnsi.experiments.study import Study

EXPERIMENTS: dict[str, Callable[[Study], str]] = {
    "table1": tables.deblurring,
    "table2": tables.tomography,
    "duathlon": duathlon.report,
    "noise-sweep": figures.noise_sweep,
    "uncertainty": figures.uncertainty,
    "gallery": figures.comparison,
    "misfit": tables.misfit,
}


def reproduce(name: str, study: Study) -> str:
    """Run what is not yet done, write `name`.md and any figures, and return that text."""
    if name not in EXPERIMENTS:
        raise InputError(f"There is no experiment '{name}'. Choose from: {', '.join(EXPERIMENTS)}.")
    text = EXPERIMENTS[name](study)
    study.write(f"{name}.md", lambda path: path.write_text(text + "\n", encoding="utf-8"))
    return text


__all__ = ["EXPERIMENTS", "Study", "reproduce"]
