"""Fresh pairs of signal and measurement, b = h(x) + noise, in normalised units."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dawnsi import fourier, hardware
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.hardware import upload
from dawnsi.linalg import per_item
from dawnsi.noise import Noise, NoiseEstimate
from dawnsi.normalisation import Normalisation
from dawnsi.operators import Operator
from dawnsi.problem import Problem
from dawnsi.training.examples import Examples

_RANGE_PIXELS = 2**20  # of a large example, the part whose measured range stands for the whole
_MAX_RESIDENT_VALUES = 2**27  # of the examples, for them to be kept on a GPU


@dataclass(frozen=True)
class Batch:
    """Signals and their noisy measurements, each (N, C, *spatial), with σ as (N,)."""

    signal: Tensor
    measurement: Tensor
    """NaN where it is missing."""
    sigma: Tensor
    clean_range: Tensor
    """max − min of the noise-free measurement of the whole example."""
    augmented: Tensor
    """1 where the signal was flipped or rotated, and so may be unlike any real one."""
    operator: Any = None
    slope: Tensor | None = None
    """How the noise's variance grows with the measured value."""
    share: tuple[int, int] = (0, 1)
    """(r, n): these are items r, r + n, r + 2n… of a batch that n processes share."""

    @functools.cached_property
    def problem(self) -> Problem:
        if self.slope is None and self.operator.linear and not self.operator.has_missing:
            return Problem(self.operator, self.measurement, self.sigma)
        slope = torch.zeros_like(self.sigma) if self.slope is None else self.slope
        centre = self.measurement.flatten(1).nanmean(1)
        return Problem.of(
            self.operator, self.measurement, 0, NoiseEstimate(self.sigma, slope, centre)
        )

    def shard(self, rank: int, ranks: int) -> "Batch":
        """The items of one of `ranks` processes."""
        tensors = {k: v[rank::ranks] for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **tensors, share=(rank, ranks))


