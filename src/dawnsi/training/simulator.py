"""Fresh pairs of signal and measurement, b = A x + σ z, in inner units."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.fourier import Shape
from dawnsi.linalg import per_item
from dawnsi.noise import Noise
from dawnsi.operators import Operator
from dawnsi.training.examples import Examples, Scaling

_RANGE_PIXELS = 2**20  # of a large example, the part whose measured range stands for the whole


@dataclass(frozen=True)
class Batch:
    signal: Tensor
    measurement: Tensor
    sigma: Tensor
    clean_range: Tensor
    """max − min of the noise-free measurement of the whole example."""
    altered: Tensor
    """1 where the signal was flipped or turned, and so may be unlike any real one."""


class Simulator:
    """Draws batches of `patch`-sized items. It passes through the examples in shuffled rounds."""

    def __init__(
        self,
        examples: Examples,
        patch: Shape,
        operator: Operator,
        noise: Noise,
        scaling: Scaling,
        device: torch.device,
        seed: int,
    ) -> None:
        self.examples, self.patch, self.operator = examples, patch, operator
        self.noise, self.scaling, self.device = noise, scaling, device
        self.rng = np.random.default_rng(seed)
        self.generator = torch.Generator(device).manual_seed(seed)
        self.flat = operator.flat_response(patch, device)
        self._margin = operator.margin(len(patch))
        self._whole_range = functools.cache(self._measure_range)
        sizes = np.array([x.size for x in examples.signals])
        self._round = np.repeat(np.arange(len(sizes)), np.sqrt(sizes / sizes.min()).astype(int))
        self._queue = self._round[:0]

    @property
    def distinct(self) -> float:
        """How many patches the examples hold, side by side."""
        return self.examples.pixels / math.prod(self.patch)

    def draw(
        self, size: int, noise: Noise | None = None, alter: float = 0.0, power: float = 2
    ) -> Batch:
        """`size` items, of which a share `alter` are flipped and turned at random.

        Noise levels are stratified over the range. A `power` above 1 makes them denser at its low
        end, where the posterior changes fastest.
        """
        while len(self._queue) < size:
            self._queue = np.concatenate([self._queue, self.rng.permutation(self._round)])
        indices, self._queue = self._queue[:size].tolist(), self._queue[size:]
        altered = self.rng.random(size) < alter
        scenes = [self._scene(*item) for item in zip(indices, altered, strict=True)]
        scene = self.scaling.inward(np.stack(scenes), self.device)
        clean = self.operator.observe(scene)
        if self.examples.shapes == {self.patch}:
            clean_range = self.scaling.measured_range(clean, self.flat)
        else:
            clean_range = torch.cat([self._whole_range(index) for index in indices])
        fraction = ((self.rng.permutation(size) + self.rng.random(size)) / size) ** power
        level = (noise or self.noise).in_units_of(self.scaling.std)
        sigma = level.sigma(clean_range, clean.new_tensor(fraction))
        white = torch.randn(clean.shape, device=self.device, generator=self.generator)
        return Batch(
            signal=fourier.crop(scene, self.patch, self._margin),
            measurement=torch.addcmul(clean, per_item(sigma, clean), white),
            sigma=sigma,
            clean_range=clean_range,
            altered=clean.new_tensor(altered),
        )

    def _scene(self, index: int, altered: bool) -> np.ndarray:
        scene = self.examples.scene(index, self.patch, self._margin, self.rng)
        if not altered:
            return scene
        *flips, turn, shuffle = self.rng.random(scene.ndim + 1) < 0.5
        scene = np.flip(scene, tuple(1 + np.flatnonzero(flips)))
        if turn and scene.ndim > 2 and scene.shape[-1] == scene.shape[-2]:
            scene = scene.swapaxes(-1, -2)
        return scene[self.rng.permutation(3)] if shuffle and len(scene) == 3 else scene

    def _measure_range(self, index: int) -> Tensor:
        signal = self.examples.signals[index]
        side = round(_RANGE_PIXELS ** (1 / len(self.patch)))
        middle = (slice(max(n - side, 0) // 2, (n + side) // 2) for n in signal.shape[1:])
        clean = self.operator(self.scaling.inward(signal[(None, ..., *middle)], self.device))
        return self.scaling.measured_range(clean, self.flat)
