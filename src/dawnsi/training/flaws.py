"""Measurements with the flaws of real ones, for models that must cope with whatever comes.

The examples lie in [0, 1], as a measurement does once such a model has scaled it.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dawnsi import fourier, grids
from dawnsi.linalg import item_mean, per_item
from dawnsi.noise import Noise
from dawnsi.operators import Operator
from dawnsi.training.simulator import Batch, Simulator

_GREY, _MISTAKEN, _PHOTONS, _GRAINY, _ROUNDED, _GLARING = 0.55, 0.35, 0.15, 0.1, 0.3, 0.08
"""The share of items with each trait."""
_STRETCHED = 0.7
_MOST_GAIN = 200
_NOISE_ERROR = 0.05


def _dark(x: Tensor, share: float) -> Tensor:
    """Whether each item's mean is under that `share` of its peak."""
    return per_item(item_mean(x) < share * x.flatten(1).amax(1), x)


class Flawed(Simulator):
    def draw(
        self, size: int, noise: Noise | None = None, augment: float = 0.0, power: float = 2
    ) -> Batch:
        """Every item is flipped and turned at random, since no way up is the true one."""
        batch = super().draw(size, noise, 1, power)
        clean = self._clean
        sigma = per_item(batch.sigma, batch.measurement)
        added = batch.measurement - clean
        added = added + self._some(_GRAINY, clean) * self._uniform(0, 1.5, clean) * grids.smooth(
            added
        )

        level = clean - per_item(clean.flatten(1).amin(1), clean)
        mean = per_item(item_mean(level), clean) + 1e-6
        shot = self._some(_PHOTONS, clean) * self._uniform(0.3, 1, clean)
        measurement = clean + added * (1 + shot * (level / mean - 1)).sqrt()
        if batch.operator.quantised:
            white = self._white()
            step = white / 255 * self._uniform(1, 2, clean)
            rounded = self._some(_ROUNDED, clean)
            measurement = measurement.lerp((measurement / step).round() * step, rounded)
            sigma = (sigma.square() + rounded * step.square() / 12).sqrt()
            top = white - self.normalisation.low / self.normalisation.std
            measurement = measurement.lerp(measurement.clamp(max=top), self._glaring)
        told = sigma.flatten() * self.floats(np.exp(self.rng.normal(0, _NOISE_ERROR, size)))
        slope = (shot * sigma.square() / mean).flatten()
        return replace(batch, measurement=measurement, sigma=told, slope=slope, augmented=0 * told)

    def measure(
        self, operator: Operator, indices: list[int], augmented: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        margin = operator.scene_margin(len(self.patch))
        white = self._white()
        scene = self.scenes(indices, augmented, margin)
        if scene.shape[1] > 1 and self.rng.random() < _GREY:
            mix = self.floats(self.rng.dirichlet([2] * scene.shape[1]))
            scene = torch.einsum("nc...,c->n...", scene, mix)[:, None]
        scene = scene * self._uniform(-0.6, 0.2, scene).exp()
        if operator.local:
            scene = self._stretched(scene)
        self._glaring = self._some(_GLARING * operator.local, scene)
        scene = scene + self._glaring * self._uniform(0, 4, scene) * (scene - 0.7 * white).relu()

        clean = operator.observe(scene)
        if (wrong := self._some(_MISTAKEN, clean)).any():
            clean = clean.lerp(operator.perturbed(self.rng, len(self.patch)).observe(scene), wrong)
        if operator.local:  # faint points on a dark ground fill the range once they are scaled
            peak = per_item(clean.flatten(1).amax(1), clean) + 1e-6
            gain = torch.where(
                _dark(clean, 0.25),
                (self._uniform(0.3, 1.4, clean) * white / peak).clamp(1, _MOST_GAIN),
                1,
            )
            scene = gain * scene
            clean = gain * clean
        self._clean = clean
        return fourier.crop(scene, self.patch, margin), clean

    def _stretched(self, scene: Tensor) -> Tensor:
        """A solve stretches the blurred picture over the range, which the sharp one then passes."""
        low, high = (per_item(x, scene) for x in grids.smooth(scene, 2).flatten(1).aminmax(dim=1))
        white = self._white()
        gain = (self._uniform(0.6, 1.3, scene) * white / (high - low + 1e-6)).clamp(max=4)
        room = white - gain * (high - low)
        floor = (
            room * self._uniform(0, 1, scene).square()
            - self.normalisation.low / self.normalisation.std
        )
        chosen = self._some(_STRETCHED, scene) * ~_dark(scene, 0.05)
        return scene.lerp(floor + gain * (scene - low), chosen)

    def _white(self) -> float:
        return 1 / self.normalisation.std

    def _uniform(self, low: float, high: float, like: Tensor) -> Tensor:
        return per_item(self.floats(self.rng.uniform(low, high, len(like))), like)

    def _some(self, share: float, like: Tensor) -> Tensor:
        return (self._uniform(0, 1, like) < share).to(like.dtype)
