"""The linear baseline: a Wiener filter, which for CT follows a filtered back-projection."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dawnsi.api.simulating import measure
from dawnsi.noise import Bands, Noise
from dawnsi.operators import Operator
from dawnsi.priors import StationaryGaussian
from dawnsi.problem import Problem

_WEIGHTS = np.geomspace(1 / 8, 8, 13).tolist()


def tuned_filter(
    examples: np.ndarray, operator: Operator, noise: Noise
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit the spectrum to `examples`, (N, C, *spatial), and pick the weight that suits them."""
    signals = torch.tensor(examples[:1000], dtype=torch.float32)
    prior = StationaryGaussian(examples.shape[1], examples.shape[2:])
    prior.fit(signals, operator.periodic)
    bands = Bands(operator, prior.shape, signals.device)

    def solve(measurement: np.ndarray, weights: list[float]) -> list[Tensor]:
        data = torch.tensor(measurement, dtype=torch.float32)
        problem = Problem(operator, data, bands.noise_level(bands.power(data)))
        return prior.posterior_means(problem, weights)

    trials = solve(measure(examples[:100], operator, noise, 0, range(100)), _WEIGHTS)
    errors = [float((x - signals[:100]).square().flatten(1).mean(1).log().mean()) for x in trials]
    best_weight = _WEIGHTS[np.argmin(errors)]
    return lambda measurement: solve(measurement, [best_weight])[0].numpy()
