"""The check, made on every solve, that the model can be trusted on this measurement."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from dawnsi.fourier import Shape
from dawnsi.linalg import item_mean, item_range, per_item
from dawnsi.methods import Method
from dawnsi.noise import Bands, Noise
from dawnsi.training import Scaling
from dawnsi.uncertainty.calibration import Calibration

_CHANCE = 3.5  # standard scores of a band's power that are put down to chance
_WORST_EXCESS = 2.0  # gross residual power over the most that valid data leaves
_SMALL_SHARE = 0.05  # of the measurement's power in a band: a smaller residual is never refused
_FINEST_MISMATCH = 0.01  # of the measurement's range: nor is one smaller than this
_WORST_OVERSHOOT = 0.5  # of the range that training signals can give
_FAINTEST = 1 / 50  # of the typical peak
_WIDENING = 0.7  # above ½, since the allowance hides part of a mismatch
_COMMON_RISE = 4  # how fast, with the stretch, the variance common to all pixels sets in
_WORTH_TELLING = 1.05


@dataclass(frozen=True)
class Verdict:
    """Whether the model applies to one measurement."""

    status: Literal["ok", "widened", "refused"]
    reason: str = ""


class Checked(NamedTuple):
    """A batch of estimates, with the noise that they assumed and the widening that they need."""

    mean: Tensor
    std: Tensor
    sigma: Tensor
    widening: Tensor
    verdicts: list[Verdict]


def residual_excess(
    bands: Bands, measurement: Tensor, predicted: Tensor, sigma: Tensor, span: Tensor
) -> tuple[Tensor, Tensor]:
    """The power of b − A x̂ over the noise's: in each band, and its gross part in the worst one.

    Each band is first let off what chance can explain, by the Wilson-Hilferty quantile of χ², so
    these test size and whiteness at once. Gross is power that the measurement itself has in that
    band, and that is a sizeable share of it and of the measurement's `span`.
    """
    spread = 2 / (9 * bands.sizes * measurement.shape[1])
    power = bands.power(measurement - predicted) / (1 - spread + _CHANCE * spread.sqrt()) ** 3
    varying = measurement - measurement.mean(tuple(range(2, measurement.ndim)), keepdim=True)
    measured = bands.power(varying)
    gross = (power.minimum(measured) - _SMALL_SHARE * measured).amax(1)
    gross = gross / sigma.clamp(min=_FINEST_MISMATCH * span).square()
    return (power / sigma[:, None].square()).nan_to_num(1e30), gross.nan_to_num(1e30)


class Applicability:
    """Estimates, and judges, measurements of signals of one `shape`."""

    def __init__(
        self, method: Method, tables: Calibration, noise: Noise, scaling: Scaling, shape: Shape
    ) -> None:
        self.method, self.tables, self.noise, self.scaling = method, tables, noise, scaling
        self.shape, device = shape, tables.log_sigma.device
        self.flat = method.operator.flat_response(shape, device)
        self.bands = self.inner_bands = Bands(method.operator, shape, device)
        if any(method.operator.margin(len(shape))):
            self.inner_bands = Bands(method.operator, shape, device, interior=True)
        ends = np.outer(
            [scaling.low, scaling.high], [float(self.flat.min()), float(self.flat.max())]
        )
        self.reach = (float(ends.min()), float(ends.max()))
        """The least and the most that a signal like the training signals can measure."""

    def solve(self, raw: np.ndarray, measurement: Tensor, sigma: Tensor) -> Checked:
        """`raw` is the measurement in the user's units; the tensors are in inner units.

        A residual that is somewhat too large is taken for extra noise: the estimate is made again
        at a level that covers it, and its std widened in step.
        """
        usable = self.method.usable_sigma(sigma)
        mean, std = self.method.estimate(measurement, usable)
        predicted = self.method.operator(mean)
        span = self.scaling.measured_range(predicted, self.flat)
        ratios, gross = residual_excess(self.inner_bands, measurement, predicted, usable, span)
        excess = (ratios / self.tables.allowance(self.inner_bands.places, usable)).amax(1)
        gross = gross / self.tables.at(usable, self.tables.gross_allowance)

        stretch = excess.clamp(min=1) ** _WIDENING
        assumed = usable * stretch
        if (again := stretch > 1).any():
            mean[again], std[again] = self.method.estimate(measurement[again], assumed[again])

        structured = self.bands.power(measurement)[:, 0] > 10 * sigma.square()
        facts = zip(
            raw,
            (sigma * self.scaling.std).tolist(),
            (span * self.scaling.std).tolist(),
            (structured & (item_range(measurement) > 0)).tolist(),
            stretch.tolist(),
            gross.tolist(),
            strict=True,
        )
        verdicts, factors = zip(*(self._judge(*item) for item in facts), strict=True)
        # A mismatch also errs where the model is sure, so all pixels share in the variance.
        common = per_item((1 - stretch**-_COMMON_RISE) * item_mean(std.square()), std)
        widening = (per_item(std.new_tensor(factors), std).square() + common / std.square()).sqrt()
        return Checked(mean, self.tables.std(std, assumed), assumed, widening, list(verdicts))

    def _judge(
        self,
        raw: np.ndarray,
        sigma: float,
        span: float,
        structured: bool,
        stretch: float,
        gross: float,
    ) -> tuple[Verdict, float]:
        """The verdict on one measurement, and the factor on its std."""
        low, high, (least, most) = float(raw.min()), float(raw.max()), self.reach
        width = max(most - least, self.scaling.std)
        typical = float(self.tables.typical_range) * self.scaling.std
        loudest = self.noise.high * (max(span, typical) if self.noise.relative else 1)
        loudest = max(loudest, _FINEST_MISMATCH * typical)
        tail = min(sigma, self.noise.high * width if self.noise.relative else loudest)
        tail *= math.sqrt(2 * math.log(raw.size)) + 1
        overshoot = max(high - most - tail, least - low - tail, 0) / width
        faint = structured and max(high, -low) < _FAINTEST * float(self.tables.typical_peak)

        if overshoot > _WORST_OVERSHOOT or faint:
            return Verdict(
                "refused",
                f"The measurement spans {low:.4g} to {high:.4g}, but the model was trained on "
                f"signals from {self.scaling.low:.4g} to {self.scaling.high:.4g}, which measure "
                f"{least:.4g} to {most:.4g}. Convert it to the units of the training signals.",
            ), 1
        if sigma > loudest * (1.4 if self.noise.relative else 1.2):
            share = f" ({sigma / max(span, typical):.0%} of the range)" * self.noise.relative
            return Verdict(
                "refused",
                f"The noise, {sigma:.3g}{share}, is beyond the trained range of {self.noise}. "
                "Train with a wider --noise.",
            ), 1
        if gross > _WORST_EXCESS:
            return Verdict(
                "refused",
                "The reconstruction does not explain the measurement: at some scales the residual "
                f"is {math.sqrt(gross):.1f} times what noise would leave. The operator may be "
                "wrong, the noise larger than stated or not white, or the subject unlike those in "
                "training.",
            ), 1
        factor = max(math.sqrt(stretch), 1 + overshoot)
        if max(stretch, 1 + overshoot) < _WORTH_TELLING:
            return Verdict("ok"), factor
        cause = (
            "The residual is a little more than noise would leave"
            if stretch > 1 + overshoot
            else f"The values pass those seen in training by {overshoot:.0%} of their range"
        )
        return Verdict("widened", f"{cause}, so the error bars were widened."), factor
