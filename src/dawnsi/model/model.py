"""A trained method, with everything needed to solve in the user's units."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from dawnsi import hardware
from dawnsi.boundary import public
from dawnsi.calibration import Calibration
from dawnsi.errors import InputError, PluginError, format_shape
from dawnsi.inference.in_memory import solve_array
from dawnsi.inference.plan import Options
from dawnsi.inference.solver import Solver, TrainingDomain
from dawnsi.io import read_model, write_model
from dawnsi.layout import SPATIAL, Layout
from dawnsi.methods import Learned, learned_class
from dawnsi.methods.paper.base import SamplingMethod
from dawnsi.model.fingerprints import check_fingerprints, fingerprints, plugins_of
from dawnsi.model.metadata import ModelMetadata
from dawnsi.operators import Function, Operator, Space
from dawnsi.operators.storage import rebuild, rebuild_plugin
from dawnsi.posterior import Posterior
from dawnsi.pretrained import GENERAL
from dawnsi.problem import Problem
from dawnsi.progress import no_progress
from dawnsi.registry import SPEC_LOADERS


class Model(Solver):
    """A trained and calibrated method. It comes from `dawnsi.train` or `dawnsi.load`.

    It keeps no state between solves.
    """

    method: Learned
    training: TrainingDomain

    def __init__(self, method: Learned, calibration: Calibration, metadata: ModelMetadata) -> None:
        super().__init__(method, method.operator, calibration, _training_domain(method, metadata))
        self.metadata = metadata

    @public
    def solve(
        self,
        measurement: Any,
        noise: Any = "auto",
        *,
        operator: Any = None,
        axes: str | None = None,
        force: bool = False,
        tile: int | None = None,
        progress: Callable[[str, float], None] = no_progress,
    ) -> Posterior:
        """The posterior for one measurement, or for many along a leading axis.

        Args:
            measurement: An array or a tensor. NaN marks a missing value.
            noise: "auto" estimates it from each measurement. Or state it, as "5%" or "poisson".
            operator: The one that took this measurement. A model of a family or a prior needs it,
                and so does a loaded model whose operator is your own code.
            axes: The meaning of the array's axes, such as "SYX", where its shape leaves it open.
            force: Give results even where the model does not apply. They cannot be trusted.
            tile: The side of the tiles for a large picture. The default suits the memory at hand.
            progress: Is told the current stage, and the share of it that is done.

        Returns:
            The posterior, with the layout and the units of the signals.

        Raises:
            NotApplicableError: The model does not apply to the measurement, or to most of many.

        Examples:
            >>> import dawnsi, skimage.data
            >>> blurred = dawnsi.simulate(skimage.data.coins()[:64, :96], "blur:sigma=1", "2%")
            >>> dawnsi.load("general-blur").solve(blurred, operator="blur:sigma=1").std.shape
            (64, 96)
        """
        options = Options.parse(noise, force, tile)
        return solve_array(self.using(operator), measurement, options, axes, progress)

    def as_operator(self) -> Function:
        """The mean of the model's prediction as an operator, if it was trained with `forward`."""
        measured = self.training.measured
        if not (self.metadata.forward and measured):
            raise InputError(
                "An operator is learned from pairs, with --measurements and --forward."
            )
        units = self.metadata.normalisation

        def learned(signal: Tensor) -> Tensor:
            values = hardware.move(signal / units.std, self.device, torch.float32)
            problem = Problem(self.operator, values, values.new_full((len(values),), torch.nan))
            return units.low + units.std * self.method.infer(problem).mean

        return Function(learned, None if self.method.any_size else measured.shape)

    @public
    def generate(self, number: int = 16, seed: int = 0) -> np.ndarray:
        """Draw new signals from a model of the method si.

        Args:
            number: How many to draw.
            seed: The same seed gives the same signals.

        Returns:
            The signals along a leading axis, with colour last.
        """
        method = self.method.bound_to(self.operator)
        if method.conditional or not isinstance(method, SamplingMethod):
            raise InputError(f"A {method.name} model solves. To generate, train with --method si.")
        shape = torch.Size((self.metadata.channels, *self.metadata.patch))
        most = 2**31 // shape.numel()
        if not 1 <= number <= most:
            raise InputError(f"Ask for 1 to {most:,} signals, not {number:,}.")
        generator = torch.Generator().manual_seed(hardware.check_seed(seed))
        white = torch.randn(1, number, *shape, generator=generator).to(self.device)
        unread = self.operator(white[:, 0])
        signals = method.samples(unread, white.new_ones(1), white)[0]
        batch = self.metadata.normalisation.denormalise(signals, np.float32)
        return self.generated_layout.from_batch(batch)

    @property
    def generated_layout(self) -> Layout:
        channels, shape = self.training.signal
        return Layout("S" + SPATIAL[-len(shape) :]).for_size(len(shape), channels)

    @public
    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the model as one safetensors file.

        Args:
            path: The file to write.
            overwrite: Replace it if it exists.
        """
        document = self.metadata.model_dump(mode="json")
        document["method"]["settings"] = dataclasses.asdict(self.method.settings)
        document["fingerprints"] = fingerprints(self.method, self.training.signal)
        write_model(path, self._state().state_dict(), document, overwrite)

    @classmethod
    @public
    def load(
        cls, path: str | os.PathLike[str], device: str | torch.device | None = None
    ) -> "Model":
        target = hardware.pick_device(device)
        file = path if Path(path).exists() else GENERAL.get(str(path), path)
        tensors, document = read_model(file)
        if "checkpoint" in document:
            raise InputError(f"{path} is a checkpoint. Repeat its training command with --resume.")
        try:
            metadata = ModelMetadata.model_validate(document)
            with torch.random.fork_rng([]):
                model = cls(_rebuilt(metadata), Calibration(metadata.calibrated_levels), metadata)
            model._load_weights(tensors)
        except PluginError as error:
            raise PluginError(f"{path} needs a plug-in. {error}") from error
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} does not describe a model that this version can build "
                f"({str(error).splitlines()[0]}). Upgrade dawnsi, or get the file again."
            ) from error
        model._state().to(target).eval()
        return model.using(rebuild_plugin(model.operator))

    def info(self) -> dict[str, Any]:
        """What the model is for, and how it was made, as `dawnsi info` prints it."""
        metadata = self.metadata
        record = metadata.training
        signal_range = [metadata.normalisation.low, metadata.normalisation.high]
        return super().info() | {
            "noise": str(self.training.noise or "any"),
            "channels": metadata.channels,
            "signal range": "any" if metadata.scale_invariant else signal_range,
            "training patch": format_shape(metadata.patch),
            "parameters": sum(weight.numel() for weight in self.method.parameters()),
            "examples": record.examples,
            "held out": record.held_out,
            "steps": record.steps,
            "kept step": record.kept_step,
            **({"interrupted": True} if record.interrupted else {}),
            "seconds": round(metadata.seconds, 1),
            "device": record.device,
            "seed": metadata.seed,
            "made by": metadata.made_by,
        }

    def _load_weights(self, tensors: dict[str, Tensor]) -> None:
        plugins = plugins_of(self.method.name, self.settings)
        try:
            self._state().load_state_dict(tensors)
        except RuntimeError as error:
            if not plugins:
                raise
            named = " and ".join(f"the {kind} '{name}'" for kind, name in plugins.items())
            raise PluginError(
                f"Its weights do not fit what is now registered as {named}. Register what it was "
                "trained with, by dawnsi.register."
            ) from error
        check_fingerprints(self.method, self.training.signal, self.metadata.fingerprints)

    def _state(self) -> nn.Module:
        return nn.ModuleDict({"method": self.method, "calibration": self.calibration})


def _rebuilt(metadata: ModelMetadata) -> Learned:
    """The method that a file describes, with weights that are yet to be loaded."""
    operator = rebuild(metadata.operator.name, metadata.operator.settings)
    if not operator.channelwise:
        operator = operator.with_domain(metadata.patch, metadata.channels)
    kind = learned_class(metadata.method.name)
    return kind(operator, TypeAdapter(kind.Settings).validate_python(metadata.method.settings))


def _training_domain(method: Learned, metadata: ModelMetadata) -> TrainingDomain:
    measured = metadata.measured
    any_size = metadata.scale_invariant or (method.any_size and not method.operator.fixed_size)
    return TrainingDomain(
        signal=Space(metadata.channels, metadata.patch),
        fixed_size=not any_size,
        normalisation=metadata.normalisation,
        noise=metadata.noise if method.needs_operator and method.operator.is_known else None,
        scale_invariant=metadata.scale_invariant,
        measured=Space(measured[0], measured[1:]) if measured else None,
        measured_range=metadata.measured_range,
    )


def _learned_operator(arguments: str) -> Operator:
    return Model.load(arguments.removeprefix("path=")).as_operator()


SPEC_LOADERS["model"] = _learned_operator
