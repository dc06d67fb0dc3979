"""Gap filling: a field with fronts that drifts through time, under clouds that hide half of it."""

import numpy as np
from scipy import ndimage
from scoring import budget, report

import dawnsi

effort, share = budget(__doc__)
rng = np.random.default_rng(0)


def sequence():
    """(time, y, x)."""
    field, drift = (
        ndimage.gaussian_filter(rng.normal(size=(24, 24)), 2.5, mode="wrap"),
        rng.normal(0, 0.6, 2),
    )
    frames = [ndimage.shift(field, step * drift, mode="grid-wrap") for step in range(8)]
    return 15 + 3 * np.tanh(2 * np.array(frames) / field.std())


clouds = "mask:missing=0.5,size=1x7x7"
examples = np.array([sequence() for _ in range(int(1500 * share))])
model = dawnsi.train(examples, clouds, noise="0.05-0.2", axes="STYX", **effort)

truth = np.array([sequence() for _ in range(int(40 * share))])
problem = dawnsi.simulate(truth, clouds, noise=0.1, axes="STYX")  # NaN under the clouds
baselines = {
    method: [
        dawnsi.solve(problem, clouds, method=method, settings={"weight": weight}, noise=0.1).mean
        for weight in (0.3, 1, 3)
    ]
    for method in ("wiener", "tv")
}
report(truth, model.solve(problem, noise=0.1), baselines, where=np.isnan(problem))
