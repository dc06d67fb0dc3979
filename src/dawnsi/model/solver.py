"""A method and an operator, ready to solve in the user's units and layout."""

import copy
import math
from typing import Any, Self

import numpy as np
import torch

from dawnsi import memory
from dawnsi.errors import InputError, NotApplicableError, format_shape
from dawnsi.fourier import Shape
from dawnsi.hardware import pick_device
from dawnsi.layout import Layout, as_array
from dawnsi.methods import Method
from dawnsi.methods.settings import flattened
from dawnsi.model.examiner import Examiner, Knowledge
from dawnsi.model.settling import channels_differ, settled
from dawnsi.model.solution import BatchSolution, ByChannel
from dawnsi.model.tiles import tile_pixels
from dawnsi.noise import Noise, NoiseLike
from dawnsi.operators import Family, Function, Operator
from dawnsi.posterior import Posterior
from dawnsi.specs import OperatorLike, as_operator
from dawnsi.training import Progress, no_progress
from dawnsi.uncertainty import Calibration

MAX_WHOLE = 2**25
"""The most pixels in a signal that cannot be cut into tiles."""
_SMALLEST_TILE = 2**12


class Solver:
    """One of the methods that need no training. A trained `Model` is a solver too."""

    def __init__(self, method: Method, operator: Operator, known: Knowledge) -> None:
        self.method = method
        self.operator = operator
        self._known = known

    @classmethod
    def untrained(cls, method: Method, operator: Operator, device: str | None = None) -> "Solver":
        return cls(method, operator, Knowledge(Calibration(1).to(pick_device(device))))

    @property
    def ndim(self) -> int | None:
        """The number of the signal's spatial axes, if it is settled."""
        return self.operator.ndim

    @property
    def measured_ndim(self) -> int | None:
        return self.operator.measured_ndim(self.ndim)

    @property
    def settings(self) -> dict[str, Any]:
        return flattened(self.method.settings)

    @property
    def trained_noise(self) -> Noise | None:
        """The range that it was made ready for, if there is one."""
        return self._known.noise

    def usual_axes(self, ndim: int) -> str | None:
        """Rows of a few numbers are vectors, not one series in colour."""
        vectors = self.measured_ndim == 1 and (self._signal or (1,))[0] == 1
        return "SX" if ndim == 2 and vectors and not self.operator.regular else None

    def adjusted(self, **changes: Any) -> Self:
        """The same solver with other settings, as in `adjusted(steps=8)`."""
        twin = copy.copy(self)
        twin.method = self.method.adjusted(changes)
        return twin

    def using(self, operator: OperatorLike | None) -> Self:
        """The same solver for another operator. Whether it can serve is checked on solving."""
        if operator is None:
            return self
        twin = copy.copy(self)
        twin.operator = as_operator(operator)
        return twin

    def settled(self, batch: np.ndarray) -> Self:
        """With all that the operator leaves open settled for `batch`, (N, C, *spatial)."""
        operator = settled(self.operator, batch, self._signal)
        if isinstance(operator, Family):
            raise operator.refusal()
        if cause := self.method.objection(operator):
            raise InputError(cause)
        return self if operator is self.operator else self.using(operator)

    def solve(
        self,
        measurement: Any,
        noise: "NoiseLike" = "auto",
        *,
        operator: OperatorLike | None = None,
        axes: str | None = None,
        force: bool = False,
        tile: int | None = None,
        progress: Progress = no_progress,
    ) -> Posterior:
        """The posterior for one measurement, or for many along a leading axis. NaN is missing.

        Args:
            noise: "auto" estimates it from each measurement; or state it, as "5%" or "poisson".
            operator: For a model of a family or a prior: the one that took this measurement.
            axes: The meaning of the array's axes, such as "SYX", where its shape leaves it open.
            force: Give results even where the model does not apply. They cannot be trusted.
            tile: The side of the tiles for a large picture. The default suits the memory at hand.

        Raises:
            NotApplicableError: The model does not apply to the measurement, or to most of many.
        """
        solver = self.using(operator)
        array = as_array(measurement, "The measurement", holes=True)
        layout = Layout.of(array.shape, axes or solver.usual_axes(array.ndim), solver.measured_ndim)
        posterior = solver.settled(layout.to_batch(array)).solve_part(
            array, layout, noise, force, tile, progress, template=measurement
        )
        if not force:
            check_refusals(posterior.verdicts)
        return posterior

    def solve_part(
        self,
        array: np.ndarray,
        layout: Layout,
        noise: "NoiseLike",
        force: bool,
        tile: int | None,
        progress: Progress,
        template: Any = None,
        first: int = 0,
    ) -> Posterior:
        """As `solve`, once settled, for the items from number `first` on of a longer stream."""
        batch = layout.to_batch(array)
        level = None if isinstance(noise, str) and noise == "auto" else Noise.parse_level(noise)
        channels, *shape = self._checked_signal(batch.shape, layout)
        if np.isnan(np.fmax.reduce(batch, tuple(range(1, batch.ndim)))).any():
            raise InputError("A measurement is missing altogether: all its values are NaN.")
        signals = layout.for_signals(len(shape), channels)
        split = channels > 1 and self._by_channel(batch)
        pixels = tile_pixels(len(shape), self._known.tables.log_sigma.device)
        pixels = pixels if tile is None else max(tile, 1) ** len(shape)

        def allocate(dtype: Any, on_disk: bool = False) -> np.ndarray:
            if split:
                return memory.allocate((len(batch) * channels, 1, *shape), dtype, on_disk)
            named = signals.from_batch(np.broadcast_to(0, (len(batch), channels, *shape)))
            return signals.to_batch(memory.allocate(named.shape, dtype, on_disk))

        while True:
            examiner = Examiner(
                self.method,
                self._known,
                self.operator,
                batch.shape[2:],
                tuple(shape),
                pixels,
                level,
            )
            try:
                raw = batch.reshape(-1, 1, *batch.shape[2:]) if split else batch
                solution = BatchSolution(examiner, raw, allocate, force, progress)
                break
            except torch.OutOfMemoryError:
                pixels = min(pixels, math.prod(shape)) // 2
                if pixels < _SMALLEST_TILE or not self.operator.local:
                    raise MemoryError from None
        whole = ByChannel(solution, channels) if split else solution
        return Posterior(whole, signals, template, self.operator, first)

    def info(self) -> dict[str, Any]:
        bars = "calibrated" if self.method.calibrated else "not calibrated"
        return {
            "method": self.method.name,
            "operator": self.operator.spec(),
            "error bars": bars if self.method.uncertain else "none",
        }

    @property
    def _signal(self) -> Shape | None:
        """(C, *spatial), if only one size can be solved."""
        return None

    def _by_channel(self, batch: np.ndarray) -> bool:
        """Whether to solve each channel on its own, as suits stains and not colours."""
        free = self._known.any_units or not self._known.scaling
        if not free or isinstance(self.operator, Function) or not self.operator.regular:
            return False
        return batch.shape[1] != 3 or not self._takes_colour or channels_differ(batch)

    @property
    def _takes_colour(self) -> bool:
        return True

    def _checked_signal(self, batch: Shape, layout: Layout) -> Shape:
        shape = self.operator.signal_shape(batch[2:])
        if len(shape) > 1 and min(shape) < 4:
            raise InputError(
                f"{format_shape(shape)} is too small: each side needs 4 pixels. If an axis counts "
                "planes or colours, name it S or C in --axes."
            )
        cuttable = self.operator.local and self.method.reach
        if math.prod(shape) > MAX_WHOLE and not cuttable:
            raise InputError(
                f"With {self.method.name} and this operator, a signal is solved whole, and "
                f"{format_shape(shape)} is past the limit of {MAX_WHOLE:,} pixels. Crop it or bin "
                "it."
            )
        return getattr(self.operator, "channels", batch[1]), *shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.method.name}, {self.operator.spec()})"


def check_refusals(verdicts: list[Any]) -> None:
    refused = [verdict for verdict in verdicts if verdict.status == "refused"]
    if 2 * len(refused) > len(verdicts):
        which = f"{len(refused)} of the {len(verdicts)} measurements"
        raise NotApplicableError(
            f"The model does not apply to {which if len(verdicts) > 1 else 'this measurement'}. "
            f"{refused[0].reason} To go on regardless, use --force (force=True)."
        )
