"""The files summary.json and overview.png."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from dawnsi.calibration import Verdict
from dawnsi.evaluation.figures import Panel, gallery, span_of
from dawnsi.inference.missing_items import has_values
from dawnsi.inference.plan import Plan
from dawnsi.operators.blur.lookup import psf_summary
from dawnsi.posterior import Posterior
from dawnsi.reporting.regions import joined_regions

_OVERVIEW_ROWS = 4


def item_summaries(
    names: list[str], measured: np.ndarray, posterior: Posterior
) -> list[dict[str, Any]]:
    """`measured` is (N, C, *spatial)."""
    many = posterior.layout.many
    details = {name: (x if many else x[None]).tolist() for name, x in posterior.details.items()}
    if not np.nan_to_num(details["gain"]).any():
        del details["gain"], details["read"]
    noise = np.atleast_1d(posterior.noise).tolist()
    missing = np.isnan(measured).sum(tuple(range(1, measured.ndim))).tolist()
    columns = {"noise": noise, "missing": missing, **details}
    files = {name: Path(name).name for name in set(names)}
    return [
        {"file": files[name], **{key: x[item] for key, x in columns.items()}, **vars(verdict)}
        for item, (name, verdict) in enumerate(zip(names, posterior.verdicts, strict=True))
    ]


def verdicts_of(facts: list[dict[str, Any]]) -> list[Verdict]:
    """Those of all items, from the facts of each chunk."""
    items = (item for chunk in facts for item in chunk["measurements"])
    return [Verdict(item["status"], item["reason"], item["widening"]) for item in items]


def report(plan: Plan, facts: list[dict[str, Any]], run: dict[str, Any]) -> dict[str, Any]:
    """The summary of a whole solve, from the facts of each chunk and those of the `run`."""
    items = [item for chunk in facts for item in chunk["measurements"]]
    verdicts = verdicts_of(facts)
    worst = max(verdicts, key=lambda verdict: verdict.severity)
    counts = dict(Counter(verdict.status for verdict in verdicts))
    summary = {
        "model": plan.solver.info(),
        **run,
        "axes": facts[0]["axes"],
        **(plan.solver.operator.summary() or psf_summary(plan.solver.operator)),
        "missing": sum(item["missing"] for item in items),
        "verdict": asdict(worst) | {"forced": plan.options.force, "counts": counts},
        "measurements": items,
    }
    if "region" in facts[0]:
        summary["region"] = joined_regions([chunk["region"] for chunk in facts])
    return summary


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
    shown = (i for i, item in enumerate(items) if forced or item["status"] != "refused")
    solved = (i for i in shown if has_values(batches[0][i]))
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
            widened = f", widened x{item['widening']:.2g}" if item["status"] == "widened" else ""
            rows[-1] += [
                Panel("Std" + widened, bars[0], heat=True),
                Panel(f"Lower ({100 * summary['level']:g}% interval)", bars[1], span),
                Panel("Upper", bars[2], span),
            ]
    gallery(rows).save(path, compress_level=1)
