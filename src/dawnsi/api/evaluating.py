"""`dawnsi.evaluate`."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dawnsi.api.inputs import as_batches
from dawnsi.api.simulating import measure
from dawnsi.api.solving import ModelLike, model_for
from dawnsi.errors import InputError
from dawnsi.evaluation import LEVELS, Case, Diagnostics, Evaluation, Reference
from dawnsi.hardware import check_seed
from dawnsi.model import Model
from dawnsi.noise import Noise, NoiseLike
from dawnsi.posterior import Posterior
from dawnsi.training import Progress, no_progress

_SWEEP = (0.05, 0.25, 0.5, 0.75, 1.0)  # of the trained range: 1, 5, 10, 15 and 20% by default
_SAMPLED_PIXELS = 2**18
_PIXELS_AT_ONCE = 2**18


def evaluate(
    signals: Any,
    model: ModelLike,
    noise: "NoiseLike | None" = None,
    *,
    limit: int | None = None,
    samples: int = 8,
    axes: str | None = None,
    seed: int = 0,
    name: str = "",
    progress: Progress = no_progress,
) -> Evaluation:
    """Measure clean signals, solve with the noise level estimated, and score the results.

    Accuracy and coverage use every signal. The noise sweep and the diagnostics of samples use as
    many as hold about 260,000 pixels, spread evenly over the set.

    Args:
        noise: The default is a quarter of the way up the trained range: 5% for 0-20%.
        limit: Use only the first so many signals.
        samples: How many to draw for each signal of the sweep.
        name: What to call the signals in the report.
    """
    model, seed = model_for(model), check_seed(seed)
    level = model.card.noise.at(0.25) if noise is None else Noise.parse_level(noise)
    if samples < 3 or (limit is not None and limit < 1):
        raise InputError("Evaluating takes a limit of at least 1, and at least 3 samples.")
    truths = [
        np.broadcast_to(x, (model.card.channels, *x.shape[1:])) if len(x) == 1 else x
        for batch in as_batches(signals, axes, model.ndim)
        for x in batch
    ][:limit]
    if found := {len(x) for x in truths} - {model.card.channels}:
        raise InputError(
            f"The model takes {model.card.channels} channel(s), but the data has {found.pop()}. "
            "Use signals like the training signals or, if the axes were misread, give --axes."
        )
    trial = _Trial(model, truths, seed)

    scores, main = trial.run(range(len(truths)), level, 0, lambda done: progress("Scoring", done))
    stride = math.ceil(sum(x[0].size for x in truths) / _SAMPLED_PIXELS)
    some = range(0, len(truths), stride)
    levels = {str(item): item for item in (*map(model.card.noise.at, _SWEEP), level)}
    sweep = {}
    for index, (label, item) in enumerate(sorted(levels.items(), key=lambda pair: pair[1].low)):

        def report(done: float, index: int = index) -> None:
            progress("Sweeping the noise", (index + done) / len(levels))

        sweep[label] = trial.run(some, item, samples, report)[1]

    metrics = {"data": name, "model": model.info(), "samples": samples, "seed": seed}
    metrics |= sweep[str(level)] | main | {"by_noise": list(sweep.values())}
    ranked = np.argsort(scores["psnr"])
    picks = {"Best": ranked[-1], "Median": ranked[len(ranked) // 2], "Worst": ranked[0]}
    cases = [
        trial.case(index, level, f"{label}: no. {index}, {scores['psnr'][index]:.1f} dB")
        for index, label in {int(index): label for label, index in picks.items()}.items()
    ]
    return Evaluation(metrics, cases)


class _Trial:
    """Each signal has its own stream of noise, so it is measured alike in whatever batch."""

    def __init__(self, model: Model, truths: list[np.ndarray], seed: int) -> None:
        self.model, self.truths, self.seed = model, truths, seed
        self.reference = Reference.of([x[None] for x in truths])

    def run(
        self, indices: range, noise: Noise, samples: int, report: Callable[[float], None]
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The scores of each signal, and the summary of all."""
        diagnostics, parts, verdicts = Diagnostics(self.seed), [], []
        for group in self._groups(indices):
            truth, measurement, posterior = self._solve(group, noise)
            operator = self.model.operator
            parts.append(self.reference.scores(truth, posterior.mean, measurement, operator))
            verdicts += posterior.verdicts
            if posterior.std is not None:
                diagnostics.add_std(truth, posterior.mean, posterior.std)
                for level in LEVELS:
                    diagnostics.add_interval(level, truth, *posterior.interval(level))
                if samples:
                    diagnostics.add_samples(truth, posterior.sample(samples, self.seed + group[0]))
            report(len(verdicts) / len(indices))

        scores = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        defined = {key: np.ma.masked_invalid(values) for key, values in scores.items()}
        counts = Counter(verdict.status for verdict in verdicts)
        return scores, {
            "noise": str(noise),
            "count": len(indices),
            **{key: float(np.ma.filled(x.mean(), np.nan)) for key, x in defined.items()},
            "std_over_signals": {
                k: float(np.ma.filled(x.std(), np.nan)) for k, x in defined.items()
            },
            "verdicts": {status: counts[status] for status in ("ok", "widened", "refused")},
            "first_refusal": next((v.reason for v in verdicts if v.status == "refused"), None),
            **diagnostics.summary(),
        }

    def case(self, index: int, noise: Noise, title: str) -> Case:
        truth, measurement, posterior = self._solve([index], noise)
        case = Case(title, truth[0], measurement[0], posterior.mean[0])
        if posterior.std is None:
            return case
        return case._replace(std=posterior.std[0], samples=posterior.sample(2, self.seed)[0])

    def _groups(self, indices: range) -> Iterator[list[int]]:
        for shape, alike in itertools.groupby(indices, lambda index: self.truths[index].shape):
            size = max(1, _PIXELS_AT_ONCE // math.prod(shape[1:]))
            while group := list(itertools.islice(alike, size)):
                yield group

    def _solve(self, group: list[int], noise: Noise) -> tuple[np.ndarray, np.ndarray, Posterior]:
        truth = np.stack([self.truths[index] for index in group])
        measurement = measure(truth, self.model.operator, noise, self.seed, group)
        axes = "SC" + "ZYX"[-self.model.ndim :]
        return truth, measurement, self.model.solve(measurement, axes=axes, force=True)
