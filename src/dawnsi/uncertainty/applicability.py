"""The check, made on every solve, that the method can be trusted on this measurement."""

from typing import NamedTuple

import torch
from torch import Tensor

from dawnsi import grids
from dawnsi.linalg import item_mean, item_range, per_item
from dawnsi.methods import Method
from dawnsi.noise import Bands, Observation, Reader
from dawnsi.operators import Identity
from dawnsi.uncertainty.calibration import Calibration
from dawnsi.uncertainty.orientation import upside_down
from dawnsi.uncertainty.verdict import FINEST_MISMATCH, Findings, Judge, Verdict

_CHANCE = 3.5  # standard scores of a band's power that are put down to chance
_SMALL_SHARE = 0.05  # of the measurement's power in a band: a smaller residual is never gross
_WIDENING = 0.7  # above ½, since the allowance hides part of a mismatch
_BORNE = 3  # the stretch up to which a general model does best with the noise as it is
_COMMON_RISE = 4  # how fast, with the stretch, the variance common to all pixels sets in
_STRUCTURE = 10  # power of the strongest band over the noise's
_FEW_LIT = 0.05  # the share of bright pixels, under which a picture is points on a dark ground
_WELL_OUTSIDE = 0.1  # of the range of the training signals


class Widening(NamedTuple):
    """For each item, (N,): the variance is factor² · std² + common, at the noise level `sigma`."""

    sigma: Tensor
    factor: Tensor
    common: Tensor

    def apply(self, std: Tensor) -> Tensor:
        return (per_item(self.factor, std) * std).hypot(per_item(self.common.sqrt(), std))

    def undo(self, widened: Tensor) -> Tensor:
        variance = widened.square() - per_item(self.common, widened)
        return variance.sqrt().nan_to_num().maximum(1e-3 * widened) / per_item(self.factor, widened)


class Checked(NamedTuple):
    mean: Tensor
    std: Tensor
    """Calibrated, and not yet widened."""
    widening: Widening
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
    gross = torch.zeros_like(sigma)
    floor = sigma.clamp(min=FINEST_MISMATCH * span).square()
    if not (calm := power.amax(1) < floor).all():  # a gross part under 1 counts for nothing
        loud = measurement[~calm]
        measured = bands.power(loud - loud.mean(tuple(range(2, loud.ndim)), keepdim=True))
        gross[~calm] = (power[~calm].minimum(measured) - _SMALL_SHARE * measured).amax(1)
    return (power / sigma[:, None].square()).nan_to_num(1e30), (gross / floor).nan_to_num(1e30)


def explained(seen: Observation, mean: Tensor) -> Tensor:
    """A x̂, and the measurement itself where that is missing, so that it leaves no residual."""
    predicted = seen.operator(mean)
    return predicted if seen.weights is None else predicted.where(seen.weights > 0, seen.values)


def check(
    method: Method,
    tables: Calibration,
    judge: Judge,
    reader: Reader,
    seen: Observation,
    ends: list[tuple[float, float]],
    power: Tensor | None,
) -> Checked:
    """Estimate, and judge. `ends` are each measurement's least and most, in the user's units.

    If there is one pair of `ends` for many items, these are windows of one measurement, and are
    judged together. `power` is theirs in the reader's bands, if it is at hand.

    A residual that is somewhat too large is taken for extra noise: the estimate is made again at a
    level that covers it, and its std widened in step.
    """

    usable = method.usable_sigma(seen.sigma)
    items = len(ends)
    mean, std = method.estimate(seen.at(usable))
    first_variance = item_mean(_pooled(std, items).square())
    sigma = seen.sigma.nan_to_num() if method.blind else usable
    columns = {"sigma": sigma[:items] * judge.scaling.std}
    columns |= {name: seen.choices[name] for name in ("gross", "drift") if name in seen.choices}
    columns |= _of_weights(method, seen, items)
    if method.calibrated and not method.blind:
        columns |= _of_residual(method, tables, judge, reader, seen, mean, items, power)

    rows = zip(ends, *(column.tolist() for column in columns.values()), strict=True)
    findings = [Findings(*pair, **dict(zip(columns, row, strict=True))) for pair, *row in rows]

    stretch = std.new_tensor([found.stretch for found in findings])
    assumed = usable * (stretch / (_BORNE if judge.general else 1)).clamp(min=1)
    if (again := assumed > usable).any():
        mean[again], std[again] = method.estimate(seen.at(assumed)[again])
    std = tables.std(std, assumed)
    causes, factors = zip(*map(judge.caution, findings), strict=True)
    # A mismatch also errs where the model is sure, so all pixels share in the variance.
    variance = item_mean(_pooled(std, items).square())
    before = first_variance * tables.at(assumed[:items], tables.std_gain).square()
    surer = (before / variance).sqrt().nan_to_num(1, 1).clamp(min=1)  # doubt must never narrow it
    factor = std.new_tensor(factors) * surer.where(stretch > 1, 1)
    widening = Widening(assumed[:items], factor, (1 - stretch**-_COMMON_RISE) * variance)
    raised = ((factor.square() * variance + widening.common) / before).sqrt().nan_to_num(1)
    verdicts = list(map(_verdict, map(judge.refusal, findings), causes, raised.tolist()))
    return Checked(mean, std, widening, verdicts)


