"""Step 3: run the method, on a whole problem or tile by tile."""

from collections.abc import Iterator

import numpy as np

from dawnsi.errors import InputError, format_shape
from dawnsi.inference.plan import Plan
from dawnsi.inference.prepare import Fitted, prepare_tile
from dawnsi.inference.tiling import Tile
from dawnsi.methods import Result
from dawnsi.problem import Problem


def infer(plan: Plan, problem: Problem) -> Result:
    """The method's result. It may be a plug-in's, so its form is checked."""
    method = plan.solver.method
    result = method.infer(problem)
    if not isinstance(result, Result):
        raise InputError(f"The method {method.name} must return a dawnsi.methods.Result.")
    if (result.std is not None) != method.has_std:
        raise InputError(f"The method {method.name} must give a std if, and only if, it has_std.")
    if plan.tiling.is_whole:
        expected = (
            len(problem),
            1 if plan.by_channel else plan.signal.channels,
            *plan.signal.shape,
        )
        for tensor in (result.mean, result.std):
            if tensor is not None and getattr(tensor, "shape", None) != expected:
                raise InputError(
                    f"The method {method.name} must give tensors of {format_shape(expected)}, "
                    "(N, C, *spatial)."
                )
    return result


def infer_tiles(plan: Plan, raw: np.ndarray, fitted: Fitted) -> Iterator[tuple[Tile, Result]]:
    for tile in plan.tiling.tiles:
        yield tile, infer(plan, prepare_tile(plan, raw, fitted, tile))
