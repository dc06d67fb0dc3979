"""A method trained for one operator, with everything needed to solve in the user's units."""

import copy
import dataclasses
import os
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import nn

from dawnsi.errors import InputError, NotApplicableError, format_shape
from dawnsi.fourier import Shape
from dawnsi.hardware import check_seed, pick_device
from dawnsi.io import read_model, write_model
from dawnsi.layout import MAX_VALUES, Layout, as_array
from dawnsi.methods import Method, method_named
from dawnsi.methods.published import Sampler
from dawnsi.methods.settings import changed, flattened
from dawnsi.model.card import Card, Part
from dawnsi.model.solution import ModelSolution
from dawnsi.noise import Noise, NoiseLike
from dawnsi.operators import OPERATORS, Operator
from dawnsi.posterior import Posterior
from dawnsi.training import Progress, no_progress
from dawnsi.uncertainty import Applicability, Calibration


class Model:
    """Comes from `dawnsi.train` or `dawnsi.load`."""

    def __init__(self, method: Method, calibration: Calibration, card: Card) -> None:
        self.method, self.calibration, self.card = method, calibration, card
        self._state = nn.ModuleDict({"method": method, "calibration": calibration})
        self._check: Applicability | None = None

    @property
    def operator(self) -> Operator:
        return self.method.operator

    @property
    def ndim(self) -> int:
        return len(self.card.patch)

    @property
    def settings(self) -> dict[str, Any]:
        return flattened(self.method.settings)

    def adjusted(self, **changes: Any) -> "Model":
        """The same weights with other settings for the sampler, as in `adjusted(steps=8)`."""
        if fixed := set(changes) - set(self.method.adjustable):
            raise InputError(
                f"The setting '{min(fixed)}' cannot change after training. For {self.method.name}, "
                f"those that can are: {', '.join(self.method.adjustable) or 'none'}."
            )
        method = copy.copy(self.method)
        method.settings = changed(method.settings, changes)
        part = Part(name=method.name, settings=dataclasses.asdict(method.settings))
        return Model(method, self.calibration, self.card.model_copy(update={"method": part}))

    @torch.no_grad()
    def generate(self, number: int = 16, seed: int = 0) -> np.ndarray:
        """New signals from a model of the method si, along a leading axis, with colour last."""
        method, card, device = self.method, self.card, self.calibration.log_sigma.device
        if method.conditional or not isinstance(method, Sampler):
            raise InputError(f"A {method.name} model solves. To generate, train with --method si.")
        shape = torch.Size((card.channels, *card.patch))
        most = MAX_VALUES // shape.numel()
        if not 1 <= number <= most:
            raise InputError(f"Ask for 1 to {most:,} signals, not {number:,}.")
        generator = torch.Generator().manual_seed(check_seed(seed))
        white = torch.randn(1, number, *shape, generator=generator).to(device)
        unread = self.operator(white[:, 0])
        signals = method.samples(unread, white.new_ones(1), white)[0]
        return self.generated_layout.from_batch(card.scaling.outward(signals, np.float32))

    @property
    def generated_layout(self) -> Layout:
        return Layout("S" + "ZYX"[-self.ndim :] + "C" * (self.card.channels > 1))

    def solve(
        self,
        measurement: Any,
        noise: "NoiseLike" = "auto",
        *,
        axes: str | None = None,
        force: bool = False,
        progress: Progress = no_progress,
    ) -> Posterior:
        """The posterior for one measurement, or for many along a leading axis.

        Args:
            noise: "auto" estimates it from each measurement; or state it, as "5%" or 0.02.
            axes: The meaning of the array's axes, such as "SYX", where its shape leaves it open.
            force: Give results even where the model does not apply. They cannot be trusted.

        Raises:
            NotApplicableError: The model does not apply to the measurement, or to most of many.
        """
        if not self.method.conditional:
            raise InputError("This model never reads a measurement. Use it with generate.")
        array = as_array(measurement, "The measurement")
        layout = Layout.of(array.shape, axes, self.ndim)
        batch = layout.to_batch(array)
        self._check_channels(batch.shape[1], array.shape, layout)
        level = None if isinstance(noise, str) and noise == "auto" else Noise.parse_level(noise)
        check = self._applicability(self.operator.signal_shape(batch.shape[2:]))
        solution = ModelSolution(check, batch, level, force, progress)

        refused = [verdict for verdict in solution.verdicts if verdict.status == "refused"]
        if not force and 2 * len(refused) > len(batch):
            which = f"{len(refused)} of the {len(batch)} measurements"
            raise NotApplicableError(
                f"The model does not apply to {which if len(batch) > 1 else 'this measurement'}. "
                f"{refused[0].reason} To go on regardless, use --force (force=True)."
            )
        return Posterior(solution, layout, measurement)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the model as one safetensors file."""
        write_model(path, self._state.state_dict(), self.card.model_dump(mode="json"), overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str | None = None) -> "Model":
        target = pick_device(device)
        tensors, metadata = read_model(path)
        try:
            card = Card.model_validate(metadata)
            operator = OPERATORS[card.operator.name](**card.operator.settings)
            kind = method_named(card.method.name)
            settings: Any = TypeAdapter(kind.Settings).validate_python(card.method.settings)
            with torch.random.fork_rng([]):
                model = cls(kind(operator, settings), Calibration(card.calibrated_levels), card)
            model._state.load_state_dict(tensors)
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} does not describe a model that this version can build "
                f"({str(error).splitlines()[0]}). Upgrade dawnsi, or get the file again."
            ) from error
        model._state.to(target)
        return model

    def info(self) -> dict[str, Any]:
        """What the model is for, and how it was made."""
        card, record = self.card, self.card.training
        bars = "calibrated" if self.method.calibrated else "not calibrated"
        bars = bars if self.method.uncertain else "none"
        return {
            "method": card.method.name,
            "operator": self.operator.spec(),
            "noise": str(card.noise),
            "channels": card.channels,
            "signal range": [card.scaling.low, card.scaling.high],
            "training patch": format_shape(card.patch),
            "parameters": sum(weight.numel() for weight in self.method.parameters()),
            "error bars": bars,
            "examples": record.examples,
            "held out": record.held_out,
            "steps": record.steps,
            "kept step": record.kept_step,
            "seconds": round(card.seconds, 1),
            "device": record.device,
            "seed": card.seed,
            "made by": card.made_by,
        }

    def _check_channels(self, channels: int, shape: Shape, layout: Layout) -> None:
        if channels != self.card.channels:
            raise InputError(
                f"The model takes {self.card.channels} channel(s), but the array "
                f"({format_shape(shape)}, read as {layout.axes}) has {channels}. Train a model on "
                "signals of its kind or, if the axes were misread, name them with --axes."
            )

    def _applicability(self, shape: Shape) -> Applicability:
        if min(shape) < 4:
            raise InputError(f"{format_shape(shape)} is too small: each side needs 4 pixels.")
        if not self.method.any_size and shape != self.card.patch:
            raise InputError(
                f"A {self.method.name} model solves only the size that it trained on, "
                f"{format_shape(self.card.patch)}, not {format_shape(shape)}. The method dawn "
                "solves any size."
            )
        if self._check is None or self._check.shape != shape:
            card = self.card
            self._check = Applicability(
                self.method, self.calibration, card.noise, card.scaling, shape
            )
        return self._check

    def __repr__(self) -> str:
        return f"Model({self.card.method.name}, {self.operator.spec()}, noise={self.card.noise})"
