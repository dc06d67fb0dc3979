"""Between the files that a command names and the arrays that the library takes."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dawnsi.api.inputs import as_settings, layout_of
from dawnsi.api.solving import model_for
from dawnsi.cli.console import note
from dawnsi.errors import InputError, format_shape
from dawnsi.evaluation.figures import Panel, gallery, span_of
from dawnsi.io import FORMATS, Signal, check_file, format_of, read_one
from dawnsi.layout import Layout
from dawnsi.model import Model
from dawnsi.posterior import Estimate, Posterior

ARRAYS = ("mean", "std", "lower", "upper", "samples")
_RESULTS = (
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
    layout = Layout("S" + layouts[0].single.axes)
    return layout.from_batch(np.concatenate(batches)), layout, names


def load_model(
    path: Path | None,
    device: str,
    changes: list[str] | None,
    operator: str | None = None,
    method: str | None = None,
) -> Model:
    return model_for(path, operator, method, device).adjusted(**as_settings(changes or []))


def check_array_file(path: Path, overwrite: bool) -> None:
    if not format_of(path):
        raise InputError(f"The result is floats, which {path} cannot hold. Use .npy or .tif.")
    check_file(path, overwrite)


def earlier_results(folder: Path) -> list[str]:
    """The files that the last solve in `folder` says it wrote."""
    try:
        return [
            name
            for name in json.loads((folder / "summary.json").read_bytes())["files"]
            if name in _RESULTS
        ]
    except (OSError, KeyError, TypeError, ValueError):
        return []


def protect(inputs: Iterable[Signal | Path | str | None], outputs: list[Path]) -> None:
    """Not even --overwrite replaces an input."""
    existing = [path for path in outputs if path.exists()]
    for item in filter(None, (x.path if isinstance(x, Signal) else x for x in inputs)):
        file = Path(re.sub(r"(?i)(?<=\.npz):.*", "", str(item))).expanduser()
        if file.exists() and any(map(file.samefile, existing)):
            raise InputError(f"The output would replace the input {file}. Choose another.")


def read_region(path: str, shape: tuple[int, ...]) -> np.ndarray:
    """A mask of two values, of which the larger marks the region; or paint on a clear layer."""
    mask, over_black = (read_one(path, backdrop).array for backdrop in (1, 0))
    if not np.array_equal(mask, over_black):
        clearness = np.atleast_3d(mask)[..., 0] - np.atleast_3d(over_black)[..., 0].astype(float)
        mask = clearness < clearness.max() / 2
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
    if len(values) == 1:
        raise InputError(f"The region {path} has one value throughout, so it marks nothing.")
    return mask == values[-1]


def region_summary(
    posterior: Posterior, region: str | None, threshold: float | None, level: float, seed: int
) -> dict[str, Any]:
    """The region's mean in each channel and, with a threshold, how many of its pixels pass it."""
    single = posterior.layout.single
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
    mean, *bars = (layout.to_batch(arrays[name]) for name in ARRAYS[:4] if name in arrays)
    solved = (item for item in range(len(mean)) if np.isfinite(mean[item].flat[0]))
    for _, item in zip(range(_OVERVIEW_ROWS), solved, strict=False):
        span, verdict = span_of(mean[item]), posterior.verdicts[item]
        refused, widened = verdict.status == "refused", verdict.status == "widened"
        rows.append(
            [
                Panel(f"Measurement {item}" if layout.many else "Measurement", measured[item]),
                Panel("Mean: NOT TO BE TRUSTED" if refused else "Mean", mean[item], span),
            ]
        )
        if bars:
            std, lower, upper = (x[item] for x in bars)
            rows[-1] += [
                Panel("Std" + f", widened ×{verdict.widening:.2g}" * widened, std, heat=True),
                Panel(f"Lower ({100 * level:g}% interval)", lower, span),
                Panel("Upper", upper, span),
            ]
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
    if summary["model"]["error bars"] == "not calibrated":
        note("Warning: this method's error bars are not calibrated. Those of the method dawn are.")
    if region := summary.get("region"):
        note(f"Region: {region['pixels']:,} pixels")
    if region and len(items) == 1:
        for name in ("mean", "area_above_threshold"):
            if name in region:
                facts = (
                    f"{k} {np.array2string(np.array(v), precision=4)}"
                    for k, v in region[name].items()
                )
                note(f"Region {name}: {', '.join(facts)}".replace("_", " "))
