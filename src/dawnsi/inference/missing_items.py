"""Items that are missing altogether, such as a dropped frame. Each is refused on its own."""

from typing import Any

import numpy as np

from dawnsi import memory
from dawnsi.calibration import Verdict
from dawnsi.inference.plan import Plan
from dawnsi.posterior import Solution

MISSING = Verdict("refused", "It is missing altogether: all its values are NaN.")


def has_values(item: np.ndarray) -> bool:
    return not (np.isnan(item.flat[0]) and np.isnan(item).all())


def with_values(items: np.ndarray) -> np.ndarray:
    """For each of `items`, (N, C, *spatial), whether any of its values is known."""
    first_value: Any = (slice(None), *[0] * (items.ndim - 1))
    present = ~np.isnan(items[first_value])
    for index in np.flatnonzero(~present):
        present[index] = has_values(items[index])
    return present


class WithMissingItems:
    """Implements `Solution`, with NaN for the items that are not `present`.

    `inner` solves the others, and is None if there are none.
    """

    def __init__(
        self, plan: Plan, inner: Solution | None, present: np.ndarray, dtype: np.dtype
    ) -> None:
        self._inner = inner
        self._present = present
        self._dtype = np.result_type(dtype, np.float32)
        self._shape = (1 if plan.by_channel else plan.signal.channels, *plan.signal.shape)
        self.mean = self._signals(inner.mean if inner else None)
        self.std: np.ndarray | None = None
        if plan.solver.method.has_std:
            self.std = self._signals(inner.std if inner else None)
        self.has_samples = inner.has_samples if inner else self.std is not None
        nothing = np.empty(0, self._dtype)
        details = inner.details if inner else {"gain": nothing, "read": nothing}
        self.details = {name: self._numbers(x) for name, x in details.items()}
        self.noise = self._numbers(inner.noise if inner else nothing)
        verdicts = iter(inner.verdicts if inner else ())
        self.verdicts = [next(verdicts) if known else MISSING for known in present]

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self._inner.interval(level) if self._inner else (None, None)
        return self._signals(lower), self._signals(upper)

    def samples(self, items: range, draws: range, seed: int, first: int = 0) -> np.ndarray:
        result = self._blank(len(items), len(draws))
        places = np.cumsum(self._present) - 1
        for row, item in zip(result, items, strict=True):
            if self._inner and self._present[item]:
                place = int(places[item])
                one = range(place, place + 1)
                row[:] = self._inner.samples(one, draws, seed, first + item - place)[0]
        return result

    def _blank(self, *leading: int) -> np.ndarray:
        blank = memory.allocate((*leading, *self._shape), self._dtype)
        blank[:] = np.nan
        return blank

    def _signals(self, solved: np.ndarray | None) -> np.ndarray:
        result = self._blank(len(self._present))
        if solved is not None:
            result[self._present] = solved
        return result

    def _numbers(self, solved: np.ndarray) -> np.ndarray:
        """Counts and flags, which cannot be NaN, are 0 for a missing item."""
        blank = np.nan if solved.dtype.kind == "f" else 0
        result = np.full((len(self._present), *solved.shape[1:]), blank, solved.dtype)
        result[self._present] = solved
        return result
