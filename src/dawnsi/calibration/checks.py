"""The checks on every solve: each is a statistic, a threshold, a cause and an action.

The thresholds on the residual are relative to what held-out examples left, which the calibration
tables hold at a stated false-alarm rate.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from dawnsi.calibration.statistics import FINEST_MISMATCH, Statistics
from dawnsi.noise import Noise
from dawnsi.normalisation import Normalisation

_FAINTEST = 1 / 50  # of the typical peak
_SHARE_SLACK = 1.4  # on the top of the noise range, where that rests on a guessed range
_STD_SLACK = 1.2
_MAX_OVERSHOOT = 0.5  # of the range that training signals can give
_MAX_GROSS = 2.0
_RINGING_INFLATION = 2.0
_RINGING_SHARE = 0.01
_OVERSTATED = 1.3
_MOST_OVERSTATED = 4.0
_NOTICEABLE = math.sqrt(1.05)  # the smallest factor on the std that is reported


@dataclass(frozen=True)
class Verdict:
    """Whether the method applies to one measurement.

    Attributes:
        status: "ok", "widened" or "refused".
        reason: The cause, unless the status is "ok".
        widening: The factor by which a mismatch raised the RMS std.
    """

    status: Literal["ok", "widened", "refused"]
    reason: str = ""
    widening: float = 1

    @property
    def severity(self) -> int:
        return ("ok", "widened", "refused").index(self.status)


class Limits(NamedTuple):
    """What the method was trained for, in the user's units, for measurements of `size` values."""

    noise: Noise | None
    normalisation: Normalisation
    measured_range: tuple[float, float] | None
    """The least and the most that a signal like the examples can measure, if that is known."""
    typical_range: float
    typical_peak: float
    size: int

    def max_sigma(self, span: Any, peak: Any) -> Any:
        """The most noise that training saw on a measurement with this range and peak."""
        if self.noise is None:
            return math.inf
        gaussian = self.noise.high * (span if self.noise.relative else 1)
        shot_variance = self.noise.slope(1) * np.maximum(peak - self.noise.offset, 0)
        total = np.sqrt(gaussian**2 + shot_variance)
        return np.maximum(total, FINEST_MISMATCH * self.typical_range)


class Check(NamedTuple):
    """It fails where `statistic` exceeds `threshold`.

    To widen, the statistic is also the factor on the std. `cause` is given the statistics of the
    one measurement that failed.
    """

    action: Literal["refuse", "widen"]
    statistic: Callable[[Statistics, Limits], Any]
    threshold: float
    cause: Callable[[Statistics, Limits], str]


class Findings(NamedTuple):
    """For each of N measurements."""

    refusals: list[str]
    """The cause of the first check that refuses it, or ""."""
    cautions: list[str]
    """The cause of the check that widens it most, or ""."""
    factors: np.ndarray
    """That check's factor on the std."""

    def verdicts(self, widenings: list[float]) -> list[Verdict]:
        return list(map(_verdict, self.refusals, self.cautions, widenings))


def run_checks(found: Statistics, limits: Limits) -> Findings:
    number = len(found.low)

    def statistics(checks: list[Check]) -> np.ndarray:
        values = np.empty((len(checks), number))
        for row, check in zip(values, checks, strict=True):
            row[:] = check.statistic(found, limits)
        return values

    def causes(checks: list[Check], chosen: np.ndarray, failed: Any) -> list[str]:
        texts = [""] * number
        for item in np.flatnonzero(failed):
            one = {name: x[item] if np.ndim(x) else x for name, x in vars(found).items()}
            texts[item] = checks[chosen[item]].cause(Statistics(**one), limits)
        return texts

    refusing = [check for check in CHECKS if check.action == "refuse"]
    widening = [check for check in CHECKS if check.action == "widen"]
    refused = statistics(refusing) > [[check.threshold] for check in refusing]
    factors = np.nan_to_num(statistics(widening), nan=1)
    widened = factors > [[check.threshold] for check in widening]
    return Findings(
        causes(refusing, refused.argmax(0), refused.any(0)),
        causes(widening, factors.argmax(0), widened.any(0)),
        factors.max(0),
    )


def _verdict(refusal: str, caution: str, widening: float) -> Verdict:
    if refusal:
        return Verdict("refused", refusal, widening)
    if caution:
        reason = f"{caution}, so the std is {widening:.2g} times as large."
        return Verdict("widened", reason, widening)
    return Verdict("ok", "", widening)


def _overshoot(found: Statistics, limits: Limits) -> Any:
    """How far the values pass those of training, beyond what noise explains, as a share."""
    if not limits.measured_range:
        return 0
    least, most = limits.measured_range
    width = max(most - least, limits.normalisation.std)
    peak_noise = 3 if limits.noise and limits.noise.gain else found.peak_noise
    sigma = np.minimum(found.sigma * peak_noise, limits.max_sigma(width, most))
    tail = sigma * (math.sqrt(2 * math.log(limits.size)) + 1)
    return np.maximum(np.maximum(found.high - most, least - found.low) - tail, 0) / width


def _too_faint(found: Statistics, limits: Limits) -> Any:
    if not limits.measured_range:
        return False
    peak = np.maximum(found.high, -found.low)
    return np.logical_and(found.has_structure, peak < _FAINTEST * limits.typical_peak)


