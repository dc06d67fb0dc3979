"""Interpolants from a source x₀ to a target x₁."""

import math

import torch
from torch import Tensor

from dawnsi.linalg import per_item


def straight(source: Tensor, target: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """The point x_t = (1 − t) x₀ + t x₁ of Eq. 1, and its velocity x₁ − x₀ of Eq. 2."""
    return source.lerp(target, per_item(time, source)), target - source


def endpoint(point: Tensor, velocity: Tensor, time: Tensor) -> Tensor:
    """Eq. 5: x₁ = x_t + (1 − t) v."""
    return point + per_item(1 - time, point) * velocity


def antithetic(source: Tensor, *others: Tensor) -> list[Tensor]:
    """Eq. 19: the batch twice, the second time from −x₀."""
    return [torch.cat([source, -source]), *(torch.cat([x, x]) for x in others)]


def interpolant(source: Tensor, target: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """The point at `time` (N,) in [0, 1] on the way from x₀ to x₁, and its velocity per radian.

    This is the straight path (1 − t) x₀ + t x₁ of Eq. 1, divided by √(t² + (1 − t)²) and clocked
    by the angle φ = time · π/2, with tan φ = t / (1 − t):

        x = cos φ · x₀ + sin φ · x₁,    dx/dφ = cos φ · x₁ − sin φ · x₀.

    If x₁ is distributed as the Gaussian x₀, the expected velocity at any point is zero. So a
    network learns only what is not Gaussian, and few steps do not shrink the samples.
    """
    angle = per_item(time, source) * (math.pi / 2)
    cos = angle.cos()
    sin = angle.sin()
    return cos * source + sin * target, cos * target - sin * source
