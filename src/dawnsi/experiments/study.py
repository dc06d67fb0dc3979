"""Trained models and their scores, kept in one folder so that a run resumes where it stopped."""

import functools
import json
import math
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dawnsi.api import load, train
from dawnsi.api.simulating import measure
from dawnsi.errors import InputError
from dawnsi.evaluation import Diagnostics, Reference
from dawnsi.experiments.linear import tuned_filter
from dawnsi.experiments.tasks import TASKS, Task
from dawnsi.inputs import as_batches
from dawnsi.io import new_file, write_json
from dawnsi.methods.paper.base import PUBLISHED_SCHEDULE
from dawnsi.model import Model
from dawnsi.noise import Noise
from dawnsi.operators import Operator
from dawnsi.posterior import Posterior
from dawnsi.progress import Progress, no_progress
from dawnsi.specs import as_operator
from dawnsi.training import Budget


class Variant(NamedTuple):
    title: str
    method: str
    settings: Mapping[str, Any] = {}


LINEAR = "linear"
VARIANTS = {
    "diffusion": Variant("Diffusion", "diffusion"),
    "unrolled": Variant("InverseUNetODE", "unrolled"),
    "daw": Variant("DAW-SI", "daw"),
    "dawn-paper": Variant("DAWN-SI", "dawn-paper"),
    "dawn": Variant("dawnsi's default", "dawn"),
    "alpha-0": Variant("DAWN-SI, α = 0", "dawn-paper", {"alpha": 0}),
    "clean": Variant("DAWN-SI, misfit to Ax", "dawn-paper", {"misfit_target": "clean"}),
}
_QUICK_FLOW = {"samples": 16, "steps": 4}
_QUICK_SAMPLERS = {
    "daw": _QUICK_FLOW,
    "dawn-paper": _QUICK_FLOW,
    "diffusion": {"samples": 8, "steps": 64},
}
_TUNING_IMAGES = 2


