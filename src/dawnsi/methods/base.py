"""What a method provides. All tensors are (N, C, *spatial), in normalised units."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from dawnsi.errors import InputError
from dawnsi.fourier import Shape
from dawnsi.linalg import item_mean
from dawnsi.methods.result import Result
from dawnsi.methods.settings import changed
from dawnsi.operators import Operator
from dawnsi.problem import Problem
from dawnsi.training import Batch, Budget, Schedule, Simulator, Trainable

RECEPTIVE_FIELD = 32
"""Pixels, for the built-in networks and for iterations with a local prior."""


@dataclass(frozen=True)
class NoSettings:
    pass


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of every learned method. `channels` and `patch` follow from the examples."""

    channels: int
    patch: Shape
    schedule: Schedule = field(default_factory=Schedule)


class Method(nn.Module, ABC):
    """A way from a `Problem` to a `Result`. A subclass needs only a `name` and `infer`.

    Args:
        settings: An instance of the class's `Settings`. The default has the default of each field.

    Examples:
        >>> import dawnsi, numpy as np
        >>> from dawnsi.methods import Method, Result
        >>> class BackProjection(Method):
        ...     name = "back-projection"
        ...     def infer(self, problem):
        ...         return Result(problem.operator.adjoint(problem.measurement))
        >>> dawnsi.solve(np.eye(16), "blur:sigma=1", method=BackProjection).mean.shape
        (16, 16)
    """

    name: ClassVar[str]
    Settings: ClassVar[type] = NoSettings
    """A frozen dataclass, whose fields `--set` changes."""
    calibrated: ClassVar[bool] = False
    """Whether training ends with calibration, which takes thousands of solves."""
    has_std = False
    """Whether its results have a std."""
    any_size = True
    """Whether it solves sizes other than the one that it trained on."""
    heteroscedastic = False
    """Whether it uses a problem's weights, which mark missing values and uneven noise."""
    inpaints = True
    """Whether it fills wide gaps, given that it is `heteroscedastic`."""
    nonlinear = False
    """Whether it takes operators that are not linear."""
    likelihood_free = False
    """Whether it never calls the operator and can do without the noise level, which is then NaN."""
    quick = True
    """Whether it takes about a microsecond a pixel, and not hundreds of iterations."""
    signal_size = 1.0
    """How large it expects signals to be, in the user's units, if it has seen no examples."""
    keeps_zero = False
    """Whether normalising must leave the user's 0 at 0."""
    receptive_field = 0
    """How far, in pixels, it looks beyond what the operator mixes; 0 if it cannot solve tiles."""

    def __init__(self, settings: Any = None) -> None:
        super().__init__()
        self.settings = self.Settings() if settings is None else settings

    @abstractmethod
    def infer(self, problem: Problem) -> Result:
        """The posterior of each item of the problem.

        Args:
            problem: A batch of measurements in normalised units, with their operator and noise.

        Returns:
            The posterior mean, (N, C, *spatial), with a std and a sampler if the method has them.
        """

    @property
    def adjustable(self) -> tuple[str, ...]:
        """The settings that can change at the time of solving."""
        return tuple(x.name for x in dataclasses.fields(self.settings))

    def adjusted(self, changes: Mapping[str, Any]) -> Self:
        """A copy with some of the `adjustable` settings changed. It shares its weights."""
        if fixed := set(changes) - set(self.adjustable):
            raise InputError(
                f"The setting '{min(map(str, fixed))}' cannot change after training, or does not "
                f"exist. For {self.name}, those that can are: "
                f"{', '.join(self.adjustable) or 'none'}."
            )
        if not changes:
            return self
        twin = copy.copy(self)
        twin.settings = changed(self.settings, changes)
        return twin

    def objection(self, operator: Operator) -> str:
        """Why the method cannot solve with this operator, or "" if it can."""
        if operator.linear or self.nonlinear:
            return ""
        return f"The method {self.name} needs a linear operator. Use map or langevin, or a model."

    def bound_to(self, operator: Operator) -> Self:
        """The method for a solve with this operator, if it calls one of its own."""
        return self

    def max_estimated_sigma(self, operator: Operator) -> Tensor | None:
        """An upper bound on the estimated σ, for an operator under which it is overestimated."""
        return None

    def clamp_sigma(self, sigma: Tensor) -> Tensor:
        """`sigma`, raised to the lowest noise level that the method can solve for."""
        return sigma.clamp(min=4e-4)  # of a range of 4: what float32 can still solve


class Learned(Method, Trainable):
    """A method with weights. A subclass adds `loss(batch, step, generator)` to `infer`.

    Its settings and its operator rebuild it from a model file.
    """

    Settings: ClassVar[type] = Settings
    adjustable: ClassVar[tuple[str, ...]] = ()
    needs_operator: ClassVar[bool] = True
    """Whether training needs an operator. If not, it learns only what signals look like."""
    whole_signals: ClassVar[bool] = False
    """Whether it learns whole signals, even where patches could be measured."""
    operator: Operator
    """The one that it was trained for."""

    def __init__(self, operator: Operator, settings: Any) -> None:
        super().__init__(settings)
        self.set_operator(operator)

    def set_operator(self, operator: Operator) -> None:
        """Store it without making it a submodule, as its weights are not the model's."""
        vars(self)["operator"] = operator

    @property
    def conditional(self) -> bool:
        """Whether it reads the measurement. If not, it can only generate."""
        return True

    @classmethod
    def untrained(
        cls, training: Simulator, budget: Budget, published: bool, changes: Mapping[str, Any]
    ) -> Self:
        """A new method that is ready to train, with `changes` made to its `defaults`."""
        settings = changed(cls.defaults(training, budget, published), changes)
        method = cls(training.operator, settings).to(training.device)
        method.initialise(training)
        return method

    @classmethod
    def defaults(cls, training: Simulator, budget: Budget, published: bool) -> Any:
        """The settings for this problem and budget; if `published`, with the paper's optimiser."""
        return cls.Settings(channels=training.examples.channels, patch=training.patch)

    def initialise(self, training: Simulator) -> None:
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
        """The mean over items of the squared error in decibels, as PSNR is averaged."""
        errors = item_mean((self.infer(batch.problem).mean - batch.signal).square())
        return 10 * (errors + 0.01 * errors.mean() + 1e-12).log10().mean()
