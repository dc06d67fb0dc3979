"""A nonlinear instrument: a sensor that smears its input, and then saturates."""

import numpy as np
import torch
from scipy import ndimage
from scoring import budget, report

import dawnsi

effort, share = budget(__doc__)
rng = np.random.default_rng(0)
smear = dawnsi.operators.Blur(sigma=2)


def sensor(signals):
    """Any PyTorch function of (N, C, length)."""
    return torch.tanh(smear(signals))


def levels(number):
    """A level that jumps now and then, with a little wander."""
    segment = (rng.random((number, 128)) < 0.05).cumsum(1)
    jumps = np.take_along_axis(rng.normal(0, 1.2, (number, 129)), segment, 1)
    return jumps + ndimage.gaussian_filter1d(rng.normal(0, 0.3, jumps.shape), 3)


model = dawnsi.train(levels(int(20_000 * share)), sensor, noise=0.02, **effort)
truth = levels(int(200 * share))
readings = dawnsi.simulate(truth, sensor, noise=0.02, axes="SX")


def regularised(weight):
    settings = {"prior": "tv", "weight": weight}
    return dawnsi.solve(
        readings, sensor, method="map", settings=settings, noise=0.02, axes="SX"
    ).mean


baselines = {"MAP with total variation": [regularised(weight) for weight in (1, 3, 10)]}
report(truth, model.solve(readings), baselines)
