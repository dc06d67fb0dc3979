"""From an array of measurements to its `Posterior`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dawnsi.calibration import Verdict
from dawnsi.errors import NotApplicableError
from dawnsi.inference import pipeline
from dawnsi.inference.channels import ByChannel
from dawnsi.inference.missing_items import WithMissingItems, with_values
from dawnsi.inference.plan import Options, Plan
from dawnsi.inference.prepare import sigma_cap
from dawnsi.inference.solution import BatchSolution
from dawnsi.inference.solver import Solver
from dawnsi.inference.stack import Stack
from dawnsi.io import Signal
from dawnsi.layout import Layout, as_array
from dawnsi.posterior import Posterior, Solution
from dawnsi.progress import Progress, no_progress

_SMALLEST_TILE = 2**12  # pixels


def solve_array(
    solver: Solver,
    measurement: Any,
    options: Options,
    axes: str | None = None,
    progress: Progress = no_progress,
) -> Posterior:
    """For an array or a tensor as the user has it. Unless forced, too many refusals are raised."""
    array = as_array(measurement, "The measurement", allow_missing=True)
    stack = Stack.read_by(solver, [Signal("The measurement", array)], axes)
    run = pipeline.solve(solver, stack, options)
    posterior = solve_chunk(run, stack[:], stack.layout, progress, measurement)
    if not options.force:
        check_refusals(posterior.verdicts)
    return posterior


def solve_chunk(
    run: pipeline.Run,
    measurements: np.ndarray,
    layout: Layout,
    progress: Progress,
    template: Any = None,
    first: int = 0,
) -> Posterior:
    """For `measurements`, (N, C, *spatial), that are the items from `first` on of a stack.

    Results have the type of `template`, and a layout like the measurements' `layout`.
    """
    plan = run.plan
    signal = plan.signal
    layout = layout.for_size(len(signal.shape), signal.channels, plan.measured.channels)
    items = plan.items_of(measurements)
    present = with_values(items)
    solution: Solution
    if present.all():
        solution = _solution(run, items, layout, progress)
    else:
        inner = _solution(run, items[present], layout, progress) if present.any() else None
        solution = WithMissingItems(plan, inner, present, items.dtype)
    cap = sigma_cap(plan)
    if cap is not None and plan.solver.training:
        highest = float(cap) * plan.solver.training.normalisation.std
        solution.details["noise_capped"] = np.isclose(solution.noise, highest, rtol=1e-5, atol=0)
    joined = ByChannel(solution, signal.channels) if plan.by_channel else solution
    return Posterior(joined, layout, template, plan.solver.operator, first)


def check_refusals(verdicts: list[Verdict]) -> None:
    """Raise if over half of the measurements are refused."""
    refused = [verdict for verdict in verdicts if verdict.status == "refused"]
    if 2 * len(refused) <= len(verdicts):
        return
    which = "this measurement"
    if len(verdicts) > 1:
        which = f"{len(refused)} of the {len(verdicts)} measurements"
    raise NotApplicableError(
        f"The model does not apply to {which}. {refused[0].reason} To go on regardless, use "
        "--force (force=True)."
    )


def _solution(
    run: pipeline.Run, items: np.ndarray, layout: Layout, progress: Progress
) -> BatchSolution:
    """In smaller tiles, if the memory runs out."""
    while True:
        try:
            return BatchSolution(run.plan, items, layout, run.batches(items), progress)
        except torch.OutOfMemoryError:
            run = run.with_options(_smaller_tiles(run.plan))


def _smaller_tiles(plan: Plan) -> Options:
    pixels = min(plan.tile_pixels, math.prod(plan.signal.shape)) // 2
    if pixels < _SMALLEST_TILE or not plan.solver.operator.local:
        raise MemoryError from None
    side = int(pixels ** (1 / len(plan.signal.shape)))
    return replace(plan.options, tile=side)
