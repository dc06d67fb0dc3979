"""Say what a user would otherwise have to find in a solve's summary."""

from typing import Any

import numpy as np

from dawnsi.cli.console import note
from dawnsi.specs import spec_value

_QUANTITIES = {
    "noise": "Noise std",
    "gain": "Its variance grows with the signal at the gain",
    "steps": "Steps",
}
_DEFECTS = {
    "correlation": "Neighbouring pixels' noise correlates by {:.2g}",
    "row_noise": "Offsets were taken off the rows, with a std of {:.3g}",
    "column_noise": "Offsets were taken off the columns, with a std of {:.3g}",
    "padded": "Constant padding, taken as missing and left as it was: {:,.0f} values",
    "clipped": "Saturated or clipped, and taken as bounds: {:,.0f} values",
    "hot_pixels": "Hot or dead pixels, taken as missing: {:,.0f}",
}


def tell(summary: dict[str, Any]) -> None:
    tell_psf(summary)
    _tell_quantities(summary)
    _tell_defects(summary["measurements"])
    if summary["missing"]:
        note(f"Missing values: {summary['missing']:,}")
    _tell_verdicts(summary)
    if summary["model"]["error bars"] == "not calibrated":
        note("Warning: this method's error bars are not calibrated. Those of the method dawn are.")
    if "region" in summary:
        _tell_region(summary["region"], alone=len(summary["measurements"]) == 1)


def tell_psf(summary: dict[str, Any]) -> None:
    """What was done to the PSF, if the summary has one."""
    if "psf" not in summary:
        return
    psf = summary["psf"]
    for sentence in psf["notes"]:
        note(sentence)
    for warning in psf["warnings"]:
        note(f"Warning: {warning}")


def _tell_quantities(summary: dict[str, Any]) -> None:
    """The median over the measurements, for each channel if they were solved one by one."""
    for name, label in _QUANTITIES.items():
        items = [item for item in summary["measurements"] if name in item]
        values = np.array([item.get(f"channel_{name}", item[name]) for item in items], float)
        if np.isfinite(values).any():
            medians = np.ravel(np.ma.median(np.ma.masked_invalid(values), axis=0))
            by_channel = ", by channel" if len(medians) > 1 else ""
            source = f" ({_noise_source(summary)})" if name == "noise" else ""
            note(f"{label}{by_channel}: {', '.join(f'{x:.3g}' for x in medians)}{source}")


def _noise_source(summary: dict[str, Any]) -> str:
    source = summary["noise_from"]
    items = summary["measurements"]
    if capped := sum(item.get("noise_capped", False) for item in items):
        return (
            f"{source}, capped at the model's limit in {capped} of {len(items)}. State it if you "
            "can: --noise"
        )
    return "as stated" if isinstance(spec_value(source), int | float) else source


def _tell_defects(items: list[dict[str, Any]]) -> None:
    for name, text in _DEFECTS.items():
        if found := [np.max(item[name]) for item in items if np.any(item.get(name))]:
            which = f" (the most, in {len(found)} of {len(items)} measurements)"
            note(text.format(max(found)) + (which if len(items) > 1 else ""))


def _tell_verdicts(summary: dict[str, Any]) -> None:
    items = summary["measurements"]
    outcomes = {"widened": "given wider error bars", "refused": "refused, and left as NaN"}
    if summary["verdict"]["forced"]:
        outcomes["refused"] = "forced, and cannot be trusted"
    for status, outcome in outcomes.items():
        if found := [index for index, item in enumerate(items) if item["status"] == status]:
            first = items[found[0]]
            note(
                f"Warning: {len(found)} of {len(items)} {outcome}. "
                f"No. {found[0]} ({first['file']}): {first['reason']}"
            )


def _tell_region(region: dict[str, Any], alone: bool) -> None:
    note(f"Region: {region['pixels']:,} pixels")
    for name in ("mean", "area_above_threshold"):
        if alone and name in region:
            facts = (
                f"{key} {np.array2string(np.array(value), precision=4)}"
                for key, value in region[name].items()
            )
            note(f"Region {name}: {', '.join(facts)}".replace("_", " "))
