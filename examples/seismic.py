"""Seismic deconvolution: sparse reflectors, seen through a Ricker wavelet."""

import numpy as np
from scipy.linalg import convolution_matrix
from scoring import budget, report

import dawnsi

effort, share = budget(__doc__)
rng = np.random.default_rng(0)


def reflectivity(number):
    strong = rng.normal(0, 1, (number, 256)) * (rng.random((number, 256)) < 0.06)
    return strong + rng.normal(0, 0.03, strong.shape)


time = np.arange(-16, 17) * (np.pi * 0.1)
wavelet = (1 - 2 * time**2) * np.exp(-(time**2))
# A wavelet sums to zero, so it is no blur: any matrix will do instead.
operator = dawnsi.operators.Matrix(convolution_matrix(wavelet, 256, "same"))

model = dawnsi.train(reflectivity(int(20_000 * share)), operator, noise=0.05, **effort)
truth = reflectivity(int(100 * share))
traces = dawnsi.simulate(truth, operator, noise=0.05)


def regularised(prior, weight):
    settings = {"prior": prior, "weight": weight}
    return dawnsi.solve(traces, operator, method="map", settings=settings, noise=0.05).mean


baselines = {
    "Least squares": [regularised("tikhonov", weight) for weight in (8, 16, 32)],
    "Sparse spikes (L1)": [regularised("l1", weight) for weight in (5, 10, 20, 40)],
}
report(truth, model.solve(traces), baselines)