@dataclass(frozen=True)
class Study:
    """Experiments at one training budget.

    With `minutes`, every method gets the optimiser for short runs, and the paper's samplers take
    fewer steps and samples. With `epochs`, its methods are trained and sampled as published.
    """

    folder: Path
    data: Path | None = None
    minutes: float | None = None
    epochs: int | None = None
    limit: int = 16
    """The number of test images, which are the first ones and the same for every method."""
    tasks: Sequence[str] = ()
    device: str | None = None
    progress: Progress = field(default=no_progress, repr=False)

    def __post_init__(self) -> None:
        if self.minutes is not None and self.epochs is not None:
            raise InputError("Give a budget in minutes or in epochs, not both.")
        Budget(self.minutes, self.epochs)
        if self.limit < 1:
            raise InputError("The limit must be at least 1.")
        if self.data and not self.data.is_dir():
            raise InputError(f"There is no folder '{self.data}'. Check the path.")
        unknown = set(self.tasks) - set(TASKS)
        if unknown:
            raise InputError(f"There is no task {min(unknown)}. Choose from: {', '.join(TASKS)}.")

    @property
    def budget(self) -> str:
        if self.epochs:
            return f"{self.epochs} epochs"
        return f"{self.minutes:g} minutes"

    def chosen(self, ct: bool | None = None) -> list[Task]:
        """The tasks asked for, or those with a file in the data folder, or else the paper's."""
        candidates = [task for task in TASKS.values() if ct in (None, task.is_ct)]
        if self.tasks:
            asked = [task for task in candidates if task.name in self.tasks]
            if not asked:
                raise InputError(
                    f"Choose --task from: {', '.join(task.name for task in candidates)}."
                )
            return asked
        present = [task for task in candidates if self.data and (self.data / task.file).is_file()]
        return present or [task for task in candidates if task.published]

    def write(self, name: str, writer: Callable[[Path], object]) -> None:
        """Write one file of the folder, whole or not at all."""
        self._claim_folder()
        with new_file(self.folder / name, overwrite=True) as draft:
            writer(draft)

    def remembered(self, name: str, work: Callable[[], Any]) -> Any:
        """The result of `work`, which is cached in the folder as `name`.json."""
        self._claim_folder()
        path = self.folder / f"{name}.json"
        if not path.exists():
            self.write(f"{name}.json", functools.partial(write_json, document=work()))
        return _read_json(path)

    def images(self, task: Task, split: str = "test_images") -> np.ndarray:
        """(N, C, rows, columns)."""
        images = _images(task.name, self.data, split)
        fingerprint = [len(images), zlib.crc32(images[:: 1 + len(images) // 500].tobytes())]
        if self.remembered(f"{task.name}/{split}", lambda: fingerprint) != fingerprint:
            raise InputError(
                f"{self.folder} holds results for other {task.name} images. Give the same --data "
                "to resume, or choose another output folder."
            )
        return images

    def operator(self, task: Task) -> Operator:
        return as_operator(task.operator).with_domain(self.images(task).shape[2:])

    def model(self, task: Task, key: str) -> Model:
        """Trained unless it is in the folder already, with its sampler set and tuned."""
        self.images(task, "train_images")  # which must be those that it trained on
        name = f"{task.name}/{key}.safetensors"
        variant = VARIANTS[key]
        if not (self.folder / name).exists():
            self.write(name, self._train(task, variant).save)
        model = load(self.folder / name, self.device)
        if not self.epochs:
            model = model.adjusted(**_QUICK_SAMPLERS.get(variant.method, {}))
        if "guidance" in model.method.adjustable:
            best = self.remembered(f"{task.name}/{key}-guidance", lambda: self._tune(task, model))
            model = model.adjusted(guidance=best)
        return model

    def measured(self, task: Task, truth: np.ndarray, noise: str) -> np.ndarray:
        return measure(truth, self.operator(task), Noise.parse(noise), 0, range(len(truth)))

    def solve(self, model: Model, measurement: np.ndarray) -> Posterior:
        return model.solve(measurement, axes="SCYX", force=True)

    def scores(self, task: Task, key: str, noise: str = "5%") -> dict[str, Any]:
        """The means over the test images, with the noise level estimated."""
        self.images(task)  # which must be those that were scored
        name = f"{task.name}/{key}-{noise.rstrip('%')}-percent-{self.limit}-images"
        return self.remembered(name, lambda: self._score(task, key, noise))

    def _score(self, task: Task, key: str, noise: str) -> dict[str, Any]:
        truth = self.images(task)[: self.limit]
        operator = self.operator(task)
        measurement = self.measured(task, truth, noise)
        if key == LINEAR:
            solve = tuned_filter(self.images(task, "train_images"), operator, Noise.parse(noise))
            start = time.perf_counter()
            mean = solve(measurement)
            results = {"seconds": (time.perf_counter() - start) / len(truth)}
        else:
            model = self.model(task, key)
            stage = f"{task.name}, {VARIANTS[key].title}: solving at {noise}"
            self.progress(stage, 0)
            start = time.perf_counter()
            posterior = self.solve(model, measurement)
            mean = posterior.mean
            self.progress(stage, 1)
            results = {"seconds": (time.perf_counter() - start) / len(truth)}
            results |= _model_summary(model)
            results |= _uncertainty_scores(truth, posterior)
        scores = Reference.of([self.images(task)]).scores(truth, mean, measurement, operator)
        results |= {name: float(np.nanmean(values)) for name, values in scores.items()}
        return results | {"count": len(truth), "psnr_std": float(scores["psnr"].std())}

    def _train(self, task: Task, variant: Variant) -> Model:
        def progress(stage: str, done: float) -> None:
            self.progress(f"{task.name}, {variant.title}: {stage.lower()}", done)

        examples = self.images(task, "train_images")
        settings = dict(variant.settings)
        steps = None
        recipe = "default"
        if self.epochs:
            steps = math.ceil(self.epochs * len(examples) / PUBLISHED_SCHEDULE.batch)
            settings["schedule.batch"] = PUBLISHED_SCHEDULE.batch
            if variant.method != "dawn":
                recipe = "paper"
        return train(
            examples,
            task.operator,
            minutes=self.minutes,
            steps=steps,
            method=variant.method,
            recipe=recipe,
            settings=settings,
            axes="SCYX",
            device=self.device,
            progress=progress,
        )

    def _tune(self, task: Task, model: Model) -> float:
        """The guidance that does best on a few training images, doubled or halved from 2."""
        truth = self.images(task, "train_images")[:_TUNING_IMAGES]
        measurement = self.measured(task, truth, "5%")

        @functools.cache
        def error(guidance: float) -> float:
            """The MSE of two samples' mean, less the variance that more samples would remove."""
            posterior = self.solve(model.adjusted(guidance=guidance, samples=2), measurement)
            removed = (1 / 2 - 1 / model.settings["samples"]) * np.square(posterior.std)
            return float(np.mean(np.square(posterior.mean - truth) - removed))

        best = 2.0
        for factor in (2, 0.5):
            while error(factor * best) < error(best) - 0.01 * abs(error(best)):
                best *= factor
        return best

    def _claim_folder(self) -> None:
        """Results of two budgets must never mix."""
        path = self.folder / "study.json"
        expected = {"budget": self.budget}
        if not path.exists():
            if self.folder.is_dir() and any(self.folder.glob("[!.]*")):
                raise InputError(f"{self.folder} holds other files. Choose a new output folder.")
            with new_file(path, overwrite=False) as draft:
                write_json(draft, expected)
            return
        stored = _read_json(path)
        if stored != expected:
            raise InputError(
                f"{self.folder} holds a run of {stored.get('budget')}, not {self.budget}. Give "
                "that budget to resume it, or choose another output folder."
            )


def _model_summary(model: Model) -> dict[str, Any]:
    sampler = {name: model.settings[name] for name in model.method.adjustable}
    return {"steps": model.metadata.training.steps, "sampler": sampler}


def _uncertainty_scores(truth: np.ndarray, posterior: Posterior) -> dict[str, Any]:
    if posterior.std is None:
        return {}
    diagnostics = Diagnostics()
    diagnostics.add_std(truth, posterior.mean, posterior.std)
    diagnostics.add_interval(0.9, truth, *posterior.interval(0.9))
    summary = diagnostics.summary()
    return summary | {"coverage": summary["coverage"]["0.9"]}


@functools.lru_cache(maxsize=2)
def _images(task: str, folder: Path | None, split: str) -> np.ndarray:
    """CT is in [−1, 1], as in the paper. That sets the sinogram's range, and so the noise."""
    (images,) = as_batches(TASKS[task].images(folder, split), None, 2)
    if TASKS[task].is_ct:
        return images / np.float32(127.5) - 1
    return images


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged. Delete it, and run again.") from None
