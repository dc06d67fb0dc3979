"""The check, made on every solve, that the model can be trusted on this measurement."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dawnsi.fourier import Shape
from dawnsi.linalg import item_mean, item_range, per_item
from dawnsi.methods import Method
from dawnsi.noise import Bands, Noise
from dawnsi.training import Scaling
from dawnsi.uncertainty.calibration import Calibration
from dawnsi.uncertainty.verdict import FINEST_MISMATCH, Findings, Judge, Verdict

_CHANCE = 3.5  # standard scores of a band's power that are put down to chance
_SMALL_SHARE = 0.05  # of the measurement's power in a band: a smaller residual is never gross
_WIDENING = 0.7  # above ½, since the allowance hides part of a mismatch
_COMMON_RISE = 4  # how fast, with the stretch, the variance common to all pixels sets in
_STRUCTURE = 10  # power of the strongest band over the noise's
_WELL_OUTSIDE = 0.1  # of the range of the training signals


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
    gross = gross / sigma.clamp(min=FINEST_MISMATCH * span).square()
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
        self._judge = Judge(
            noise,
            scaling,
            reach=(float(ends.min()), float(ends.max())),
            typical_range=float(tables.typical_range) * scaling.std,
            typical_peak=float(tables.typical_peak),
            size=int(self.bands.sizes.sum()) * method.settings.channels,
        )

    def solve(self, raw: np.ndarray, measurement: Tensor, sigma: Tensor) -> Checked:
        """`raw` is the measurement in the user's units; the tensors are in inner units.

        A residual that is somewhat too large is taken for extra noise: the estimate is made again
        at a level that covers it, and its std widened in step.
        """
        usable = self.method.usable_sigma(sigma)
        mean, std = self.method.estimate(measurement, usable)
        first_variance = item_mean(std.square())
        findings = self._examine(raw, measurement, sigma, mean)
        stretch = std.new_tensor([found.stretch for found in findings])
        assumed = usable * stretch
        if (again := stretch > 1).any():
            mean[again], std[again] = self.method.estimate(measurement[again], assumed[again])

        causes, factors = zip(*map(self._judge.caution, findings), strict=True)
        # A mismatch also errs where the model is sure, so all pixels share in the variance.
        common = per_item((1 - stretch**-_COMMON_RISE) * item_mean(std.square()), std)
        widening = (per_item(std.new_tensor(factors), std).square() + common / std.square()).sqrt()
        raised = (item_mean((widening * std).square()) / first_variance).sqrt().nan_to_num(1)
        verdicts = list(map(_verdict, map(self._judge.refusal, findings), causes, raised.tolist()))
        return Checked(mean, self.tables.std(std, assumed), assumed, widening, verdicts)

    def _examine(
        self, raw: np.ndarray, measurement: Tensor, sigma: Tensor, mean: Tensor
    ) -> list[Findings]:
        usable, unit = self.method.usable_sigma(sigma), self.scaling.std
        predicted = self.method.operator(mean)
        span = self.scaling.measured_range(predicted, self.flat)
        ratios, gross = residual_excess(self.inner_bands, measurement, predicted, usable, span)
        excess = (ratios / self.tables.allowance(self.inner_bands.places, usable)).amax(1)
        power, half = (
            self.bands.power(measurement),
            (self.scaling.high - self.scaling.low) / unit / 2,
        )
        outside = (mean - half).abs() > half * (1 + 2 * _WELL_OUTSIDE)
        values = raw.reshape(len(raw), -1)
        columns = (
            values.min(1).astype(float),
            values.max(1).astype(float),
            usable * unit,
            self.method.usable_sigma(self.bands.quietest(power).sqrt()) * unit,
            span * unit,
            (power[:, 0] > _STRUCTURE * sigma.square()) & (item_range(measurement) > 0),
            excess.clamp(min=1) ** _WIDENING,
            gross / self.tables.at(usable, self.tables.gross_allowance),
            item_mean(outside.to(torch.float32)),
        )
        return list(map(Findings, *(column.tolist() for column in columns)))


def _verdict(refusal: str, cause: str, raised: float) -> Verdict:
    if refusal:
        return Verdict("refused", refusal, raised)
    if cause:
        return Verdict("widened", f"{cause}, so the std is {raised:.2g} times as large.", raised)
    return Verdict("ok", "", raised)
