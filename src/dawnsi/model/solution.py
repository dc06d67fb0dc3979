"""A model's posterior for a batch of measurements, worked out chunk by chunk."""

import math

import numpy as np
import torch
from torch import Tensor

from dawnsi.hardware import chunks
from dawnsi.noise import Noise
from dawnsi.training import Progress
from dawnsi.uncertainty import Applicability


class ModelSolution:
    """Implements `posterior.Solution`. `raw` is (N, C, *spatial), in the user's units."""

    @torch.no_grad()
    def __init__(
        self,
        check: Applicability,
        raw: np.ndarray,
        noise: Noise | None,
        force: bool,
        progress: Progress,
    ) -> None:
        self._check, self._progress, self._device = check, progress, check.flat.device
        self._dtype = np.result_type(raw.dtype, np.float32)
        self._pixels = math.prod(check.shape)
        parts, measurements, sigmas = [], [], []
        for part in chunks(len(raw), self._pixels, self._device):
            measurement = check.scaling.inward(raw[part], self._device, check.flat)
            sigmas.append(self._noise_level(measurement, noise))
            parts.append(check.solve(raw[part], measurement, sigmas[-1]))
            measurements.append(measurement)
            progress("Solving", part.stop / len(raw))

        self.verdicts = [verdict for part in parts for verdict in part.verdicts]
        self._measurement = torch.cat(measurements)
        self._std, self._sigma, self._widening, self._mean = (
            torch.cat([getattr(part, name) for part in parts])
            for name in ("std", "sigma", "widening", "mean")
        )
        if not force:
            refused = [i for i, verdict in enumerate(self.verdicts) if verdict.status == "refused"]
            self._mean[refused] = self._widening[refused] = torch.nan
        self.mean = check.scaling.outward(self._mean, self._dtype)
        self.std = self._spread(self._std * self._widening) if check.method.uncertain else None
        self.noise = self._spread(torch.cat(sigmas))

    @torch.no_grad()
    def half_width(self, level: float) -> np.ndarray:
        widths = [
            self._check.tables.half_width(self._std[part], self._sigma[part], level)
            for part in chunks(len(self._std), self._pixels, self._device)
        ]
        return self._spread(torch.cat(widths) * self._widening)

    @torch.no_grad()
    def samples(self, items: range, draws: range, seed: int) -> np.ndarray:
        shape, generator = self.mean.shape[1:], torch.Generator()
        result = np.empty((len(items), len(draws), *shape), self._dtype)
        for rows in chunks(len(items), self._pixels * len(draws), self._device):
            chosen = slice(items[rows].start, items[rows].stop)
            given = self._measurement[chosen], (sigma := self._sigma[chosen]), self._mean[chosen]
            for columns in chunks(len(draws), self._pixels, self._device):
                white = torch.empty(len(sigma), len(draws[columns]), *shape)
                for item, row in zip(items[rows], white, strict=True):
                    for draw, target in zip(draws[columns], row, strict=True):
                        generator.manual_seed(hash((seed, item, draw)) % 2**32)
                        target.normal_(generator=generator)
                own = self._check.method.deviations(*given, white.to(self._device))
                deviations = self._check.tables.deviations(own, sigma)
                spread = self._spread(deviations * self._widening[chosen, None])
                result[rows, columns] = self.mean[chosen, None] + spread
                done = rows.start + len(sigma) * columns.stop / len(draws)
                self._progress("Sampling", done / len(items))
        return result

    def _noise_level(self, measurement: Tensor, noise: Noise | None) -> Tensor:
        """A share refers to the clean measurement's range, which a first estimate stands in for."""
        check = self._check
        if noise is not None and not noise.relative:
            return measurement.new_full((len(measurement),), noise.low / check.scaling.std)
        sigma = check.bands.noise_level(measurement)
        if noise is None:
            return sigma
        mean, _ = check.method.estimate(measurement, sigma)
        return noise.sigma(check.scaling.measured_range(check.method.operator(mean), check.flat))

    def _spread(self, values: Tensor) -> np.ndarray:
        """Differences between signals, in the user's units."""
        return np.multiply(values.cpu().numpy(), self._check.scaling.std, dtype=self._dtype)