def _pooled(x: Tensor, items: int) -> Tensor:
    """The windows of one measurement become its channels."""
    return x.reshape(items, -1, *x.shape[2:])


def _of_weights(method: Method, seen: Observation, items: int) -> dict[str, Tensor]:
    """Findings on gaps and uneven noise, as far as the method is not ready for them."""
    if seen.weights is None or not method.uncertain or (method.uneven and method.inpaints):
        return {}
    weights = _pooled(seen.weights, items)
    holes = (weights == 0).to(weights.dtype)
    missing = item_mean(holes)
    if method.blind:
        missing += missing > 0
    elif seen.operator.local:  # a blurred picture can be read across a gap of a few pixels
        depth = grids.smooth(holes, 2).flatten(1).amax(1)
        missing += depth > (0 if isinstance(seen.operator, Identity) else 0.8)
    if method.uneven:
        return {"missing": missing}
    return {"missing": missing, "loudest": weights.where(weights > 0, 1).flatten(1).amin(1).rsqrt()}


def _of_residual(
    method: Method,
    tables: Calibration,
    judge: Judge,
    reader: Reader,
    seen: Observation,
    mean: Tensor,
    items: int,
    power: Tensor | None,
) -> dict[str, Tensor]:
    """Findings on how well the `mean` explains the measurement."""
    values, predicted, mean = (
        _pooled(x, items) for x in (seen.values, explained(seen, mean), mean)
    )
    usable = method.usable_sigma(seen.sigma)
    sigma = usable[:items]
    unit = judge.scaling.std
    span = judge.scaling.measured_range(predicted, reader.flat)
    bands = reader.inner_bands
    ratios, gross = residual_excess(bands, values, predicted, sigma, span)
    excess = (ratios / tables.allowance(bands.places, sigma)).amax(1)
    power = reader.bands.power(values) if power is None else power
    half = (judge.scaling.high - judge.scaling.low) / unit / 2
    outside = (mean - half).abs() > half * (1 + 2 * _WELL_OUTSIDE)
    loud = power[:, 0] > _STRUCTURE * seen.sigma[:items].square()
    columns = {
        "span": span * unit,
        "structured": loud & (item_range(values) > 0),
        "stretch": excess.clamp(min=1) ** _WIDENING,
        "gross": gross / tables.at(sigma, tables.gross_allowance),
        "ringing": item_mean(outside.to(torch.float32)),
    }
    if judge.general and any(seen.operator.margin(values.ndim - 2)):
        lit = item_mean((grids.smooth(values) > 0.3 * half * 2).float())
        columns["points"] = (lit < _FEW_LIT) & columns["structured"]
    if (turned := upside_down(seen.at(usable), items)) is not None:
        columns["turned"] = turned
    if not seen.operator.has_holes:  # where values were filled in, there is no noise to see
        columns["quietest"] = method.usable_sigma(reader.bands.quietest(power).sqrt()) * unit
    return columns


def _verdict(refusal: str, cause: str, raised: float) -> Verdict:
    if refusal:
        return Verdict("refused", refusal, raised)
    if cause:
        return Verdict("widened", f"{cause}, so the std is {raised:.2g} times as large.", raised)
    return Verdict("ok", "", raised)