def _noise_excess(found: Statistics, limits: Limits) -> Any:
    """The noise over the most that the trained range allows."""
    if limits.noise is None or found.noise_runs_high or found.noise_was_rescaled:
        return 0
    slack = _SHARE_SLACK if limits.noise.relative or limits.noise.gain else _STD_SLACK
    span = np.maximum(found.predicted_range, limits.typical_range)
    return found.sigma / np.maximum(slack * limits.max_sigma(span, found.high), 1e-300)


def _rings(found: Statistics, limits: Limits) -> Any:
    if not limits.measured_range:
        return False
    return (found.noise_inflation > _RINGING_INFLATION) & (found.ringing > _RINGING_SHARE)


def _understated(found: Statistics, limits: Limits) -> Any:
    if not found.noise_was_stated:
        return False
    unexplained = (found.gross_residual > _MAX_GROSS) | _rings(found, limits)
    return unexplained & (2 * found.sigma < found.noise_ceiling) & np.isfinite(found.noise_ceiling)


def _overstated(found: Statistics, limits: Limits) -> Any:
    plausible = np.maximum(found.noise_ceiling, found.sigma / _MOST_OVERSTATED)
    return np.sqrt(found.sigma / np.maximum(plausible, 1e-300) / _OVERSTATED)


def _wrong_units(found: Statistics, limits: Limits) -> str:
    assert limits.measured_range
    least, most = limits.measured_range
    signals = limits.normalisation
    return (
        f"The measurement spans {found.low:.4g} to {found.high:.4g}, but the model was trained on "
        f"signals from {signals.low:.4g} to {signals.high:.4g}, which measure {least:.4g} to "
        f"{most:.4g}. Convert it to the units of the training signals."
    )


def _too_noisy(found: Statistics, limits: Limits) -> str:
    level = f"{found.sigma:.3g}"
    if limits.noise and limits.noise.relative:
        span = max(found.predicted_range, limits.typical_range)
        level += f" ({found.sigma / span:.0%} of the range)"
    return (
        f"The noise, {level}, is beyond the trained range of {limits.noise}. Train with a wider "
        "--noise."
    )


def _larger_than_stated(found: Statistics, limits: Limits) -> str:
    return (
        f"The noise seems larger than stated: up to {found.noise_ceiling:.3g}, not "
        f"{found.sigma:.3g}. Leave out --noise, or write a share with its % sign."
    )


def _less_than_stated(found: Statistics, limits: Limits) -> str:
    return f"The noise is at most {found.noise_ceiling:.3g}, less than stated"


def _out_of_range(found: Statistics, limits: Limits) -> str:
    share = _overshoot(found, limits)
    return f"The values pass those seen in training by {share:.0%} of their range"


def _says(text: str) -> Callable[[Statistics, Limits], str]:
    return lambda found, limits: text


_GAPS = _says(
    "It has missing values (NaN), and the model was not trained to fill them. Train with a mask, "
    "as in mask:missing=0.3 or blur:sigma=2+mask:missing=0.1, or use --method tv."
)
_DRIFT = _says(
    "The sampler's chains were still spreading when they ended, so the error bars would be too "
    "narrow. Use a stronger prior, or train a model."
)
_UNEXPLAINED = (
    "The reconstruction does not explain the measurement: its residual is far more than noise "
    "would leave{}. The operator may be wrong, the noise not white, or the subject unlike those in "
    "training."
)
_RESIDUAL = _says("The residual is more than noise would leave")
_POINTS = _says(
    "A few bright points rule the picture. Under a wide blur their peaks may lie above the "
    "bounds, and the sum over a region is surer. Few training pictures were like it"
)
_UPSIDE_DOWN = _says(
    "The PSF gives cleaner edges when it is turned by 180°. It must be what a point looks like, "
    "and seems upside down"
)
_PHOTONS = _says("The noise grows with the signal, which the model was not trained for")

CHECKS = (
    Check("refuse", lambda found, _: found.missing, 0.05, _GAPS),
    Check("refuse", lambda found, _: found.wide_gaps, 0, _GAPS),
    Check("refuse", lambda found, _: found.chain_drift, 1.5, _DRIFT),
    Check("refuse", _overshoot, _MAX_OVERSHOOT, _wrong_units),
    Check("refuse", _too_faint, 0, _wrong_units),
    Check("refuse", _noise_excess, 1, _too_noisy),
    Check("refuse", _understated, 0, _larger_than_stated),
    Check("refuse", _rings, 0, _says(_UNEXPLAINED.format(", and it rings"))),
    Check(
        "refuse", lambda found, _: found.gross_residual, _MAX_GROSS, _says(_UNEXPLAINED.format(""))
    ),
    Check("widen", lambda found, _: np.sqrt(found.noise_inflation), _NOTICEABLE, _RESIDUAL),
    Check("widen", lambda found, limits: 1 + _overshoot(found, limits), _NOTICEABLE, _out_of_range),
    Check("widen", lambda found, _: np.where(found.point_sources, 2, 1), _NOTICEABLE, _POINTS),
    Check("widen", lambda found, _: np.where(found.upside_down, 6, 1), _NOTICEABLE, _UPSIDE_DOWN),
    Check("widen", lambda found, _: found.peak_noise, _NOTICEABLE, _PHOTONS),
    Check("widen", _overstated, _NOTICEABLE, _less_than_stated),
)
"""In order: the first that refuses names the cause."""
