"""From what a solve found, to whether its result can be trusted."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dawnsi.noise import Noise
from dawnsi.training import Scaling

FINEST_MISMATCH = 0.01  # of the measurement's range: a smaller residual is never gross
_WORST_OVERSHOOT = 0.5  # of the range that training signals can give
_FAINTEST = 1 / 50  # of the typical peak
_SHARE_SLACK = 1.4  # on the top of the noise range, where that rests on a guessed range
_STD_SLACK = 1.2
_WORST_GROSS = 2.0
_RINGING_STRETCH = 2.0
_RINGING_SHARE = 0.01
_OVERSTATED = 1.3
_MOST_OVERSTATED = 4.0
_WORTH_TELLING = 1.05
_MOST_MISSING = 0.05
_MOST_DRIFT = 1.5
_TURNED = (
    "The PSF gives cleaner edges when it is turned by 180°. It must be what a point looks like, "
    "and seems upside down"
)
_POINTS = (
    "A few bright points rule the picture. Under a wide blur their peaks may lie above the "
    "bounds, and the sum over a region is surer. Few training pictures were like it"
)


@dataclass(frozen=True)
class Verdict:
    """Whether the model applies to one measurement."""

    status: Literal["ok", "widened", "refused"]
    reason: str = ""
    widening: float = 1
    """The factor by which a mismatch raised the RMS std."""

    @property
    def severity(self) -> int:
        return ("ok", "widened", "refused").index(self.status)


class Findings(NamedTuple):
    """Of one measurement, in the user's units."""

    low: float
    high: float
    sigma: float
    """The noise, as stated or estimated."""
    quietest: float = math.inf
    """The RMS of the quietest frequencies, which white noise cannot pass."""
    span: float = 0
    """max − min of A x̂."""
    structured: bool = False
    """Whether anything stands out from the noise."""
    stretch: float = 1
    """The factor on σ that covers the residual."""
    gross: float = 0
    """The gross residual power, over the most that valid data leaves."""
    ringing: float = 0
    """The share of x̂ that lies well outside the range of the training signals."""
    loudest: float = 1
    """The noise where it is loudest over its RMS, if the method takes it for even."""
    points: bool = False
    """Whether a general model meets blurred points on a dark ground."""
    turned: bool = False
    """Whether the PSF gives cleaner edges after a half turn."""
    drift: float = 1
    """The factor by which a sampler's variance was still growing."""
    missing: float = 0
    """The share of values that the method takes for measured and are not; over 1 for wide gaps."""


class Judge(NamedTuple):
    """What the model knows, for measurements of `size` values."""

    noise: Noise | None
    scaling: Scaling
    reach: tuple[float, float] | None
    """The least and the most that a signal like the training signals can measure, if that is
    known."""
    typical_range: float
    typical_peak: float
    size: int
    general: bool = False
    """Whether it takes any units, and was trained on the flaws of real measurements."""

    def refusal(self, found: Findings) -> str:
        """Why the model does not apply, if so."""
        faint = found.structured and max(found.high, -found.low) < _FAINTEST * self.typical_peak
        if found.missing > _MOST_MISSING:
            return (
                "It has missing values (NaN), and the model was not trained to fill them. Train "
                "with a mask, as in mask:missing=0.3 or blur:sigma=2+mask:missing=0.1, or use "
                "--method tv."
            )
        if found.drift > _MOST_DRIFT:
            return (
                "The sampler's chains were still spreading when they ended, so the error bars "
                "would be too narrow. Use a stronger prior, or train a model."
            )
        if self.reach and (self._overshoot(found) > _WORST_OVERSHOOT or faint):
            return (
                f"The measurement spans {found.low:.4g} to {found.high:.4g}, but the model was "
                f"trained on signals from {self.scaling.low:.4g} to {self.scaling.high:.4g}, which "
                f"measure {self.reach[0]:.4g} to {self.reach[1]:.4g}. Convert it to the units of "
                "the training signals."
            )
        span = max(found.span, self.typical_range)
        slack = (
            _SHARE_SLACK if self.noise and (self.noise.relative or self.noise.gain) else _STD_SLACK
        )
        if self.noise and found.sigma > self._loudest(span, found.high) * slack:
            share = f" ({found.sigma / span:.0%} of the range)" * self.noise.relative
            return (
                f"The noise, {found.sigma:.3g}{share}, is beyond the trained range of "
                f"{self.noise}. Train with a wider --noise."
            )
        rings = (
            bool(self.reach) and found.stretch > _RINGING_STRETCH and found.ringing > _RINGING_SHARE
        )
        if found.gross > _WORST_GROSS or rings:
            if 2 * found.sigma < found.quietest < math.inf:
                return (
                    f"The noise seems larger than stated: up to {found.quietest:.3g}, not "
                    f"{found.sigma:.3g}. Leave out --noise, or write a share with its % sign."
                )
            return (
                "The reconstruction does not explain the measurement: its residual is far more "
                f"than noise would leave{', and it rings' * rings}. The operator may be wrong, the "
                "noise not white, or the subject unlike those in training."
            )
        return ""

    def caution(self, found: Findings) -> tuple[str, float]:
        """The chief cause for doubt, if any is worth telling, and the factor on the std for all."""
        overshoot = self._overshoot(found)
        stated = found.sigma / max(found.quietest, found.sigma / _MOST_OVERSTATED, 1e-300)
        factors = {
            "The residual is more than noise would leave": math.sqrt(found.stretch),
            f"The values pass those seen in training by {overshoot:.0%} of their range": (
                1 + overshoot
            ),
            _POINTS: 1 + found.points,
            _TURNED: 1 + 5 * found.turned,
            "The noise grows with the signal, which the model was not trained for": found.loudest,
            f"The noise is at most {found.quietest:.3g}, less than stated": (
                math.sqrt(stated / _OVERSTATED)
            ),
        }
        cause = max(factors, key=factors.__getitem__)
        return cause * (factors[cause] ** 2 > _WORTH_TELLING), factors[cause]

    def _loudest(self, span: float, peak: float) -> float:
        if self.noise is None:
            return math.inf
        loudest = self.noise.high * (span if self.noise.relative else 1)
        shot = self.noise.slope(1) * max(peak - self.noise.offset, 0)
        return max(math.sqrt(loudest**2 + shot), FINEST_MISMATCH * self.typical_range)

    def _overshoot(self, found: Findings) -> float:
        """How far the values pass `reach`, beyond what noise explains, as a share of it."""
        if not self.reach:
            return 0
        least, most = self.reach
        width = max(most - least, self.scaling.std)
        tail = min(
            found.sigma * (3 if self.noise and self.noise.gain else found.loudest),
            self._loudest(width, most),
        ) * (math.sqrt(2 * math.log(self.size)) + 1)
        return max(found.high - most - tail, least - found.low - tail, 0) / width
