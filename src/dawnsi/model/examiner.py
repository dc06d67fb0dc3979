"""The first look at each measurement: its units, its noise, and whether the method applies."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dawnsi import memory
from dawnsi.fourier import Shape
from dawnsi.hardware import chunks
from dawnsi.methods import Method
from dawnsi.model import tiles, units
from dawnsi.noise import Noise, Observation, Reader, Reading, observed, without_spikes
from dawnsi.operators import Operator
from dawnsi.operators.stand_ins import InUnits
from dawnsi.solvers import PowerLaw
from dawnsi.training import Scaling
from dawnsi.uncertainty import Calibration, Judge, Verdict, Widening, check

_REPORTED = ("steps", "parameters", "parameters std")


class Knowledge(NamedTuple):
    """What a solver brings from its training, if it had any."""

    tables: Calibration
    scaling: Scaling | None = None
    noise: Noise | None = None
    any_units: bool = False
    measured_range: tuple[float, float] | None = None


@dataclass(frozen=True)
class Examined:
    """Of a group of items."""

    scaling: Scaling
    reading: Reading
    widening: Widening
    choices: dict[str, Tensor]
    verdicts: list[Verdict]

    def __getitem__(self, items: slice) -> "Examined":
        return replace(
            self,
            reading=Reading(*(x[items] for x in self.reading)),
            widening=Widening(*(x[items] for x in self.widening)),
            choices={name: x[items] for name, x in self.choices.items()},
            verdicts=self.verdicts[items],
        )

    @property
    def noise(self) -> np.ndarray:
        return self.reading.sigma.cpu().double().numpy() * self.scaling.std

    @property
    def details(self) -> dict[str, np.ndarray]:
        """In the user's units. The read noise is that at the value 0."""
        sigma, gain, centre = (x.cpu().double().numpy() * self.scaling.std for x in self.reading)
        found = {
            name: self.choices[name].cpu().numpy() for name in _REPORTED if name in self.choices
        }
        return {"gain": gain, "read": np.sqrt((sigma**2 - gain * centre).clip(0))} | found


