"""The state of a run: in memory to roll back a divergence, and in a file to resume it."""

import math
import reprlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dawnsi.errors import InputError
from dawnsi.io import read_model, write_model
from dawnsi.training.adam import Adam
from dawnsi.training.muon import Muon
from dawnsi.training.simulator import Simulator


@dataclass
class Counters:
    step: int = 0
    spent: float = 0
    """The share of the run that is over."""
    seconds: float = 0
    """Spent on steps."""
    checks: int = 0
    rollbacks: int = 0
    best_score: float = math.inf
    best_step: int = 0


class Run:
    """A learner with its optimisers, averaged weights and best weights.

    Muon trains the `inner` weights, which are listed by network, and Adam trains the others.
    """

    def __init__(self, learner: Any, inner: list[list[nn.Parameter]]) -> None:
        self.learner = learner
        self.counters = Counters()
        self.weights: list[Tensor] = list(learner.parameters())
        outer = [x for x in self.weights if not any(x is w for net in inner for w in net)]
        self.adam = Adam(outer)
        self.muon = Muon(inner)
        self.average = [weight.detach().clone() for weight in self.weights]
        self.best = {name: x.clone() for name, x in learner.state_dict().items()}

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors, by name."""
        names: dict[Tensor, str] = {
            weight: name for name, weight in self.learner.named_parameters()
        }
        groups: dict[str, Mapping[Any, Tensor]] = {
            "method": self.learner.state_dict(),
            "best": self.best,
            "average": dict(zip(names.values(), self.average, strict=True)),
            "muon": dict(enumerate(self.muon.momenta)),
            **{f"adam.{names[weight]}": state for weight, state in self.adam.state.items()},
        }
        return {
            f"{group}.{name}": x for group, items in groups.items() for name, x in items.items()
        }

    def snapshot(self) -> dict[str, Tensor]:
        """What a rollback returns to. The best weights so far outlive it."""
        return {key: x.clone() for key, x in self.tensors().items() if not key.startswith("best.")}

    @torch.no_grad()
    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, x in self.tensors().items():
            x.copy_(saved[name])


@dataclass(frozen=True)
class Checkpoint:
    """A file in the format of models. `about` describes the run, so that no other resumes it."""

    path: Path
    about: dict[str, Any]
    resumes: bool = True
    """If not, a file that is there is replaced."""

    @staticmethod
    def described(path: Path) -> dict[str, Any]:
        """The `about` of the run in this file, if it holds one."""
        return read_model(path)[1].get("checkpoint", {}).get("about", {}) if path.exists() else {}

    def save(self, run: Run, training: Simulator) -> None:
        streams = {
            "queue": torch.tensor(training.queue),
            "generator": training.generator.get_state(),
        }
        state = {
            "about": self.about,
            "counters": asdict(run.counters),
            "random": training.rng.bit_generator.state,
        }
        write_model(self.path, run.tensors() | streams, {"checkpoint": state}, overwrite=True)

    def resume(self, run: Run, training: Simulator) -> None:
        tensors, document = read_model(self.path)
        saved = document.get("checkpoint", {}).get("about", {})
        other = [key for key in self.about if key in saved and saved[key] != self.about[key]]
        if other or not saved:
            cause = "it is no checkpoint"
            if other:
                cause = f"its {other[0]} differs (it was {reprlib.repr(saved[other[0]])})"
            raise InputError(
                f"Cannot resume from {self.path}: {cause}. Repeat the first command with --resume, "
                "or delete that file to start afresh."
            )
        run.restore(tensors)
        run.counters = Counters(**document["checkpoint"]["counters"])
        training.queue = tensors["queue"].numpy()
        training.rng.bit_generator.state = document["checkpoint"]["random"]
        if len(tensors["generator"]) == len(training.generator.get_state()):  # on the same device
            training.generator.set_state(tensors["generator"])
