"""What a learned method provides. All tensors are (N, C, *spatial), in inner units."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

from torch import Tensor

from dawnsi.linalg import item_mean
from dawnsi.operators import Operator
from dawnsi.training import Batch, Budget, Simulator, Trainable


class Method(Trainable):
    name: ClassVar[str]
    Settings: ClassVar[type]
    """The frozen dataclass that, with the operator, rebuilds the method from a model file."""

    def __init__(self, operator: Operator, settings: Any) -> None:
        super().__init__()
        self.operator, self.settings = operator, settings

    @classmethod
    @abstractmethod
    def untrained(cls, training: Simulator, budget: Budget) -> Self:
        """The method sized for this problem and budget, with whatever it fits in closed form."""

    @abstractmethod
    def usable_sigma(self, sigma: Tensor) -> Tensor:
        """`sigma`, raised to the least noise that the method knows."""

    @abstractmethod
    def estimate(self, measurement: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior's mean and its standard deviation at each pixel."""

    @abstractmethod
    def deviations(self, measurement: Tensor, sigma: Tensor, white: Tensor) -> Tensor:
        """Posterior samples less the mean, one for each draw of `white`, (N, R, C, *spatial)."""

    def validation_loss(self, batch: Batch) -> Tensor:
        mean, _ = self.estimate(batch.measurement, batch.sigma)
        errors = item_mean((mean - batch.signal).square())
        return 10 * (errors + 0.01 * errors.mean() + 1e-12).log10().mean()