class Examiner:
    """For measurements of the spatial shape `measured`, in tiles of about `pixels` at most."""

    def __init__(
        self,
        method: Method,
        known: Knowledge,
        operator: Operator,
        measured: Shape,
        shape: Shape,
        pixels: int,
        noise: Noise | None,
    ) -> None:
        self.method = method
        self.known = known
        self.tables = known.tables
        self.operator = operator
        self.shape = shape
        self.device = known.tables.log_sigma.device
        self.noise = noise
        cuttable = operator.local and method.any_size and method.reach > 0
        self._probed = cuttable and tiles.probed(shape)
        self._cut = cuttable and math.prod(shape) > pixels
        self._open = operator.opened() if self._cut or self._probed else operator
        if self._cut:
            margin = self._open.margin(len(shape))
            self.tiles = list(tiles.tiles(shape, pixels, method.reach, margin, operator.periodic))
        else:
            whole = tuple(slice(0, n) for n in shape)
            self.tiles = [tiles.Tile(tuple(map(np.arange, measured)), whole, whole, whole)]

    def groups(self, items: int) -> list[slice]:
        alone = self.known.any_units or self._cut
        return chunks(items, 2**30 if alone else math.prod(self.shape), self.device)

    def examine(self, raw: np.ndarray) -> tuple[Examined, tuple[Tensor, Tensor] | None]:
        """What was found; and the mean and std, if these were made for the whole along the way."""
        scaling = self._scaling(raw)
        probe = tiles.windows(raw[0]) if self._probed else raw
        operator = self._inner(self._open if self._probed else self.operator, scaling)
        reader = Reader(operator, probe.shape[2:] if self._probed else self.shape, self.device)
        values = self._marked(operator, scaling.inward(probe, self.device, reader.flat))
        zero = scaling.zero(reader.flat)
        together = values.reshape(len(raw), -1, *values.shape[2:])

        def seen_with(reading: Reading) -> Observation:
            each = Reading(*(x.expand(len(values)) for x in reading))
            return replace(observed(operator, values, zero, each), unit=scaling.std)

        noise = self.noise and self.noise.in_units_of(scaling.std)
        power = None
        if self.method.blind and (noise is None or noise.relative or noise.gain):
            reading = Reading(*(values.new_full((len(raw),), x) for x in (math.nan, 0, 0)))
        elif noise is not None and noise.relative and noise.gain != (0, 0) and operator.regular:
            # A share refers to the clean measurement's range, which a first estimate stands in for.
            first = seen_with(reader.read(together, zero, None)[0])
            fitted = self._fitted(first).reshape(together.shape)
            reading = reader.stated(
                together, zero, noise, scaling.measured_range(fitted, reader.flat)
            )
        else:
            reading, power = reader.read(together, zero, noise)
            if noise is None:
                reading = reading._replace(sigma=self.method.believed(reading.sigma))

        seen = seen_with(reading)
        judge = self._judge(scaling, reader, together[0].numel())
        checked = check(self.method, self.tables, judge, reader, seen, _ends(raw), power)
        choices = {
            name: x.mean(0, keepdim=True) if self._probed else x for name, x in seen.choices.items()
        }
        examined = Examined(scaling, reading, checked.widening, choices, checked.verdicts)
        return examined, None if self._cut or self._probed else checked[:2]

    def observe(self, raw: np.ndarray, examined: Examined, tile: tiles.Tile) -> Observation:
        scaling = examined.scaling
        operator = self._inner(self._open if self._cut else self.operator, scaling)
        flat = operator.flat_response(self.shape, self.device)
        values = self._marked(operator, scaling.inward(tile.cut(raw), self.device, flat))
        seen = observed(operator, values, scaling.zero(flat), examined.reading)
        return replace(seen, unit=scaling.std, box=tile.view if self._cut else None)

    def signal_part(self, tile: tiles.Tile, signals: np.ndarray) -> np.ndarray:
        """What a method's result for this tile covers."""
        return tile.cut(signals)[(..., *tile.view)] if self._cut else signals

    def _marked(self, operator: Operator, values: Tensor) -> Tensor:
        """A model that takes any units would let one hot pixel set its range and its noise."""
        values = operator.marked(values)
        return without_spikes(operator, values) if self.known.any_units else values

    def _fitted(self, seen: Observation) -> Tensor:
        seen = seen.at(self.method.usable_sigma(seen.sigma))
        if self.method.calibrated:
            return seen.operator(self.method.estimate(seen)[0])
        fit = PowerLaw(seen)
        return fit.system.forward(fit.scene)

    def _scaling(self, raw: np.ndarray) -> Scaling:
        if self.known.any_units and self.known.noise:
            return units.unit_range(raw, self.operator, self.shape, self.known.noise.high)
        if self.known.scaling:
            return self.known.scaling
        if not self.operator.linear:  # the measurement's size says nothing of the signal's
            return Scaling(0, 4 * self.method.signal_size, self.method.signal_size)
        shifts = not self.method.keeps_zero
        return units.rough_scaling(
            raw, self.operator.flat_response(self.shape, self.device) if shifts else None
        )

    def _inner(self, operator: Operator, scaling: Scaling) -> Operator:
        plain = operator.linear and not self.method.blind
        return operator if plain else InUnits(operator, scaling.low, scaling.std)

    def _judge(self, scaling: Scaling, reader: Reader, size: int) -> Judge:
        known = self.known
        noise = self.known.noise
        reach = self.known.measured_range
        if known.any_units and noise:
            noise = noise.in_units_of(1 / (scaling.high - scaling.low))
        elif known.scaling and not reach and reader.operator.linear:
            ends = np.outer([scaling.low, scaling.high], [float(x) for x in reader.flat.aminmax()])
            reach = (float(ends.min()), float(ends.max())) if reader.operator.regular else None
        typical = float(self.tables.typical_range) * scaling.std, float(self.tables.typical_peak)
        return Judge(noise, scaling, reach, *typical, size, known.any_units)


def _ends(raw: np.ndarray) -> list[tuple[float, float]]:
    """The least and the most of each item, with NaN left out."""
    axes = tuple(range(1, raw.ndim))
    low, high = (f.reduce(raw, axes).astype(float).tolist() for f in (np.fmin, np.fmax))
    memory.release(raw)
    return list(zip(low, high, strict=True))
