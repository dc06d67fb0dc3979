"""Checks of error bars against the truth. Samples are (N, R, C, *spatial)."""

from typing import Any

import numpy as np

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
BLOCKS = {"pixel": 1, "4x4": 4, "16x16": 16}
_TARP_TILE = 8
_TARP_CREDIBILITY = np.linspace(0, 1, 21)


def tiles(x: np.ndarray, side: int, ndim: int) -> np.ndarray:
    """Cut the last `ndim` axes into whole tiles: (..., *spatial) → (..., tiles, pixels)."""
    batch_shape = x.shape[:-ndim]
    counts = [n // side for n in x.shape[-ndim:]]
    whole = x[(slice(None),) * len(batch_shape) + tuple(slice(n * side) for n in counts)]
    cells = whole.reshape(*batch_shape, *(n for count in counts for n in (count, side)))
    pixel_axes = range(len(batch_shape) + 1, cells.ndim, 2)
    return np.moveaxis(cells, pixel_axes, range(-ndim, 0)).reshape(*batch_shape, -1, side**ndim)


def crps(truth: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """E|X − truth| − E|X − X′| / 2 at each pixel, unbiased for any number of samples."""
    number = samples.shape[1]
    weights = (2 * np.arange(number) - number + 1) / (number * (number - 1))
    spread = np.tensordot(weights, np.sort(samples, axis=1), (0, 1))
    return np.abs(samples - truth[:, None]).mean(1) - spread


def tarp_credibility(
    truth: np.ndarray, samples: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """TARP (Lemos et al., 2023) on tiles: the share of samples nearer a point than the truth is.

    That is uniform on [0, 1] if the samples are right jointly over a tile. The point is drawn at
    random around the first sample, which takes no further part.
    """
    ndim = truth.ndim - 2
    side = min(_TARP_TILE, *truth.shape[2:])
    truth = tiles(truth, side, ndim)
    samples = tiles(samples, side, ndim)
    centre = samples[:, 0]
    samples = samples[:, 1:]
    point = centre + rng.standard_normal(centre.shape) * centre.std(-1, keepdims=True)
    distances = np.square(samples - point[:, None]).sum((2, 4))
    true_distances = np.square(truth - point).sum((1, 3))
    nearer = (distances < true_distances[:, None]).sum(1).ravel()
    return (nearer + rng.random(len(nearer))) / (samples.shape[1] + 1)


class Diagnostics:
    """Running totals, so that batches of any size and shape add up."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        self._totals: dict[Any, Any] = {}

    def add_std(self, truth: np.ndarray, mean: np.ndarray, std: np.ndarray) -> None:
        error = np.subtract(mean, truth, dtype=float)
        self._add("std", np.square(std, dtype=float).sum(), np.square(error).sum())

    def add_interval(
        self, level: float, truth: np.ndarray, lower: np.ndarray, upper: np.ndarray
    ) -> None:
        self._add(level, np.count_nonzero((lower <= truth) & (truth <= upper)), truth.size)

    def add_samples(self, truth: np.ndarray, samples: np.ndarray) -> None:
        truth = truth.astype(float)
        samples = samples.astype(float)
        number = samples.shape[1]
        errors = samples - truth[:, None]
        for name, side in BLOCKS.items():
            if side <= min(truth.shape[2:]):
                blocks = tiles(errors, side, truth.ndim - 2).mean(-1)
                # The mean of R samples misses the truth by √(1 + 1/R) of their spread.
                spread = blocks.var(1, ddof=1).sum() * (1 + 1 / number)
                self._add(name, spread, np.square(blocks.mean(1)).sum())
        self._add("crps", crps(truth, samples).sum(), truth.size)
        ranks = (errors < 0).sum(1)
        self._add("ranks", np.bincount(ranks.ravel(), minlength=number + 1), truth.size)
        credibility = tarp_credibility(truth, samples, self._rng)
        self._add("tarp", (credibility[:, None] <= _TARP_CREDIBILITY).sum(0), len(credibility))

    def merge(self, other: "Diagnostics") -> None:
        for key, totals in other._totals.items():
            self._add(key, *totals)

    def summary(self) -> dict[str, Any]:
        """The diagnostics of whatever was added, as JSON values."""
        ratios = {key: np.divide(a, b or np.nan) for key, (a, b) in self._totals.items()}
        summary: dict[str, Any] = {
            "coverage": {f"{level:g}": float(ratios[level]) for level in LEVELS if level in ratios}
        }
        if "std" in ratios:
            summary["std_over_error"] = float(np.sqrt(ratios["std"]))
        if "crps" in ratios:
            summary |= {
                "spread_over_error": {n: float(np.sqrt(ratios[n])) for n in BLOCKS if n in ratios},
                "crps": float(ratios["crps"]),
                "rank_histogram": ratios["ranks"].tolist(),
                "tarp": {
                    "credibility": _TARP_CREDIBILITY.round(2).tolist(),
                    "coverage": ratios["tarp"].tolist(),
                    "largest_gap": float(np.abs(ratios["tarp"] - _TARP_CREDIBILITY).max()),
                },
            }
        return summary

    def _add(self, key: Any, numerator: Any, denominator: float) -> None:
        numerator_sum, denominator_sum = self._totals.get(key, (0, 0))
        self._totals[key] = (numerator_sum + numerator, denominator_sum + denominator)
