"""Solve a stack a chunk at a time, so that it need not fit in memory and can be resumed."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dawnsi import distributed
from dawnsi.hardware import runs
from dawnsi.inference.chunk_store import Chunk, ChunkStore
from dawnsi.inference.identity import (
    declared_identity,
    digest,
    observed_identity,
    runs_outside_code,
)
from dawnsi.inference.in_memory import check_refusals, solve_chunk
from dawnsi.inference.pipeline import Run
from dawnsi.inference.plan import Plan
from dawnsi.inference.stack import Stack
from dawnsi.posterior import Posterior
from dawnsi.progress import Progress, no_progress, part_of

CHUNK_VALUES = 2**23
_SLOW_METHOD = 16  # a method that is not quick gets chunks that are this much smaller
_MOST_PROBES = 3  # items that are solved to identify code from outside dawnsi


class Outputs(NamedTuple):
    """What to keep of each chunk's posterior."""

    extract: Callable[[Posterior, np.ndarray, list[str]], Chunk]
    """From the posterior, its measurements and their names."""
    weight: int
    """About how many times as large as the measurements the results are."""
    identity: tuple[Any, ...]
    """All else that decides what `extract` gives."""


class Streamed(NamedTuple):
    facts: list[dict[str, Any]]
    """Those of each chunk, in order."""
    array: Callable[[str, int], np.ndarray]
    """From an array's name and the axis of its items, to that array for the whole stack."""


def stream(
    run: Run,
    stack: Stack,
    outputs: Outputs,
    store: ChunkStore,
    progress: Progress,
    notify: Callable[[str], None],
) -> Streamed | None:
    """Solve every chunk that the store lacks. Of several processes, only the first gets results."""
    plan = run.plan

    def solve(items: slice, progress: Progress) -> tuple[Chunk, bool]:
        """Also says whether any item was refused."""
        measurements = stack[items]
        posterior = solve_chunk(run, measurements, stack.layout, progress, first=items.start)
        if len(measurements) == len(stack) and not plan.options.force:
            check_refusals(posterior.verdicts)  # before the work of sampling
        chunk = outputs.extract(posterior, measurements, stack.names[items])
        return chunk, posterior.verdict.status == "refused"

    def with_refusals(key: str) -> str:
        """The key of a chunk that has refused items. Only there does `force` change the results."""
        return digest(key, plan.options.force)

    size = _chunk_size(plan, outputs.weight)
    chunks = runs(len(stack), size)
    if len(chunks) == 1:
        if distributed.rank():
            return None
        (arrays, facts), _ = solve(chunks[0], progress)
        return Streamed([facts], lambda name, axis: arrays[name])

    shared = _identity(run, stack, outputs, size)
    wanted = {
        digest(shared, items, stack.names[items], stack[items]): items
        for items in chunks[distributed.rank() :: distributed.size()]
    }
    done = {key for key in wanted if store.has(key) or store.has(with_refusals(key))}
    if done:
        notify(f"Going on: {len(done)} of {len(wanted)} parts were done by an earlier run.")
    for number, (key, items) in enumerate(wanted.items()):
        if key not in done:
            chunk, refused = solve(items, part_of(progress, number, len(wanted)))
            store.put(with_refusals(key) if refused else key, chunk)

    own = {key if store.has(key) else with_refusals(key): items for key, items in wanted.items()}
    keyed = [pair for share in distributed.gather(own) for pair in share.items()]
    if distributed.rank():
        return None
    ordered = dict(sorted(keyed, key=lambda pair: pair[1].start))
    return Streamed(
        [store.facts(key) for key in ordered], lambda name, axis: store.joined(name, ordered, axis)
    )


def _chunk_size(plan: Plan, weight: int) -> int:
    """Whole batches where they fit, so that a stream solves just as an array in memory does."""
    values = weight * plan.measured.channels * math.prod(plan.measured.shape)
    if not plan.solver.method.quick:
        values *= _SLOW_METHOD
    size = max(1, CHUNK_VALUES // values)
    return size // plan.batch_size * plan.batch_size or size


def _identity(run: Run, stack: Stack, outputs: Outputs, chunk_size: int) -> str:
    """A digest of all that decides a chunk's results, but its measurements and `force`."""
    parts = [declared_identity(run.plan), *outputs.identity, stack.layout]
    if runs_outside_code(run.plan.solver):
        forced = run.with_options(replace(run.plan.options, force=True))

        def solve(items: slice) -> Chunk:
            measurements = stack[items]
            posterior = solve_chunk(forced, measurements, stack.layout, no_progress)
            return outputs.extract(posterior, measurements, stack.names[items])

        parts.append(observed_identity(stack, solve, min(1 + chunk_size // 8, _MOST_PROBES)))
    return digest(*parts)
