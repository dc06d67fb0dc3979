"""A solution whose items are the channels of the user's items."""

import numpy as np

from dawnsi.calibration import Verdict
from dawnsi.posterior import Solution


class ByChannel:
    """Implements `Solution`, with the items of `inner` joined in groups of `channels`.

    Each of its details has an axis for the channels.
    """

    def __init__(self, inner: Solution, channels: int) -> None:
        self._inner = inner
        self._channels = channels
        self.has_samples = inner.has_samples
        self.mean = self._joined(inner.mean)
        self.std = None if inner.std is None else self._joined(inner.std)
        self.noise = np.sqrt(np.square(inner.noise).reshape(-1, channels).mean(1))
        self.details = {"channel_noise": inner.noise.reshape(-1, channels)} | {
            name: x.reshape(-1, channels, *x.shape[1:]) for name, x in inner.details.items()
        }
        self.verdicts = [
            _joined_verdict(inner.verdicts[start : start + channels])
            for start in range(0, len(inner.verdicts), channels)
        ]

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self._inner.interval(level)
        return self._joined(lower), self._joined(upper)

    def samples(self, items: range, draws: range, seed: int, first: int = 0) -> np.ndarray:
        parts = range(items.start * self._channels, items.stop * self._channels)
        drawn = self._inner.samples(parts, draws, seed, first * self._channels)[:, :, 0]
        return drawn.reshape(len(items), self._channels, *drawn.shape[1:]).swapaxes(1, 2)

    def _joined(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(-1, self._channels, *x.shape[2:])


def _joined_verdict(channels: list[Verdict]) -> Verdict:
    """The worst status, with the reason of every channel that has one."""
    worst = max(channels, key=lambda verdict: (verdict.severity, verdict.widening))
    reasons = (f"Channel {index}: {x.reason}" for index, x in enumerate(channels) if x.reason)
    return Verdict(worst.status, " ".join(reasons), worst.widening)
