"""The whole solve. The command line, Python, `evaluate` and calibration all go through it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dawnsi.hardware import runs
from dawnsi.inference.calibrate import Calibrated, calibrate
from dawnsi.inference.check import Report, check
from dawnsi.inference.infer import finished, infer, infer_tiles
from dawnsi.inference.plan import Options, Plan
from dawnsi.inference.prepare import Prepared, prepare
from dawnsi.inference.resolve import resolve
from dawnsi.inference.solver import Solver
from dawnsi.inference.tiling import Tile
from dawnsi.methods import Result
from dawnsi.operators import Space


class Solved(NamedTuple):
    """One batch of a solve, with what each step gave."""

    plan: Plan
    items: slice
    prepared: Prepared
    first: Result
    """The method's own result, which the checks examined."""
    report: Report
    calibrated: Calibrated
    tiles: Iterable[tuple[Tile, Result]]
    """The results that cover the signals. A large picture's are inferred on demand."""


class Run(NamedTuple):
    """A solve that is resolved for a whole stack, and takes the other steps on demand."""

    plan: Plan
    batches: Callable[[np.ndarray], Iterator[Solved]]
    """Solves some or all of the stack's items."""
    with_options: Callable[[Options], "Run"]
    """The same solve from the start, with other options."""


def solve(solver: Solver, stack: Any, options: Options, signal: Space | None = None) -> Run:
    """The solve of `stack`, an array or a `Stack` of shape (N, C, *spatial) in the user's units.

    It is resolved once, and the other steps take a batch at a time. A large picture is prepared,
    inferred and checked on a few windows. Its tiles are then inferred with what those found.
    `signal` is as for `resolve`.
    """
    plan = resolve(solver, stack, options, signal)

    def batches(measurements: np.ndarray) -> Iterator[Solved]:
        measurements = plan.items_of(measurements)
        for items in runs(len(measurements), plan.batch_size):
            prepared = prepare(plan, measurements, items)
            result = infer(plan, prepared.problem)
            report = check(plan, prepared, result)
            calibrated = calibrate(plan, prepared, result, report)

            tiles: Iterable[tuple[Tile, Result]]
            if plan.tiling.is_whole:
                whole = plan.tiling.tiles[0]
                tiles = [(whole, finished(prepared.problem, calibrated.result, whole))]
            else:
                tiles = infer_tiles(plan, measurements[items], calibrated.fitted)
            yield Solved(plan, items, prepared, result, report, calibrated, tiles)

    return Run(plan, batches, functools.partial(solve, solver, stack, signal=signal))
