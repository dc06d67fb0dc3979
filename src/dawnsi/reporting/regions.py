"""Error bars on a region of the signal."""

import math
import os
from typing import Any

import numpy as np

from dawnsi.errors import InputError, format_shape
from dawnsi.io import in_usual_order, read_one
from dawnsi.posterior import Estimate, Posterior

_REGION_SAMPLES = 100


def read_region(path: str | os.PathLike[str], shape: tuple[int, ...]) -> np.ndarray:
    """A mask of two values, the larger marking the region, or paint on a transparent layer."""
    mask = in_usual_order(read_one(path, backdrop=1))
    over_black = in_usual_order(read_one(path, backdrop=0))
    if not np.array_equal(mask, over_black):
        transparency = np.atleast_3d(mask)[..., 0] - np.atleast_3d(over_black)[..., 0].astype(float)
        mask = transparency < transparency.max() / 2
    if mask.shape != shape:
        raise InputError(
            f"The region {path} is {format_shape(mask.shape)}, but it must be one grey mask of "
            f"the signal's size, {format_shape(shape)}."
        )
    values = np.unique(mask)
    if len(values) > 2:
        raise InputError(
            f"The region {path} has {len(values)} different values. Save it with two: 0 outside "
            "the region, and another inside."
        )
    if len(values) == 1:
        raise InputError(f"The region {path} has one value throughout, so it marks nothing.")
    return mask == values[-1]


def region_summary(
    posterior: Posterior, mask: np.ndarray | None, threshold: float | None, level: float, seed: int
) -> dict[str, Any]:
    """The region's mean in each channel and, with a threshold, how many of its pixels pass it."""
    single = posterior.layout.single
    shape = posterior.layout.to_batch(posterior.mean).shape[2:]
    if mask is None:
        mask = np.ones(shape, bool)
    samples = max(_REGION_SAMPLES, math.ceil(2 / (1 - level)))

    def quantities(signal: np.ndarray) -> np.ndarray:
        inside = single.to_batch(signal)[0][:, mask]
        return np.squeeze([inside.mean(1), (inside > (threshold or 0)).sum(1)])

    both = posterior.statistic(quantities, samples, seed)
    values = both.values
    if values.ndim == both.axis + 1:  # every item was refused, so none showed the quantities' shape
        refused = single.from_batch(posterior.layout.to_batch(posterior.mean)[:1])
        values = np.full((*values.shape, *quantities(refused).shape), np.nan)
    mean = Estimate(values.take(0, both.axis + 1), both.axis)
    area = Estimate(values.take(1, both.axis + 1), both.axis)
    summary: dict[str, Any] = {
        "pixels": int(mask.sum()),
        "samples": samples,
        "mean": _describe(mean, level),
    }
    if threshold is not None:
        summary["threshold"] = threshold
        summary["mean"]["probability_above_threshold"] = mean.probability_above(threshold).tolist()
        summary["area_above_threshold"] = _describe(area, level)
    return summary


def _describe(estimate: Estimate, level: float) -> dict[str, Any]:
    lower, upper = estimate.interval(level)
    values = {"mean": estimate.mean, "std": estimate.std, "lower": lower, "upper": upper}
    return {name: value.tolist() for name, value in values.items()}


def joined_regions(parts: list[Any]) -> Any:
    """The summary of a whole stack, from those of its parts: lists run over the items."""
    if isinstance(parts[0], dict):
        return {key: joined_regions([part[key] for part in parts]) for key in parts[0]}
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    return parts[0]
