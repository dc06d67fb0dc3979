"""What `resolve` decides, once for a whole stack of measurements."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dawnsi.errors import InputError
from dawnsi.hardware import chunk_size
from dawnsi.inference.solver import Solver
from dawnsi.inference.tiling import Tiling, tile_pixels
from dawnsi.noise import Noise
from dawnsi.noise.defects import MIN_PIXELS
from dawnsi.operators import Space


@dataclass(frozen=True)
class Options:
    noise: Noise | np.ndarray | None = None
    """As stated; or a std for each measurement, in its units; or None to estimate it."""
    force: bool = False
    """Give results even for measurements that are refused."""
    tile: int | None = None
    """The side of a tile. With None, it suits the memory at hand."""

    @property
    def estimates_noise(self) -> bool:
        return self.noise is None or (isinstance(self.noise, Noise) and not self.noise.is_complete)

    @classmethod
    def parse(cls, noise: Any, force: bool = False, tile: int | None = None) -> "Options":
        """From the arguments of `solve`, whose noise may be "auto"."""
        if tile is not None and tile < 1:
            raise InputError(f"A tile's side must be 1 or more, not {tile}.")
        estimated = isinstance(noise, str) and noise == "auto"
        return cls(None if estimated else Noise.parse_level(noise), force, tile)


@dataclass(frozen=True)
class Plan:
    """A solver whose operator is resolved, for measurements of one size."""

    solver: Solver
    options: Options
    measured: Space
    signal: Space
    by_channel: bool = False
    """Whether each channel is solved on its own, as an item."""

    @functools.cached_property
    def tile_pixels(self) -> int:
        ndim = len(self.signal.shape)
        if self.options.tile is None:
            return tile_pixels(ndim, self.solver.device)
        return self.options.tile**ndim

    @functools.cached_property
    def tiling(self) -> Tiling:
        return Tiling.of(
            self.solver.operator,
            self.measured.shape,
            self.signal.shape,
            self.solver.method.receptive_field if self.solver.method.any_size else 0,
            self.tile_pixels,
        )

    @property
    def models_camera(self) -> bool:
        """Whether the measurements are pictures whose defects and noise are modelled in full.

        A model that was trained for one instrument knows only the noise of its training.
        """
        solver = self.solver
        operator = solver.operator
        is_general = solver.training is None or solver.scale_invariant
        is_picture = operator.local and not operator.has_missing and len(self.signal.shape) > 1
        return is_general and is_picture and math.prod(self.signal.shape) >= MIN_PIXELS

    @property
    def batch_size(self) -> int:
        """The items that are solved at once."""
        if self.solver.scale_invariant or not self.tiling.is_whole:
            return 1
        return chunk_size(math.prod(self.signal.shape), self.solver.device)

    def items_of(self, measurements: np.ndarray) -> np.ndarray:
        """(N, C, *spatial) as the items that are solved."""
        if self.by_channel:
            return measurements.reshape(-1, 1, *measurements.shape[2:])
        return measurements
