"""Between the files that a command names and the arrays that the library takes."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dawnsi.api.inputs import layout_of
from dawnsi.cli.console import note
from dawnsi.errors import InputError, format_shape
from dawnsi.evaluation.figures import Panel, gallery, span_of
from dawnsi.io import FORMATS, Signal, read_one
from dawnsi.layout import Layout
from dawnsi.posterior import Estimate, Posterior

ARRAYS = ("mean", "std", "lower", "upper", "samples")
RESULTS = (
    *(name + suffix for name in ARRAYS for suffix in dict.fromkeys(FORMATS.values())),
    "summary.json",
    "overview.png",
)
_OVERVIEW_ROWS = 4
_REGION_SAMPLES = 100


def stacked(
    signals: list[Signal], axes: str | None, ndim: int | None
) -> tuple[np.ndarray, Layout, list[str]]:
    """One array for all the files, its layout, and the file that each item came from."""
    layouts = [layout_of(signal, signal.array.shape, axes, ndim) for signal in signals]
    batches = [layout.to_batch(s.array) for layout, s in zip(layouts, signals, strict=True)]
    names = [signal.name for signal, batch in zip(signals, batches, strict=True) for _ in batch]
    if len(signals) == 1:
        return signals[0].array, layouts[0], names
    for signal, batch in zip(signals, batches, strict=True):
        if batch.shape[1:] != batches[0].shape[1:]:
            raise InputError(
                f"{signals[0].name} is {format_shape(signals[0].array.shape)} and {signal.name} is "
                f"{format_shape(signal.array.shape)}, so their results cannot be stacked. "
                "Run the command once for each size."
            )
    layout = Layout("S" + layouts[0].axes.replace("S", ""))
    return layout.from_batch(np.concatenate(batches)), layout, names


def protect(signals: list[Signal], outputs: list[Path]) -> None:
    """Not even --overwrite replaces an input."""
    existing = [path for path in outputs if path.exists()]
    for signal in signals:
        if signal.path and any(signal.path.samefile(path) for path in existing):
            raise InputError(f"The output would replace the input {signal.name}. Choose another.")


def read_region(path: str, shape: tuple[int, ...]) -> np.ndarray:
    """A mask of two values, of which the larger marks the region."""
    mask = read_one(path).array
    if mask.shape != shape:
        raise InputError(
            f"The region {path} is {format_shape(mask.shape)}, but it must be one grey mask of "
            f"the signal's size, {format_shape(shape)}."
        )
    if len(values := np.unique(mask)) > 2:
        raise InputError(
            f"The region {path} has {len(values)} different values. Save it with two: 0 outside "
            "the region, and another inside."
        )
    if not mask.any():
        raise InputError(f"The region {path} is empty. Mark it with values above 0.")
    return mask == values[-1]


def region_summary(
    posterior: Posterior, region: str | None, threshold: float | None, level: float, seed: int
) -> dict[str, Any]:
    """The region's mean in each channel and, with a threshold, how many of its pixels pass it."""
    single = Layout(posterior.layout.axes.replace("S", ""))
    shape = posterior.layout.to_batch(posterior.mean).shape[2:]
    mask = read_region(region, shape) if region else np.ones(shape, bool)
    samples = max(_REGION_SAMPLES, math.ceil(2 / (1 - level)))

    def quantities(signal: np.ndarray) -> np.ndarray:
        inside = single.to_batch(signal)[0][:, mask]
        return np.squeeze([inside.mean(1), (inside > (threshold or 0)).sum(1)])

    both = posterior.statistic(quantities, samples, seed)
    mean, area = (Estimate(both.values.take(i, both.axis + 1), both.axis) for i in range(2))

    def describe(estimate: Estimate) -> dict[str, Any]:
        values = (estimate.mean, estimate.std, *estimate.interval(level))
        return {k: v.tolist() for k, v in zip(ARRAYS, values, strict=False)}

    summary: dict[str, Any] = {
        "pixels": int(mask.sum()),
        "samples": samples,
        "mean": describe(mean),
    }
    if threshold is not None:
        summary["threshold"] = threshold
        summary["mean"]["probability_above_threshold"] = mean.probability_above(threshold).tolist()
        summary["area_above_threshold"] = describe(area)
    return summary


def draw_overview(
    path: Path,
    measurement: np.ndarray,
    arrays: dict[str, np.ndarray],
    posterior: Posterior,
    level: float,
) -> None:
    """The first few results. One that was refused and forced says so."""
    layout, rows = posterior.layout, []
    measured = layout.to_batch(measurement)
    mean, std, lower, upper = (layout.to_batch(arrays[name]) for name in ARRAYS[:4])
    solved = (item for item in range(len(mean)) if np.isfinite(mean[item].flat[0]))
    for _, item in zip(range(_OVERVIEW_ROWS), solved, strict=False):
        span, refused = span_of(mean[item]), posterior.verdicts[item].status == "refused"
        rows.append(
            [
                Panel(f"Measurement {item}" if layout.many else "Measurement", measured[item]),
                Panel("Mean: NOT TO BE TRUSTED" if refused else "Mean", mean[item], span),
                Panel("Std", std[item], heat=True),
                Panel(f"Lower ({100 * level:g}% interval)", lower[item], span),
                Panel("Upper", upper[item], span),
            ]
        )
    gallery(rows).savefig(path, dpi=100)


def item_summaries(names: list[str], posterior: Posterior) -> list[dict[str, Any]]:
    items = zip(names, np.atleast_1d(posterior.noise).tolist(), posterior.verdicts, strict=True)
    return [{"file": Path(name).name, "noise": noise, **asdict(v)} for name, noise, v in items]


def tell(summary: dict[str, Any], forced: bool) -> None:
    """Say what a user would otherwise have to find in the summary."""
    items = summary["measurements"]
    note(f"Noise std: {np.median([item['noise'] for item in items]):.3g} ({summary['noise_from']})")
    refusal = "forced, and cannot be trusted" if forced else "refused, and left as NaN"
    for status, outcome in {"widened": "given wider error bars", "refused": refusal}.items():
        if found := [index for index, item in enumerate(items) if item["status"] == status]:
            first = items[found[0]]
            note(
                f"Warning: {len(found)} of {len(items)} {outcome}. "
                f"No. {found[0]} ({first['file']}): {first['reason']}"
            )
    if (region := summary.get("region")) and len(items) == 1:
        for name in ("mean", "area_above_threshold"):
            if name in region:
                facts = (
                    f"{k} {np.array2string(np.array(v), precision=4)}"
                    for k, v in region[name].items()
                )
                note(f"Region {name}: {', '.join(facts)}".replace("_", " "))
