"""Step 3: run the method, on a whole problem or tile by tile."""

from collections.abc import Iterator

import numpy as np

from dawnsi.inference.contract import checked_result
from dawnsi.inference.gaussianise import infer_gaussianised
from dawnsi.inference.non_negative import non_negative
from dawnsi.inference.plan import Plan
from dawnsi.inference.prepare import Fitted, prepare_tile
from dawnsi.inference.repair import accounted
from dawnsi.inference.tiling import Tile
from dawnsi.methods import Result
from dawnsi.problem import Problem


def infer(plan: Plan, problem: Problem) -> Result:
    """The method's result. It may be a plug-in's, so its form is checked."""
    method = plan.solver.method
    if plan.solver.scale_invariant:
        return infer_gaussianised(method, problem)
    shape = (len(problem), 1 if plan.by_channel else plan.signal.channels, *plan.signal.shape)
    return checked_result(method, method.infer(problem), shape if plan.tiling.is_whole else None)


def infer_tiles(plan: Plan, raw: np.ndarray, fitted: Fitted) -> Iterator[tuple[Tile, Result]]:
    for tile in plan.tiling.tiles:
        yield tile, infer_tile(plan, raw, fitted, tile)


def infer_tile(plan: Plan, raw: np.ndarray, fitted: Fitted, tile: Tile) -> Result:
    problem = prepare_tile(plan, raw, fitted, tile)
    return finished(problem, infer(plan, problem), tile)


def finished(problem: Problem, result: Result, tile: Tile) -> Result:
    """A result that has been checked, with what is known of the signal besides its data."""
    return accounted(problem, non_negative(problem, result), tile.keep)
