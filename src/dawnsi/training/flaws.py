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

# The fraction of items with each trait.
_GREY = 0.55
_PERTURBED_OPERATOR = 0.35
_SHOT_NOISE = 0.15
_CORRELATED_NOISE = 0.1
_QUANTISED = 0.3
_SATURATED = 0.08
_STRETCHED = 0.7

_MAX_GAIN = 200
_NOISE_ERROR = 0.05  # the relative error of the σ that a network is given


def _dark(x: Tensor, share: float) -> Tensor:
    """Whether each item's mean is under that `share` of its peak."""
    return per_item(item_mean(x) < share * x.flatten(1).amax(1), x)


class Flawed(Simulator):
    """A simulator whose noise, operator and contrast are not quite what the model is given."""

    def draw(
        self, size: int, noise: Noise | None = None, augment: float = 0.0, power: float = 2
    ) -> Batch:
        """Every item is flipped and rotated at random, since no way up is the true one."""
        batch = super().draw(size, noise, 1, power)
        clean = self._clean
        sigma = per_item(batch.sigma, batch.measurement)
        added = batch.measurement - clean
        correlated = self._bernoulli(_CORRELATED_NOISE, clean) * self._uniform(0, 1.5, clean)
        added = added + correlated * grids.smooth(added)

        level = clean - per_item(clean.flatten(1).amin(1), clean)
        mean = per_item(item_mean(level), clean) + 1e-6
        shot = self._bernoulli(_SHOT_NOISE, clean) * self._uniform(0.3, 1, clean)
        measurement = clean + added * (1 + shot * (level / mean - 1)).sqrt()
        if batch.operator.quantised:
            white = self._white()
            step = white / 255 * self._uniform(1, 2, clean)
            rounded = self._bernoulli(_QUANTISED, clean)
            measurement = measurement.lerp((measurement / step).round() * step, rounded)
            sigma = (sigma.square() + rounded * step.square() / 12).sqrt()
            top = white - self.normalisation.low / self.normalisation.std
            measurement = measurement.lerp(measurement.clamp(max=top), self._saturated)
        stated = sigma.flatten() * self.floats(np.exp(self.rng.normal(0, _NOISE_ERROR, size)))
        slope = (shot * sigma.square() / mean).flatten()
        augmented = torch.zeros_like(stated)
        return replace(
            batch, measurement=measurement, sigma=stated, slope=slope, augmented=augmented
        )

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
        self._saturated = self._bernoulli(_SATURATED if operator.local else 0, scene)
        highlights = (scene - 0.7 * white).relu()
        scene = scene + self._saturated * self._uniform(0, 4, scene) * highlights

        clean = operator.observe(scene)
        perturbed = self._bernoulli(_PERTURBED_OPERATOR, clean)
        if perturbed.any():
            actual = operator.perturbed(self.rng, len(self.patch))
            clean = clean.lerp(actual.observe(scene), perturbed)
        if operator.local:  # faint points on a dark background fill the range once they are scaled
            peak = per_item(clean.flatten(1).amax(1), clean) + 1e-6
            gain = (self._uniform(0.3, 1.4, clean) * white / peak).clamp(1, _MAX_GAIN)
            gain = torch.where(_dark(clean, 0.25), gain, 1)
            scene = gain * scene
            clean = gain * clean
        self._clean = clean
        return fourier.crop(scene, self.patch, margin), clean

    def _stretched(self, scene: Tensor) -> Tensor:
        """Stretch the contrast as a solve does: the blurred picture fills the range.

        The sharp picture then exceeds that range.
        """
        low, high = (per_item(x, scene) for x in grids.smooth(scene, 2).flatten(1).aminmax(dim=1))
        white = self._white()
        gain = (self._uniform(0.6, 1.3, scene) * white / (high - low + 1e-6)).clamp(max=4)
        room = white - gain * (high - low)
        black = -self.normalisation.low / self.normalisation.std
        floor = black + room * self._uniform(0, 1, scene).square()
        chosen = self._bernoulli(_STRETCHED, scene).where(~_dark(scene, 0.05), 0)
        return scene.lerp(floor + gain * (scene - low), chosen)

    def _white(self) -> float:
        """The span from black to white, in normalised units."""
        return 1 / self.normalisation.std

    def _uniform(self, low: float, high: float, like: Tensor) -> Tensor:
        return per_item(self.floats(self.rng.uniform(low, high, len(like))), like)

    def _bernoulli(self, probability: float, like: Tensor) -> Tensor:
        """1 or 0 for each item, in a shape that broadcasts against `like`."""
        return (self._uniform(0, 1, like) < probability).to(like.dtype)
