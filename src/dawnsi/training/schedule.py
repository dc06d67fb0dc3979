"""How a method is optimised."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

_DECAY_SHARE = 0.7  # of the run, over which a linear decay falls to zero
_COSINE_END = 0.01  # of the first rate


@dataclass(frozen=True)
class Schedule:
    """The defaults suit runs of minutes."""

    adam_rate: PositiveFloat = 0.002
    muon_rate: NonNegativeFloat = 0.01
    """For the inner weights. With 0, Adam trains them too."""
    decay: Literal["linear", "cosine", "none"] = "linear"
    warm_up: NonNegativeInt = 30
    batch: NonNegativeInt = 0
    """Examples a step. With 0, it follows from their size and the device."""
    average: bool = True
    """Keep a running average of the weights, rather than the last."""
    augment: bool = True
    """Flip and rotate the examples, in a run that passes through them many times."""
    noise_power: PositiveFloat = 2
    """Noise levels lie at u to this power along their range, for a uniform u."""
    checked: PositiveInt = 6
    """The batches of held-out examples that pick the weights to keep."""
    graphs: bool = True
    """On CUDA, replay the default model's networks as graphs, in a run that is long enough."""

    def rate(self, step: int, spent: float) -> float:
        """The factor on both rates, when a share `spent` of the run is over."""
        decayed = {
            "linear": (1 - spent) / _DECAY_SHARE,
            "cosine": _COSINE_END + (1 - _COSINE_END) * math.cos(spent * math.pi / 2) ** 2,
            "none": 1,
        }
        return min(1, (step + 1) / max(self.warm_up, 1), decayed[self.decay])
