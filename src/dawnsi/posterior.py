"""The result of a solve."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dawnsi.boundary import checked, public, standard_torch
from dawnsi.calibration import Verdict, check_level
from dawnsi.errors import InputError
from dawnsi.layout import Layout, as_array, like

_VALUES_AT_ONCE = 2**24
_MAX_SAMPLED_VALUES = 2**33


class Solution(Protocol):
    """A batch's posterior as (N, C, *spatial) arrays in the user's units."""

    mean: np.ndarray
    std: np.ndarray | None
    noise: np.ndarray
    details: dict[str, np.ndarray]
    verdicts: list[Verdict]
    has_samples: bool

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]: ...

    def samples(self, items: range, draws: range, seed: int, first: int = 0) -> np.ndarray:
        """(items, draws, C, *spatial). Each sample depends on only the seed and its two indices.

        Items are counted from `first`.
        """


@dataclass(frozen=True)
class Estimate:
    """The posterior of a quantity derived from the signal, known by its value in each sample."""

    values: np.ndarray
    axis: int
    """The axis of `values` that counts samples."""

    @property
    def mean(self) -> Any:
        """The mean over the samples."""
        return self.values.mean(self.axis)

    @property
    def std(self) -> Any:
        """The standard deviation over the samples."""
        return self.values.std(self.axis, ddof=1)

    @checked
    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """The central interval that holds the quantity with probability `level`.

        Its bounds are order statistics: a new value is below the k-th of n with probability
        k / (n + 1).

        Returns:
            The lower and the upper bound, each with the shape of `mean`.
        """
        tail = (1 - check_level(level)) / 2
        if tail * (self.values.shape[self.axis] + 1) < 1 - 1e-9:
            raise InputError(f"An interval at {level:g} takes {round(1 / tail)} samples or more.")
        lower, upper = np.quantile(self.values, [tail, 1 - tail], self.axis, method="weibull")
        return lower, upper

    @checked
    def probability_above(self, threshold: float) -> Any:
        """The share of the samples in which the quantity exceeds `threshold`."""
        return np.heaviside(self.values - threshold, 0).mean(self.axis)


class Posterior:
    """What is known of the signal, given the measurement.

    Arrays have the signal's units, and the layout and kind (NumPy or tensor) of the measurement.

    Attributes:
        mean: The reconstruction.
        std: The RMS error to expect at each pixel, or None from a method with no uncertainty.
        noise: The noise's standard deviation, as stated or estimated; for many, one each.
        details: What else was found, by name: the photon noise's "gain" and "read", a method's
            "steps", and an operator's unknown "parameters". Where channels are solved one by one,
            each has a value for every channel, and "channel_noise" gives their noise.
        operator: The operator, with all that it left to the measurement resolved.
        verdicts: Whether the model applies, for each measurement. The results of one that was
            refused are NaN, unless the solve was forced.
        has_samples: Whether the method draws samples, which `sample` and `statistic` need.
    """

    def __init__(
        self, solution: Solution, layout: Layout, template: Any, operator: Any, first: int = 0
    ) -> None:
        self._solution = solution
        self.layout = layout
        self.operator = operator
        self._first = first
        self._template = template.new_empty(0) if hasattr(template, "new_empty") else None
        self._solved = np.isfinite([item.flat[0] for item in solution.mean])
        self.details = {name: x if layout.many else x[0] for name, x in solution.details.items()}
        self.mean = self._present(solution.mean)
        self.std: Any = None if solution.std is None else self._present(solution.std)
        self.noise = solution.noise if layout.many else float(solution.noise[0])
        self.verdicts = solution.verdicts
        self.has_samples = solution.has_samples

    @property
    def verdict(self) -> Verdict:
        """The worst of `verdicts`."""
        return max(self.verdicts, key=lambda verdict: verdict.severity)

    @public
    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """Bounds that hold the true value at a fraction `level` of the pixels.

        Args:
            level: A probability above 0 and at most 0.999.

        Returns:
            The lower and the upper bound, each with the shape of `mean`.
        """
        lower, upper = self._with_std.interval(check_level(level))
        return self._present(lower), self._present(upper)

    @public
    def sample(self, number: int = 32, seed: int | None = None) -> Any:
        """Draw plausible signals from the posterior.

        Args:
            number: How many to draw for each measurement.
            seed: Each sample depends on only the seed and its index. The default is random.

        Returns:
            The samples, as (number, ...), or (measurements, number, ...) for many measurements.
        """
        mean = self._solution.mean
        limit = _MAX_SAMPLED_VALUES // mean.size
        if not 1 <= number <= limit:
            raise InputError(f"Ask for 1 to {limit:,} samples of this input, not {number:,}.")
        samples = self._with_std.samples(
            range(len(mean)), range(number), _seed_or_random(seed), self._first
        )
        return like(self.layout.from_samples(samples), self._template)

    @checked
    def statistic(
        self, function: Callable[[Any], Any], samples: int = 200, seed: int | None = None
    ) -> Estimate:
        """The posterior of a quantity that is derived from the signal.

        Args:
            function: From one sample of one signal to a number or an array.
            samples: How many to draw. They are not kept.
            seed: As for `sample`.

        Returns:
            The quantity's value in each sample, with their mean, std and intervals.

        Examples:
            >>> import dawnsi, skimage.data
            >>> noisy = dawnsi.simulate(skimage.data.coins()[:64, :96], "identity", "5%")
            >>> area = dawnsi.solve(noisy, "identity").statistic(lambda x: (x > 150).sum(), 20)
            >>> lower, upper = area.interval(0.9)
            >>> bool(lower < area.mean < upper)
            True
        """
        if samples < 2:
            raise InputError("A statistic takes at least 2 samples.")
        mean = self._solution.mean
        seed = _seed_or_random(seed)
        single = self.layout.single
        step = max(1, _VALUES_AT_ONCE // mean[0].size)

        def evaluate(item: int) -> np.ndarray:
            values: list[Any] = []
            for start in range(0, samples, step):
                draws = range(start, min(start + step, samples))
                with standard_torch():
                    drawn = self._with_std.samples(range(item, item + 1), draws, seed, self._first)
                values += map(function, like(single.from_samples(drawn), self._template))
            return np.array([as_array(value, "The function's value") for value in values], float)

        solved = np.flatnonzero(self._solved).tolist()
        if not solved:
            return Estimate(np.full((len(mean), samples), np.nan), 1)
        found = np.stack([evaluate(item) for item in solved])
        values = np.full((len(mean), *found.shape[1:]), np.nan)
        values[solved] = found
        return Estimate(values, 1) if self.layout.many else Estimate(values[0], 0)

    @property
    def _with_std(self) -> Solution:
        if self.std is None:
            raise InputError("This method gives only a mean. For error bars, use the method dawn.")
        return self._solution

    def _present(self, batch: np.ndarray) -> Any:
        return like(self.layout.from_batch(batch), self._template)

    def __repr__(self) -> str:
        return f"Posterior(shape={tuple(self.mean.shape)}, verdict={self.verdict.status!r})"


def _seed_or_random(seed: int | None) -> int:
    return secrets.randbits(32) if seed is None else int(seed)
