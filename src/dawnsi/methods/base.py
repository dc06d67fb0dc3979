"""What a learned method provides. All tensors are (N, C, *spatial), in inner units."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from torch import Tensor

from dawnsi.fourier import Shape
from dawnsi.linalg import item_mean
from dawnsi.methods.settings import changed
from dawnsi.operators import Operator
from dawnsi.training import Batch, Budget, Schedule, Simulator, Trainable


@dataclass(frozen=True, kw_only=True)
class Settings:
    channels: int
    patch: Shape
    schedule: Schedule = field(default_factory=Schedule)


class Method(Trainable):
    name: ClassVar[str]
    Settings: ClassVar[type]
    """The frozen dataclass that, with the operator, rebuilds the method from a model file."""
    adjustable: ClassVar[tuple[str, ...]] = ()
    """The settings that can change after training."""
    calibrated: ClassVar[bool] = True
    """Whether training ends with calibration, which takes thousands of solves."""
    uncertain: ClassVar[bool] = True
    """Whether it gives a std and samples."""
    any_size: ClassVar[bool] = True
    """Whether it solves sizes other than the one that it trained on."""
    needs_operator: ClassVar[bool] = True

    def __init__(self, operator: Operator, settings: Any) -> None:
        super().__init__()
        self.operator, self.settings = operator, settings

    @property
    def conditional(self) -> bool:
        """Whether it reads the measurement. If not, it can only generate."""
        return True

    @classmethod
    def untrained(
        cls, training: Simulator, budget: Budget, published: bool, changes: Mapping[str, Any]
    ) -> Self:
        settings = changed(cls.defaults(training, budget, published), changes)
        method = cls(training.operator, settings).to(training.device)
        method.prepare(training)
        return method

    @classmethod
    @abstractmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> Any:
        """The settings for this problem and budget; if `published`, with the paper's optimiser."""

    @abstractmethod
    def prepare(self, training: Simulator) -> None:
        """Fit whatever has a closed form, before the first step."""

    @abstractmethod
    def usable_sigma(self, sigma: Tensor) -> Tensor:
        """`sigma`, raised to the least noise that the method knows."""

    @abstractmethod
    def estimate(self, measurement: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior's mean, and its standard deviation at each pixel (NaN if it has none)."""

    def deviations(self, measurement: Tensor, sigma: Tensor, mean: Tensor, white: Tensor) -> Tensor:
        """Posterior samples less `mean`, one for each draw of `white`, (N, R, C, *spatial)."""
        raise NotImplementedError(f"{self.name} gives no samples.")

    def validation_loss(self, batch: Batch) -> Tensor:
        mean, _ = self.estimate(batch.measurement, batch.sigma)
        errors = item_mean((mean - batch.signal).square())
        return 10 * (errors + 0.01 * errors.mean() + 1e-12).log10().mean()
