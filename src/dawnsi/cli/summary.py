"""What a solve tells: in words, in its summary, and in its overview."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dawnsi.cli.console import note
from dawnsi.evaluation.figures import Panel, gallery, span_of
from dawnsi.posterior import Posterior

_OVERVIEW_ROWS = 4


def item_summaries(
    names: list[str], measured: np.ndarray, posterior: Posterior
) -> list[dict[str, Any]]:
    """`measured` is (N, C, *spatial)."""
    many = posterior.layout.many
    details = {name: (x if many else x[None]).tolist() for name, x in posterior.details.items()}
    if not any(details["gain"]):
        del details["gain"], details["read"]
    noise = np.atleast_1d(posterior.noise).tolist()
    missing = np.isnan(measured).sum(tuple(range(1, measured.ndim))).tolist()
    columns = {"noise": noise, "missing": missing, **details}
    files = {name: Path(name).name for name in set(names)}
    return [
        {"file": files[name], **{key: x[item] for key, x in columns.items()}, **vars(verdict)}
        for item, (name, verdict) in enumerate(zip(names, posterior.verdicts, strict=True))
    ]


def draw_overview(
    path: Path,
    measured: Callable[[int], np.ndarray],
    batches: list[np.ndarray],
    summary: dict[str, Any],
) -> None:
    """The first few results, from the mean, std and bounds. One that was forced says so."""
    items = summary["measurements"]
    rows = []
    forced = summary["verdict"]["forced"]
    solved = (i for i, item in enumerate(items) if forced or item["status"] != "refused")
    for _, number in zip(range(_OVERVIEW_ROWS), solved, strict=False):
        (mean, *bars) = (x[number] for x in batches)
        item = items[number]
        span = span_of(mean)
        refused = item["status"] == "refused"
        rows.append(
            [
                Panel(f"Measurement {number}" if items[1:] else "Measurement", measured(number)),
                Panel("Mean: NOT TO BE TRUSTED" if refused else "Mean", mean, span),
            ]
        )
        if bars:
            widened = f", widened x{item['widening']:.2g}" * (item["status"] == "widened")
            rows[-1] += [
                Panel("Std" + widened, bars[0], heat=True),
                Panel(f"Lower ({100 * summary['level']:g}% interval)", bars[1], span),
                Panel("Upper", bars[2], span),
            ]
    gallery(rows).save(path, compress_level=1)


def tell(summary: dict[str, Any]) -> None:
    """Say what a user would otherwise have to find in the summary."""
    items = summary["measurements"]
    forced = summary["verdict"]["forced"]
    for name, label in {
        "noise": "Noise std",
        "gain": "Its variance grows with the signal at the gain",
        "steps": "Steps",
    }.items():
        if np.isfinite(values := np.array([item.get(name) for item in items], float)).any():
            note(
                f"{label}: {np.nanmedian(values):.3g}"
                + f" ({summary['noise_from']})" * (name == "noise")
            )
    if missing := summary["missing"]:
        note(f"Missing values: {missing:,}")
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