class Simulator:
    """Draws batches of `patch`-sized items. It passes through the examples in shuffled epochs."""

    def __init__(
        self,
        examples: Examples,
        patch: Shape,
        operator: Operator,
        noise: Noise,
        normalisation: Normalisation,
        device: torch.device,
        seed: int,
    ) -> None:
        self.examples = examples
        self.patch = patch
        self.operator = operator
        self.noise = noise
        self.normalisation = normalisation
        self.device = device
        self.rng = np.random.default_rng(seed)
        self.generator = torch.Generator(device).manual_seed(seed)
        self._whole_range = functools.cache(self._measure_range)
        sizes = np.array([x.size for x in examples.signals])
        self._epoch = np.repeat(np.arange(len(sizes)), np.sqrt(sizes / sizes.min()).astype(int))
        self.queue = self._epoch[:0]

    @functools.cached_property
    def flat(self) -> Tensor:
        return self.operator.flat_response(self.patch, self.device)

    @property
    def distinct(self) -> float:
        """How many patches the examples hold, side by side."""
        return self.examples.pixels / math.prod(self.patch)

    @torch.no_grad()
    def draw(
        self, size: int, noise: Noise | None = None, augment: float = 0.0, power: float = 2
    ) -> Batch:
        """`size` items, of which a fraction `augment` are flipped and rotated at random.

        Noise levels are stratified over the range. A `power` above 1 makes them denser at its low
        end, where the posterior changes fastest.
        """
        while len(self.queue) < size:
            self.queue = np.concatenate([self.queue, self.rng.permutation(self._epoch)])
        indices = self.queue[:size].tolist()
        self.queue = self.queue[size:]
        operator = self.operator.draw(self.rng, self.patch)
        augmented = self.rng.random(size) < augment
        signal, clean = self.measure(operator, indices, augmented)
        if self.operator.is_family:
            flat = operator.flat_response(self.patch, self.device)
        else:
            flat = self.flat
        level = (noise or self.noise).in_units_of(self.normalisation.std)
        whole = self.examples.shapes == {self.patch}
        if whole and clean[0].numel() < 16:  # so few values have no range of their own
            clean_range = self._set_range.expand(size)
        elif whole or not self.noise.relative:
            clean_range = self.normalisation.measured_range(clean, flat)
        else:
            clean_range = torch.cat([self._whole_range(index) for index in indices])
        fraction = self.floats((self.rng.permutation(size) + self.rng.random(size)) / size) ** power
        reading = clean + self.normalisation.zero(flat) if level.gain else clean
        added, sigma = level.draw(reading, clean_range, fraction, self.generator)
        measurement = clean + added
        for item in measurement:
            missing = operator.draw_missing(self.rng, spatial_shape(clean))
            if missing is None:
                break
            item[:, torch.from_numpy(missing)] = torch.nan
        slope = level.slope(fraction) if level.gain else None
        return Batch(
            signal, measurement, sigma, clean_range, self.floats(augmented), operator, slope
        )

    def measure(
        self, operator: Operator, indices: list[int], augmented: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """The signals, and their clean measurements."""
        margin = operator.scene_margin(len(self.patch))
        scene = self.scenes(indices, augmented, margin)
        return fourier.crop(scene, self.patch, margin), operator.observe(scene)

    def scenes(self, indices: list[int], augmented: Any, margin: Shape) -> Tensor:
        """A patch of each of these examples, with `margin` more pixels on every side."""
        if not any(margin) and self._resident is not None:
            scenes = self._resident[upload(indices, self.device)]
        else:
            cut = [self.examples.scene(index, self.patch, margin, self.rng) for index in indices]
            scenes = self.normalisation.normalise(np.stack(cut), self.device)
        return self._augmented(scenes, augmented, margin) if any(augmented) else scenes

    def floats(self, values: Any) -> Tensor:
        return upload(values, self.device, torch.float32)

    @functools.cached_property
    def _resident(self) -> Tensor | None:
        """All the examples, on a GPU, if each is one patch. Others are cut on the host."""
        examples = self.examples
        fits = (
            examples.shapes == {self.patch}
            and examples.pixels * examples.channels <= _MAX_RESIDENT_VALUES
        )
        if not (fits and hardware.queued(self.device)):
            return None
        return self.normalisation.normalise(np.stack(examples.signals), self.device)

    def _augmented(self, scenes: Tensor, augmented: Any, margin: Shape) -> Tensor:
        if self.is_vector:
            return scenes
        coins = (self.rng.random((scenes.ndim, len(scenes))) < 0.5) & augmented
        transpose, shuffle, *flips = (per_item(x, scenes) for x in upload(coins, self.device))
        for axis, flip in enumerate(flips, start=2):
            scenes = scenes.flip(axis).where(flip, scenes)
        if len(flips) > 1 and self.patch[-1] == self.patch[-2] and margin[-1] == margin[-2]:
            scenes = scenes.mT.where(transpose, scenes).contiguous()
        if scenes.shape[1] == 3:
            order = upload(self.rng.random(scenes.shape[:2]).argsort(), self.device)
            rows = torch.arange(len(scenes), device=self.device)[:, None]
            scenes = scenes[rows, order].where(shuffle, scenes)
        return scenes

    @property
    def is_vector(self) -> bool:
        """Whether the signal is a plain list of numbers, in which neighbours need not be alike."""
        max_length = 15 if self.operator.gridded else 64
        return len(self.patch) == 1 and self.patch[0] <= max_length

    @functools.cached_property
    def _set_range(self) -> Tensor:
        """max − min over the clean measurements of all examples, or the first 1,024."""
        some = list(range(min(len(self.examples), 1024)))
        clean = self.measure(self.operator, some, np.zeros(len(some), bool))[1]
        return self.normalisation.measured_range(clean.flatten()[None], self.flat.new_zeros(()))

    def _measure_range(self, index: int) -> Tensor:
        """max − min of one example's clean measurement; for a large one, of its middle."""
        signal = self.examples.signals[index]
        operator = self.operator.draw(np.random.default_rng(0), self.patch)
        ndim = len(self.patch)
        side = round(_RANGE_PIXELS ** (1 / ndim))
        strides = operator.sampling_stride(ndim) or (1,) * ndim
        box = []
        for n, stride in zip(signal.shape[1:], strides, strict=True):
            start = max(n - side, 0) // 2
            length = min(n, side) // stride * stride
            box.append(slice(start, start + length))
        clean = operator(self.normalisation.normalise(signal[(None, ..., *box)], self.device))
        return self.normalisation.measured_range(clean, clean.new_ones(()))


class Pairs(Simulator):
    """Draws from given measurements, one for each example, in place of an operator."""

    def __init__(self, measurements: Examples, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.measurements = measurements

    def measure(
        self, operator: Operator, indices: list[int], augmented: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        seed = self.rng.integers(2**62)
        alike = self.measurements.shapes == self.examples.shapes

        def patches(examples: Examples, patch: Shape) -> np.ndarray:
            rng = np.random.default_rng(seed)  # the same places in both
            return np.stack([examples.scene(i, patch, (0,) * len(patch), rng) for i in indices])

        measured_patch = self.patch if alike else min(self.measurements.shapes)
        measured = patches(self.measurements, measured_patch)
        signal = self.normalisation.normalise(patches(self.examples, self.patch), self.device)
        augmented[:] = False
        return signal, self.normalisation.normalise(measured, self.device, self.flat)

    def _measure_range(self, index: int) -> Tensor:
        span = float(np.ptp(self.measurements.signals[index].astype(float)))
        return torch.tensor([span / self.normalisation.std], device=self.device)
