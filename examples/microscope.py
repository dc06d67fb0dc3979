"""3D deconvolution: stained blobs in a wide-field stack, with photon noise."""

import numpy as np
from scipy import ndimage
from scoring import budget, report

import dawnsi

effort, share = budget(__doc__)
rng = np.random.default_rng(0)


def specimen(shape):
    """Photons a voxel, as (z, y, x)."""
    field, stain = (ndimage.gaussian_filter(rng.normal(size=shape), width) for width in (2, 4))
    blobs = 1 / (1 + np.exp(-6 * (field / field.std() - 1)))
    return 5 + 150 * blobs * np.exp(0.25 * stain / stain.std())


blur, photons = dawnsi.operators.Blur(sigma=(2, 1, 1)), "poisson:gain=1"
examples = [specimen((32, 48, 48)) for _ in range(max(int(100 * share), 2))]
model = dawnsi.train(examples, blur, noise="poisson:gain=0.5-2", **effort)

truth = specimen((32, 64, 64) if share == 1 else (8, 16, 16))
stack = dawnsi.simulate(truth, blur, noise=photons)


def classical(method, **settings):
    return dawnsi.solve(stack, blur, method=method, settings=settings, noise=photons).mean


baselines = {
    "Richardson-Lucy": [classical("richardson-lucy", steps=steps) for steps in (5, 8, 12, 20)],
    "Total variation": [classical("tv", weight=weight) for weight in (0.3, 0.6, 1, 2)],
}
report(truth, model.solve(stack), baselines)
