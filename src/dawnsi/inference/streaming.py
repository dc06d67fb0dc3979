"""Solve a stack a chunk at a time, so that it need not fit in memory and can be resumed."""

import hashlib
import marshal
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import dawnsi
from dawnsi import distributed, memory
from dawnsi.hardware import runs
from dawnsi.inference.chunk_store import Chunk, ChunkStore
from dawnsi.inference.in_memory import check_refusals, solve_chunk
from dawnsi.inference.pipeline import Run
from dawnsi.inference.plan import Plan
from dawnsi.inference.stack import Stack
from dawnsi.posterior import Posterior
from dawnsi.progress import Progress, part_of

CHUNK_VALUES = 2**23
_SLOW_METHOD = 16  # a method that is not quick gets chunks that are this much smaller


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

    def solve(items: slice, progress: Progress) -> Chunk:
        measurements = stack[items]
        posterior = solve_chunk(run, measurements, stack.layout, progress, first=items.start)
        if len(measurements) == len(stack) and not plan.options.force:
            check_refusals(posterior.verdicts)  # before the work of sampling
        return outputs.extract(posterior, measurements, stack.names[items])

    chunks = runs(len(stack), _chunk_size(plan, outputs.weight))
    if len(chunks) == 1:
        if distributed.rank():
            return None
        arrays, facts = solve(chunks[0], progress)
        return Streamed([facts], lambda name, axis: arrays[name])

    shared = _digest(_solver_identity(plan), plan.options, *outputs.identity, stack.layout)
    own = {
        _digest(shared, items, stack.names[items], stack[items]): items
        for items in chunks[distributed.rank() :: distributed.size()]
    }
    if done := sum(map(store.has, own)):
        notify(f"Going on: {done} of {len(own)} parts were done by an earlier run.")
    for number, (key, items) in enumerate(own.items()):
        if not store.has(key):
            store.put(key, solve(items, part_of(progress, number, len(own))))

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


def _solver_identity(plan: Plan) -> str:
    """A digest of the method's code, settings and weights, and of what the operator does."""
    solver = plan.solver
    operator = solver.operator
    behaviour: Any = operator.settings()
    if operator.external:
        behaviour = operator.fingerprint(operator.domain or plan.signal)
    tensors = [*solver.method.state_dict().values(), *solver.calibration.state_dict().values()]
    return _digest(
        dawnsi.__version__,
        marshal.dumps(type(solver.method).infer.__code__, 2),
        (solver.method.name, solver.settings, solver.training, plan.by_channel),
        (operator.spec(), behaviour),
        *(tensor.cpu().float().numpy() for tensor in tensors),
    )


def _digest(*parts: Any) -> str:
    """Of arrays by their values, and of all else by its `repr`."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(repr((part.shape, part.dtype)).encode())
            for slab in memory.slabs(part):
                digest.update(slab.tobytes())
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()[:32]
