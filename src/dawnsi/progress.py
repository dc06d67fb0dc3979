"""How long calls report their progress."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Told the name of the current stage and how much of it is done, from 0 to 1."""


def no_progress(stage: str, done: float) -> None:
    pass


def part_of(progress: Progress, index: int, parts: int) -> Progress:
    """The progress of one of several equal parts, reported as that of the whole."""
    return lambda stage, done: progress(stage, (index + done) / parts)
