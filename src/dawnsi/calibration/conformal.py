"""From the errors on held-out examples to the entries of the calibration tables."""

import math

import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.calibration.tables import FREQUENCIES, GROUPS, SCORES, scale_weights
from dawnsi.fourier import spatial_shape


def conformal_quantiles(error: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """Split-conformal quantiles of |error| / std, in groups of pixels with a similar std.

    Returns each group's median log std, and the table (scores, groups). The entry for level p is
    the ⌈(n + 1) p⌉-th smallest of a group's n ratios.
    """
    error = error.flatten()
    std = std.flatten()
    if len(std) < GROUPS:
        error = error.repeat(GROUPS)
        std = std.repeat(GROUPS)
    size = len(std) // GROUPS
    order = std.argsort()[-size * GROUPS :].reshape(GROUPS, size)
    ratios = (error.abs() / std)[order].sort(dim=1).values
    ranks = (torch.erf(SCORES / math.sqrt(2)) * (size + 1)).ceil().long().clamp(1, size) - 1
    return std[order[:, size // 2]].log(), ratios[:, ranks.to(std.device)].T


def scale_gains(error: Tensor, deviation: Tensor) -> Tensor:
    """The gains that give `deviation` the total energy of `error` at each calibrated scale."""
    weights = scale_weights(
        spatial_shape(error), torch.eye(len(FREQUENCIES), device=error.device)
    ).flatten(0, -2)
    wanted, found = (fourier.dct(x).square().sum((0, 1)).flatten() for x in (error, deviation))
    wanted = wanted @ weights
    gains = torch.ones_like(wanted)
    steady = 1e-6 * wanted.sum() + 1e-30
    for _ in range(4):  # neighbouring scales overlap, so one ratio is not enough
        reached = (found * (weights @ gains).square()) @ weights
        gains = (gains * ((wanted + steady) / (reached + steady)).sqrt()).clamp(0.1, 4)
    return gains
