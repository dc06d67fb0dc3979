"""A trained method, with everything needed to solve in the user's units."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape
from dawnsi.hardware import check_seed, pick_device
from dawnsi.io import read_model, write_model
from dawnsi.layout import SPATIAL, Layout
from dawnsi.methods import LEARNED, Learned
from dawnsi.methods.published import Sampler
from dawnsi.model.card import Card
from dawnsi.model.examiner import Knowledge
from dawnsi.model.solver import Solver
from dawnsi.noise import Observation
from dawnsi.operators import Absent, Function, Radon, rebuilt
from dawnsi.uncertainty import Calibration

GENERAL = {
    name: Path(__file__).parent / f"{name}.safetensors" for name in ("general-blur", "general-ct")
}
"""The models that come with dawnsi."""


class Model(Solver):
    """Comes from `dawnsi.train` or `dawnsi.load`."""

    method: Learned

    def __init__(self, method: Learned, calibration: Calibration, card: Card) -> None:
        noise = card.noise if method.needs_operator and method.operator.spec() != "none" else None
        known = Knowledge(calibration, card.scaling, noise, card.any_units, card.measured_range)
        super().__init__(method, method.operator, known)
        self.calibration = calibration
        self.card = card

    @property
    def ndim(self) -> int:
        return len(self.card.patch)

    @property
    def measured_ndim(self) -> int | None:
        if self.card.measured:
            return len(self.card.measured) - 1
        if isinstance(self.operator, Function) and self._signal and not self.operator.measured:
            return self.operator.sized(self._signal[1:], self._signal[0]).measured_ndim(self.ndim)
        return super().measured_ndim

    def settled(self, batch: np.ndarray) -> "Model":
        if not self.method.conditional:
            raise InputError("This model never reads a measurement. Use it with generate.")
        if isinstance(self.operator, Absent) and self.operator.label != "none":
            raise self.operator.refusal()
        return super().settled(batch)

    def as_operator(self) -> Function:
        """For a model that was trained with `forward=True`: the mean of its prediction."""
        if not (self.card.forward and self.card.measured):
            raise InputError(
                "An operator is learned from pairs, with --measurements and --forward."
            )
        method = self.method
        scaling = self.card.scaling

        def learned(signal: Tensor) -> Tensor:
            values = (signal / scaling.std).to(self.calibration.log_sigma)
            seen = Observation(self.operator, values, values.new_full((len(values),), torch.nan))
            return (scaling.low + scaling.std * method.estimate(seen)[0]).to(signal)

        return Function(learned, None if method.any_size else self.card.measured[1:])

    @torch.no_grad()
    def generate(self, number: int = 16, seed: int = 0) -> np.ndarray:
        """New signals from a model of the method si, along a leading axis, with colour last."""
        method = self.method
        card = self.card
        device = self.calibration.log_sigma.device
        if method.conditional or not isinstance(method, Sampler):
            raise InputError(f"A {method.name} model solves. To generate, train with --method si.")
        shape = torch.Size((card.channels, *card.patch))
        most = 2**31 // shape.numel()
        if not 1 <= number <= most:
            raise InputError(f"Ask for 1 to {most:,} signals, not {number:,}.")
        generator = torch.Generator().manual_seed(check_seed(seed))
        white = torch.randn(1, number, *shape, generator=generator).to(device)
        unread = self.operator(white[:, 0])
        signals = method.samples(unread, white.new_ones(1), white)[0]
        return self.generated_layout.from_batch(card.scaling.outward(signals, np.float32))

    @property
    def generated_layout(self) -> Layout:
        return Layout("S" + SPATIAL[-self.ndim :] + "C" * (self.card.channels > 1))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the model as one safetensors file."""
        card = self.card.model_dump(mode="json")
        card["method"]["settings"] = dataclasses.asdict(self.method.settings)
        write_model(path, self._state().state_dict(), card, overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str | None = None) -> "Model":
        target = pick_device(device)
        tensors, metadata = read_model(
            path if Path(path).exists() else GENERAL.get(str(path), path)
        )
        if "checkpoint" in metadata:
            raise InputError(f"{path} is a checkpoint. Repeat its training command with --resume.")
        try:
            card = Card.model_validate(metadata)
            operator = rebuilt(**card.operator.model_dump())
            kind = LEARNED[card.method.name]
            settings: Any = TypeAdapter(kind.Settings).validate_python(card.method.settings)
            with torch.random.fork_rng([]):
                model = cls(kind(operator, settings), Calibration(card.calibrated_levels), card)
            model._state().load_state_dict(tensors)
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} does not describe a model that this version can build "
                f"({str(error).splitlines()[0]}). Upgrade dawnsi, or get the file again."
            ) from error
        model._state().to(target)
        return model

    def info(self) -> dict[str, Any]:
        """What the model is for, and how it was made."""
        card = self.card
        record = self.card.training
        return super().info() | {
            "noise": str(self._known.noise or "any"),
            "channels": card.channels,
            "signal range": "any" if card.any_units else [card.scaling.low, card.scaling.high],
            "training patch": format_shape(card.patch),
            "parameters": sum(weight.numel() for weight in self.method.parameters()),
            "examples": record.examples,
            "held out": record.held_out,
            "steps": record.steps,
            "kept step": record.kept_step,
            **({"interrupted": True} if record.interrupted else {}),
            "seconds": round(card.seconds, 1),
            "device": record.device,
            "seed": card.seed,
            "made by": card.made_by,
        }

    def _state(self) -> nn.Module:
        return nn.ModuleDict({"method": self.method, "calibration": self.calibration})

    @property
    def _signal(self) -> Shape | None:
        free = self.method.any_size and not isinstance(
            self.method.operator, Absent | Function | Radon
        )
        return None if free or self.card.any_units else (self.card.channels, *self.card.patch)

    @property
    def _takes_colour(self) -> bool:
        return self.card.channels == 3

    def _checked_signal(self, batch: Shape, layout: Layout) -> Shape:
        card = self.card
        channels, *size = card.measured or (card.channels,)
        if batch[1] != channels and not card.any_units and not isinstance(self.operator, Function):
            raise InputError(
                f"The model takes {channels} channel(s), but the array, read as {layout.axes}, has "
                f"{batch[1]}. Train a model on signals of its kind or, if the axes were misread, "
                "name them with --axes."
            )
        if card.measured:
            shape = batch[2:] if self.method.any_size else card.patch
            found = batch[2:]
            wanted = tuple(size)
        else:
            shape = found = super()._checked_signal(batch, layout)[1:]
            wanted = card.patch
        if not self.method.any_size and found != wanted:
            raise InputError(
                f"This {self.method.name} model solves only the size that it trained on, "
                f"{format_shape(wanted)}, not {format_shape(found)}."
            )
        return batch[1] if card.any_units else card.channels, *shape
