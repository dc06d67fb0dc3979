"""What a method provides. All tensors are (N, C, *spatial), in inner units."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.linalg import item_mean
from dawnsi.methods.settings import changed
from dawnsi.noise import Observation
from dawnsi.operators import Operator
from dawnsi.training import Batch, Budget, Schedule, Simulator, Trainable


@dataclass(frozen=True, kw_only=True)
class Settings:
    channels: int
    patch: Shape
    schedule: Schedule = field(default_factory=Schedule)


class Method(nn.Module):
    name: ClassVar[str]
    Settings: ClassVar[type]
    """A frozen dataclass."""
    adjustable: ClassVar[tuple[str, ...]] = ()
    """The settings that can change at the time of solving."""
    calibrated: ClassVar[bool] = False
    """Whether training ends with calibration, which takes thousands of solves."""
    any_size = True
    """Whether it solves sizes other than the one that it trained on."""
    uncertain = True
    """Whether it gives a std and samples."""
    uneven = False
    """Whether it heeds an observation's weights."""
    inpaints = True
    """Whether it fills wide gaps, given that it is `uneven`."""
    nonlinear = False
    """Whether it takes operators that are not linear."""
    blind = False
    """Whether it can do without the noise level, which it is then told as NaN."""
    quick = True
    """Whether it takes about a microsecond a pixel, and not hundreds of iterations."""
    signal_size = 1.0
    """How large it expects signals to be, in the user's units, if it has seen no examples."""
    keeps_zero = False
    """Whether it must know which value is 0 to the user."""
    reach = 32
    """How far, in pixels, it looks beyond what the operator mixes; 0 if it cannot solve tiles."""

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings

    def adjusted(self, changes: Mapping[str, Any]) -> Self:
        if fixed := set(changes) - set(self.adjustable):
            raise InputError(
                f"The setting '{min(fixed)}' cannot change after training, or does not exist. For "
                f"{self.name}, those that can are: {', '.join(self.adjustable) or 'none'}."
            )
        twin = copy.copy(self)
        twin.settings = changed(self.settings, changes)
        return twin

    def objection(self, operator: Operator) -> str:
        """Why the method cannot solve with this operator, if so."""
        if operator.linear or self.nonlinear:
            return ""
        return f"The method {self.name} needs a linear operator. Use map or langevin, or a model."

    def believed(self, estimate: Tensor) -> Tensor:
        """The noise level to go by, given the one that was read from the measurement."""
        return estimate

    def usable_sigma(self, sigma: Tensor) -> Tensor:
        """`sigma`, raised to the least noise that the method knows."""
        return sigma

    @abstractmethod
    def estimate(self, seen: Observation) -> tuple[Tensor, Tensor]:
        """The posterior's mean, and its standard deviation at each pixel (NaN if it has none)."""

    def deviations(self, seen: Observation, mean: Tensor, white: Tensor) -> Tensor:
        """Posterior samples less `mean`, one for each draw of `white`, (N, R, C, *spatial)."""
        raise NotImplementedError(f"{self.name} gives no samples.")


class Learned(Method, Trainable):
    """A method with weights. Its settings and its operator rebuild it from a model file."""

    needs_operator: ClassVar[bool] = True
    """If not, it learns only what signals look like."""
    whole: ClassVar[bool] = False
    """Whether it learns whole signals, even where patches could be measured."""

    def __init__(self, operator: Operator, settings: Any) -> None:
        super().__init__(settings)
        self.operator = operator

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

    def objection(self, operator: Operator) -> str:
        if cause := self.operator.objection(operator):
            return (
                f"The model was trained for {self.operator.spec()}, and {cause}. Give the model's "
                "own operator, or tune one to this: dawnsi train --from MODEL --operator SPEC, "
                "where MODEL may be the word general."
            )
        return ""

    def validation_loss(self, batch: Batch) -> Tensor:
        errors = item_mean((self.estimate(batch.seen)[0] - batch.signal).square())
        return 10 * (errors + 0.01 * errors.mean() + 1e-12).log10().mean()
