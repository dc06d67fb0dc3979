"""Accuracy, one score an item, computed as the paper's tables were."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


def _mean_square(x: np.ndarray) -> np.ndarray:
    return np.square(x).reshape(len(x), -1).mean(1)


def _relative_norm(error: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """‖error‖ / ‖reference‖ for each item, or NaN where the reference is zero."""
    power = _mean_square(reference)
    return np.sqrt(_mean_square(error) / np.where(power > 0, power, np.nan))


def psnr(truth: np.ndarray, estimate: np.ndarray, peak: np.ndarray | float) -> np.ndarray:
    """Eq. 29 with a stated peak. A perfect estimate scores 200 dB."""
    return -10 * np.log10(np.maximum(_mean_square(estimate - truth) / np.square(peak), 1e-20))


def ssim(truth: np.ndarray, estimate: np.ndarray, peak: np.ndarray) -> np.ndarray:
    """Eq. 28 with scikit-image's defaults, and a smaller window where a side is under 7."""
    from skimage.metrics import structural_similarity

    window = min(7, (min(truth.shape[2:]) - 1) // 2 * 2 + 1)
    if window < 3:
        return np.full(len(truth), np.nan)
    return np.array(
        [
            structural_similarity(a, b, win_size=window, data_range=span, channel_axis=0)
            for a, b, span in zip(truth, estimate, peak, strict=True)
        ]
    )


@dataclass(frozen=True)
class Reference:
    """The span of a set of true signals, and its mean and std in each channel."""

    low: float
    high: float
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def of(cls, batches: Sequence[np.ndarray]) -> "Reference":
        values = np.concatenate([x.swapaxes(0, 1).reshape(x.shape[1], -1) for x in batches], axis=1)
        shape = (-1, *[1] * (batches[0].ndim - 2))
        mean = np.mean(values, axis=1, dtype=float).reshape(shape)
        std = np.std(values, axis=1, dtype=float).reshape(shape)
        return cls(float(values.min()), float(values.max()), mean, np.where(std > 0, std, 1))

    def scores(
        self,
        truth: np.ndarray,
        estimate: np.ndarray,
        measurement: np.ndarray,
        operator: Callable[[Tensor], Tensor] | None,
    ) -> dict[str, np.ndarray]:
        """Every metric. PSNR and SSIM see the estimate clipped to the span, less its minimum."""

        def forward(signals: np.ndarray) -> np.ndarray:
            if operator is None:
                return np.full(measurement.shape, np.nan)
            return operator(torch.tensor(signals, dtype=torch.float32)).detach().double().numpy()

        truth = truth.astype(float)
        estimate = estimate.astype(float)
        span = self.high - self.low
        clipped = estimate.clip(self.low, self.high) - self.low
        peak = np.ptp(truth.reshape(len(truth), -1), axis=1)
        peak = np.where(peak > 0, peak, span or 1)
        clean = forward(truth)
        linear = getattr(operator, "linear", True)
        error = forward(estimate - truth) if linear else forward(estimate) - clean
        clean_standardised = forward((truth - self.mean) / self.std)
        error_standardised = forward((estimate - truth) / self.std)
        misfit_standardised = _relative_norm(error_standardised, clean_standardised)
        if not linear:
            misfit_standardised = np.full_like(misfit_standardised, np.nan)
        residual = np.where(np.isnan(measurement), 0, clean + error - measurement)
        return {
            "psnr": psnr(truth - self.low, clipped, peak),
            "psnr_fixed_peak": psnr(truth - self.low, clipped, span or 1),
            "ssim": ssim(truth - self.low, clipped, peak),
            "mse": _mean_square(estimate - truth),
            "mse_standardised": _mean_square((estimate - truth) / self.std),
            "misfit": _relative_norm(error, clean),
            "misfit_standardised": misfit_standardised,
            "data_misfit": _mean_square(residual) * clean[0].size / 2,
        }
