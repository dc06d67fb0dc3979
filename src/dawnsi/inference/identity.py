"""What decides a stream's results, as a digest. A stored chunk is reused only under the same."""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

import dawnsi
from dawnsi import memory
from dawnsi.inference.chunk_store import Chunk
from dawnsi.inference.plan import Plan
from dawnsi.inference.solver import Solver
from dawnsi.inference.stack import Stack
from dawnsi.registry import NETWORKS, PRIORS

_CANDIDATES = 9  # items from all through the stack, of which the most varied are solved


def declared_identity(plan: Plan) -> str:
    """A digest of the method's settings and weights, the operator, and the options but `force`."""
    solver = plan.solver
    operator = solver.operator
    behaviour: Any = operator.settings()
    if operator.external:
        behaviour = operator.fingerprint(operator.domain or plan.signal)
    settings = {name: x for name, x in solver.settings.items() if _is_plain(x)}
    tensors = [*solver.method.state_dict().values(), *solver.calibration.state_dict().values()]
    return digest(
        dawnsi.__version__,
        (solver.method.name, settings, solver.training, plan.by_channel),
        (operator.spec(), behaviour),
        replace(plan.options, force=False),
        *(tensor.cpu().float().numpy() for tensor in tensors),
    )


def runs_outside_code(solver: Solver) -> bool:
    """Whether the operator, the method, its prior or its network comes from outside dawnsi."""
    if solver.operator.external or solver.method.external:
        return True
    plugins = [name for x in (PRIORS, NETWORKS) for name in x.names() if name not in x.built_in]
    return any(not _is_plain(value) or value in plugins for value in solver.settings.values())


def observed_identity(stack: Stack, solve: Callable[[slice], Chunk], number: int) -> str:
    """A digest of what `solve` gives for `number` of the items.

    Outside code may depend on anything, so only its results identify it. Results that are random
    match no earlier ones. Nor do those of items that are blank, as they would show nothing.
    """
    places = np.unique(np.linspace(0, len(stack) - 1, _CANDIDATES).round().astype(int)).tolist()
    spreads = {item: _spread(stack[item : item + 1]) for item in places}
    chosen = sorted(places, key=spreads.__getitem__, reverse=True)[:number]
    chunks = [solve(slice(item, item + 1)) for item in chosen]
    arrays = [array for chunk in chunks for array in chunk.arrays.values()]
    if not spreads[chosen[0]] or not _spread(arrays[0]):
        return secrets.token_hex()
    return digest(*arrays, [chunk.facts for chunk in chunks])


def digest(*parts: Any) -> str:
    """Of arrays by their values, and of all else by its `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(repr((part.shape, part.dtype)).encode())
            for slab in memory.slabs(part):
                state.update(slab.tobytes())
        else:
            state.update(repr(part).encode())
    return state.hexdigest()[:32]


def _is_plain(value: Any) -> bool:
    """Whether its `repr` says all about it."""
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def _spread(values: np.ndarray) -> float:
    """max − min of those that are not NaN, and 0 if all are."""
    spread = float(np.fmax.reduce(values, None)) - float(np.fmin.reduce(values, None))
    return float(np.nan_to_num(spread))
