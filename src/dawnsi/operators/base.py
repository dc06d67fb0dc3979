"""What every operator provides. What is particular to an instrument is a hook with a default."""

import copy
import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape, rfft, spatial_shape
from dawnsi.operators import probes
from dawnsi.operators.bridge import Bridge
from dawnsi.operators.space import Space
from dawnsi.operators.sparse import apply_linear
from dawnsi.operators.system import NormalEquations, System, circulant_gram
from dawnsi.registry import DERIVED_OPERATORS

_MAX_ADJOINT_ERROR = 0.25

Sample = Callable[[], Tensor]
"""Gives a few of the measurements, (N, C, *spatial), of order 1 and with nothing missing."""


if TYPE_CHECKING:
    default = property
else:

    class default:
        """A property that a subclass may also set as a plain attribute, as in `self.ndim = 2`."""

        def __init__(self, getter: Callable[[Any], Any]) -> None:
            self._getter = getter
            self.__doc__ = getter.__doc__

        def __get__(self, instance: Any, owner: type) -> Any:
            return self if instance is None else self._getter(instance)


class Operator(nn.Module, ABC):
    """A linear forward model b = A x, on batches of shape (N, C, *spatial).

    A subclass needs only `forward`, `adjoint` and `settings`. Its measurements may differ from its
    signals in channels, rank and shape, which dawnsi finds by calling it. Every other member is a
    hook with a default.

    Examples:
        >>> import dawnsi, numpy as np
        >>> class Gain(dawnsi.operators.Operator):
        ...     def forward(self, signal):
        ...         return 2 * signal
        ...     def adjoint(self, measurement):
        ...         return 2 * measurement
        ...     def settings(self):
        ...         return {}
        >>> posterior = dawnsi.solve(np.full((8, 8), 6.0), Gain(), method="cgls", noise=0.1)
        >>> float(posterior.mean.mean().round(3))
        3.0
    """

    name: ClassVar[str] = "python"
    """The word that starts its spec."""

    linear = True
    differentiable = True
    local = False
    """Whether the measurement has the signal's size, and depends on only the nearby signal.

    Such an operator trains on patches and solves any size, in tiles.
    """
    pointwise = False
    """Whether each measured value depends on one pixel alone."""
    channelwise = False
    """Whether it acts on each channel alike and on its own."""
    gridded = True
    """Whether the measurement is a field like a picture, whose spectrum shows its noise."""
    filtering = False
    """Whether `normal_equations` is close enough to the truth to need no iteration."""
    has_missing = False
    """Whether values go missing from its measurements."""
    quantised = True
    """Whether real measurements are rounded and clipped, as a camera's are."""
    is_family = False
    """Whether it stands for many operators, of which training draws one for each batch."""
    has_approximate_inverse = False
    """Whether it provides `approximate_inverse`."""
    domain: Space | None = None
    """The signals that it takes, once `with_domain` has fixed them."""
    range: Space | None = None
    """Their measurements."""

    @abstractmethod
    def forward(self, signal: Tensor) -> Tensor:
        """A x, from signals (N, C, *spatial) to their noise-free measurements."""

    @abstractmethod
    def adjoint(self, measurement: Tensor) -> Tensor:
        """Aᵀ b, from measurements back to the shape of the signals."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON values."""

    # Sizes

    @default
    def ndim(self) -> int | None:
        """The number of spatial axes that it takes, or None for any."""
        return len(self.domain.shape) if self.domain else None

    @default
    def periodic(self) -> bool:
        """Whether opposite borders of the signal are neighbours."""
        return False

    @default
    def fixed_size(self) -> bool:
        """Whether a model that was trained with it solves only the size of its examples."""
        return not self.local

    def with_domain(self, shape: Shape, channels: int = 1) -> Self:
        """This operator for signals of one size, with every size that it left open fixed.

        The default calls `forward` to find the `range`, and checks `adjoint` against it.

        Args:
            shape: The signal's spatial shape.
            channels: The signal's channels.

        Returns:
            A copy with its `domain` and `range` set, or itself if they already are.
        """
        domain = Space(channels, tuple(shape))
        if domain == self.domain:
            return self
        forward, adjoint = self._bridges()
        twin = self.copy()
        twin.domain = domain
        twin.range = Space.of(forward(probes.probe_signals(domain)))
        if not self.linear:
            twin.forward = forward  # type: ignore[method-assign, assignment]
            twin.gridded = False
            return twin
        _check_adjoint(forward, adjoint, domain, twin.range)
        twin.forward = lambda signal: apply_linear(signal, forward, adjoint)  # type: ignore[method-assign]
        twin.adjoint = lambda measurement: apply_linear(measurement, adjoint, forward)  # type: ignore[method-assign]
        twin.gridded = self.gridded and (self.local or probes.has_gridded_range(forward, domain))
        return twin

    def resolve(self, measured: Space, domain: Space | None, sample: Sample) -> "Operator":
        """This operator with all that it leaves to the measurements fixed, such as `auto`.

        Args:
            measured: The size of one measurement.
            domain: The size of the signal, if a model fixes it.
            sample: Gives the measurements to estimate parameters from.
        """
        domain = domain or self.domain or self.domain_of(measured)
        return self.with_domain(domain.shape, domain.channels)

    def domain_of(self, measured: Space) -> Space:
        """The size of the signals behind measurements of this size, by calling the adjoint."""
        if self.local:
            measured = Space(measured.channels, tuple(min(n, 64) for n in measured.shape))
        _, adjoint = self._bridges()
        return Space.of(adjoint(probes.white_noise(1, measured)))

    def can_give(self, measured: Space) -> bool:
        """Whether its measurements can have this size."""
        try:
            domain = self.domain or self.domain_of(measured)
            found = self.with_domain(domain.shape, domain.channels).range
        except InputError:
            return False
        if found and self.local:
            return (found.channels, len(found.shape)) == (measured.channels, len(measured.shape))
        return found == measured

    def signal_shape(self, measurement_shape: Shape) -> Shape:
        """The spatial shape of the signal behind a measurement."""
        if self.local or self.domain is None or self.range is None:
            return measurement_shape
        if measurement_shape != self.range.shape:
            raise InputError(
                f"The measurement is {format_shape(measurement_shape)}, but the operator gives "
                f"{format_shape(self.range.shape)} for a signal of "
                f"{format_shape(self.domain.shape)}. Check its axes (--axes). For a function, "
                "state the signal's shape: python:module:name,size=64x64 or Function(f, size)."
            )
        return self.domain.shape

    def signal_channels(self, measured_channels: int = 1) -> int:
        """The channels of the signal behind a measurement with `measured_channels`."""
        return self.domain.channels if self.domain else measured_channels

    def signal_ndim(self, shape: Shape) -> int | None:
        """How many axes of an array of signals with this `shape` are spatial, if it can tell."""
        return self.ndim

    def measured_ndim(self, ndim: int | None) -> int | None:
        """The number of spatial axes of the measurement, if the signal has `ndim`."""
        return len(self.range.shape) if self.range else None

    def sampling_stride(self, ndim: int) -> Shape | None:
        """The signal's pixels per measured value on each axis, if patches can be measured alone."""
        return (1,) * ndim if self.local else None

    def scene_margin(self, ndim: int) -> Shape:
        """How many pixels beyond the frame affect the measurement, along each axis."""
        return (0,) * ndim

    # Solving

    def observe(self, scene: Tensor) -> Tensor:
        """Measure a scene: a signal with `scene_margin` more pixels on every side."""
        return self(scene)

    def flat_response(self, shape: Shape, device: torch.device) -> Tensor:
        """A 1, the measurement of a signal of ones, in any shape that broadcasts."""
        return self(torch.ones(1, self.signal_channels(), *shape, device=device)).detach()

    def system(self, shape: Shape, like: Tensor) -> System:
        """A, Aᵀ and a filter close to AᵀA, for signals of `shape` on the device of `like`."""
        domain = Space(self.signal_channels(), shape)
        spectrum = functools.partial(circulant_gram, self, self.adjoint, domain, like)
        return System(self, self.adjoint, shape, shape, spectrum)

    def normal_equations(
        self, measurement: Tensor, signal_to_noise: Callable[[Shape], Tensor]
    ) -> NormalEquations:
        """AᵀA x = Aᵀb in Fourier form, exact or approximate.

        `signal_to_noise(grid)` gives the prior's power over σ², for an operator that has to fill
        in data to make the problem periodic.
        """
        image = self.adjoint(measurement)
        shape = spatial_shape(image)
        return NormalEquations(rfft(image), self.system(shape, image).gram, shape, shape)

    def approximate_inverse(self, measurement: Tensor, sigma: Tensor, weight: float) -> Tensor:
        """The field's direct reconstruction, smoothed for the noise `sigma` times `weight`."""
        raise NotImplementedError

    def lower_bound(self, measurement: Tensor, sigma: Tensor) -> Tensor | None:
        """A lower bound on each signal, if the measurement shows one, and −∞ where not."""
        return None

    def signal_limits(self, measurement: Tensor, sigma: Tensor, zero: float) -> tuple[float, float]:
        """The values that stand for 0 and 1 to a general model. `zero` is the user's 0."""
        raise InputError(f"No general model serves {self.spec()}. Train one, or use --method tv.")

    def point_spread(self, ndim: int) -> np.ndarray | None:
        """The PSF, if the operator blurs with one."""
        return None

    def mask_unmeasured(self, measurement: Tensor) -> Tensor:
        """With NaN where this operator never measures, whatever was stored there."""
        return measurement

    def for_tiles(self) -> "Operator":
        """The operator for a tile, whose scene goes on beyond it even if the whole is periodic."""
        return self

    def parameter_prior(self) -> tuple[Tensor, Tensor] | None:
        """The prior mean and std of its unknown parameters θ, if it has any."""
        return None

    def with_parameters(self, theta: Tensor) -> "Operator":
        """The operator at θ, which is (N, parameters)."""
        return self

    def general_model(self) -> str | None:
        """The name of the general model that serves it, if one does."""
        return None

    def summary(self) -> dict[str, Any]:
        """What a solve's summary reports of it, such as a rotation axis that was found."""
        return {}

    # Training

    def draw(self, rng: np.random.Generator, shape: Shape) -> "Operator":
        """The operator for one batch of training: itself, or a member of its family."""
        return self

    def draw_missing(self, rng: np.random.Generator, shape: Shape) -> np.ndarray | None:
        """Which values of one measurement of `shape` are missing, if any."""
        return None

    def perturbed(self, rng: np.random.Generator, ndim: int) -> "Operator":
        """A random operator near this one: what the real instrument may be, if this is stated."""
        return self

    def downscaled(self, side: int, shape: Shape) -> "Operator | None":
        """A family that poses the same problem on patches of `side` as this does on `shape`."""
        return None

    # Identity

    @default
    def external(self) -> bool:
        """Whether it runs code from outside dawnsi, which a model file cannot hold."""
        return not type(self).__module__.startswith("dawnsi.")

    @default
    def label(self) -> str:
        """What to call an external operator."""
        return type(self).__name__

    @default
    def is_known(self) -> bool:
        """False for the placeholder in a model that was trained without any operator."""
        return True

    def fingerprint(self, domain: Space) -> list[float] | None:
        """Numbers that identify its response to a fixed probe, or None if that is random."""
        operator = self.with_domain(domain.shape, domain.channels)
        signals = probes.probe_signals(domain)
        response = operator(signals)
        if torch.allclose(response, operator(signals), equal_nan=True):
            return probes.fingerprint(response[0])
        return None

    def objection(self, other: "Operator") -> str:
        """Why a model that was trained for this operator cannot serve `other`, or "" if it can."""
        same_kind = other.name == self.name and not other.external
        if same_kind and json.dumps(other.settings()) == json.dumps(self.settings()):
            return ""
        return f"this {other.spec()} differs"

    def spec(self) -> str:
        """The operator as the command line writes it, with arrays shown by their size."""
        if self.external:
            return f"python:{self.label}"
        settings = (f"{key}={_formatted(value)}" for key, value in self.settings().items())
        return f"{self.name}:{','.join(settings)}".removesuffix(":")

    def copy(self) -> Self:
        """A shallow copy, which shares its arrays."""
        return copy.copy(self)

    def __matmul__(self, first: "Operator") -> "Operator":
        """`second @ first` applies `first`, and then `second`."""
        return DERIVED_OPERATORS["composition"]([first, self])

    def extra_repr(self) -> str:
        return self.spec().partition(":")[2]

    def _bridges(self) -> tuple[Bridge, Bridge]:
        """The subclass's own `forward` and `adjoint`, for any device and precision."""
        kind = type(self)
        return (
            Bridge(functools.partial(kind.forward, self), f"{self.label}.forward", self),
            Bridge(functools.partial(kind.adjoint, self), f"{self.label}.adjoint", self),
        )


def _check_adjoint(forward: Bridge, adjoint: Bridge, domain: Space, measured: Space) -> None:
    returned = Space.of(adjoint(probes.white_noise(2, measured)))
    if returned != domain:
        raise InputError(f"{adjoint.label} gives {returned}, but the signal has {domain}.")
    error = probes.adjoint_error(forward, adjoint, domain)
    if not error < _MAX_ADJOINT_ERROR:
        raise InputError(
            f"{adjoint.label} is not the transpose of forward: it is off by {error:.0%}. Check it "
            "with dawnsi.operators.dot_test. If the operator is not linear, pass it as a function."
        )


def _formatted(value: Any) -> str:
    if isinstance(value, list):
        return f"<{format_shape(np.shape(value))} values>"
    if isinstance(value, tuple):
        return "x".join(map(_formatted, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
