"""`dawnsi.evaluate`."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from dawnsi import ranks
from dawnsi.api.inputs import as_batches, as_signals, as_vectors, signal_axes
from dawnsi.api.simulating import measure
from dawnsi.api.solving import ModelLike, solver_for
from dawnsi.errors import InputError
from dawnsi.evaluation import LEVELS, Case, Diagnostics, Evaluation, Reference
from dawnsi.hardware import check_seed
from dawnsi.layout import SPATIAL
from dawnsi.model import Model, Solver
from dawnsi.noise import Noise, NoiseLike
from dawnsi.operators import Absent, Function
from dawnsi.posterior import Posterior
from dawnsi.specs import OperatorLike
from dawnsi.training import Progress, no_progress

_SWEEP = (0.05, 0.25, 0.5, 0.75, 1.0)  # of the trained range: 1, 5, 10, 15 and 20% by default
_SAMPLED_PIXELS = 2**18
_PIXELS_AT_ONCE = 2**18


def evaluate(
    signals: Any,
    model: ModelLike | None = None,
    noise: "NoiseLike | None" = None,
    *,
    operator: OperatorLike | None = None,
    method: str | None = None,
    settings: Mapping[str, Any] | None = None,
    measurements: Any = None,
    limit: int | None = None,
    samples: int = 8,
    axes: str | None = None,
    seed: int = 0,
    name: str = "",
    device: str | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Measure clean signals, solve with the noise level estimated, and score the results.

    Accuracy and coverage use every signal. The noise sweep and the diagnostics of samples use as
    many as hold about 260,000 pixels, spread evenly over the set.

    Args:
        model, operator, method, settings: What to solve with, as for `solve`.
        noise: The default is a quarter of the way up the trained range: 5% for 0-20%.
        measurements: One for each signal, to solve in place of simulated ones.
        limit: Use only the first so many signals.
        samples: How many to draw for each signal of the sweep.
        name: What to call the signals in the report.
    """
    ranks.join()
    solver = solver_for(model, operator, method, settings, device)
    seed = check_seed(seed)
    card = solver.card if isinstance(solver, Model) and not solver.card.any_units else None
    trained = (card and solver.trained_noise) or Noise.parse("0-20%")
    level = trained.at(0.25) if noise is None else Noise.parse_level(noise)
    if not (level.relative or level.gain) and trained.relative and not solver.trained_noise:
        trained = Noise(0, 4 * level.low, False)
    if card and card.forward:
        signals, measurements = measurements, signals
        if signals is None:
            raise InputError("A forward model is scored on pairs. Give --measurements.")
    if samples < 3 or (limit is not None and limit < 1):
        raise InputError("Evaluating takes a limit of at least 1, and at least 3 samples.")
    ndim = solver.ndim or signal_axes(solver.operator, as_signals(signals), many=True)
    truths = _items(signals, axes, ndim)[:limit]
    if card:
        truths = [
            np.broadcast_to(x, (card.channels, *x.shape[1:])) if len(x) == 1 else x for x in truths
        ]
        if found := {len(x) for x in truths} - {card.channels}:
            raise InputError(
                f"The model takes {card.channels} channel(s), but the data has {found.pop()}. Use "
                "signals like the training signals or, if the axes were misread, give --axes."
            )
    given = (
        None if measurements is None else _items(measurements, None, solver.measured_ndim)[:limit]
    )
    if given is not None and len(given) != len(truths):
        raise InputError(f"There are {len(truths):,} signals and {len(given):,} measurements.")
    if isinstance(solver.operator, Function):
        solver = solver.using(solver.operator.sized(truths[0].shape[1:], len(truths[0])))
    trial = _Trial(solver, truths, given, seed)

    scores, main = trial.run(range(len(truths)), level, 0, lambda done: progress("Scoring", done))
    stride = math.ceil(sum(x[0].size for x in truths) / _SAMPLED_PIXELS)
    some = range(0, len(truths), stride)
    levels = {str(item): item for item in (*map(trained.at, () if given else _SWEEP), level)}
    sweep = {}
    for index, (label, item) in enumerate(sorted(levels.items(), key=lambda pair: pair[1].low)):

        def report(done: float, index: int = index) -> None:
            progress("Sweeping the noise", (index + done) / len(levels))

        sweep[label] = trial.run(some, item, samples, report)[1]

    metrics = {"data": name, "model": solver.info(), "samples": samples, "seed": seed}
    metrics |= sweep[str(level)] | main | {"by_noise": list(sweep.values())}
    ranked = np.argsort(scores["psnr"])
    picks = {"Best": ranked[-1], "Median": ranked[len(ranked) // 2], "Worst": ranked[0]}
    cases = [
        trial.case(index, level, f"{label}: no. {index}, {scores['psnr'][index]:.1f} dB")
        for index, label in {int(index): label for label, index in picks.items()}.items()
    ]
    return Evaluation(metrics, cases)


def _items(data: Any, axes: str | None, ndim: int | None) -> list[np.ndarray]:
    signals = as_vectors(as_signals(data, holes=False), ndim)
    return [x for batch in as_batches(signals, axes, ndim) for x in batch]


class _Trial:
    """Each signal has its own stream of noise, so it is measured alike in whatever batch."""

    def __init__(
        self, solver: Solver, truths: list[np.ndarray], given: list[np.ndarray] | None, seed: int
    ) -> None:
        self.solver = solver
        self.truths = truths
        self.given = given
        self.seed = seed
        self.reference = Reference.of([x[None] for x in truths])

    def run(
        self, indices: range, noise: Noise, samples: int, report: Callable[[float], None]
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The scores of each signal, and the summary of all."""
        diagnostics = Diagnostics()
        parts = {}
        operator = None if isinstance(self.solver.operator, Absent) else self.solver.operator
        groups = list(self._groups(indices))[ranks.rank() :: ranks.size()]
        for number, group in enumerate(groups, start=1):
            truth, measurement, posterior = self._solve(group, noise)
            found = self.reference.scores(truth, posterior.mean, measurement, operator)
            parts[group[0]] = (found, posterior.verdicts, own := Diagnostics(self.seed + group[0]))
            if posterior.std is not None:
                own.add_std(truth, posterior.mean, posterior.std)
                for level in LEVELS:
                    own.add_interval(level, truth, *posterior.interval(level))
                if samples:
                    own.add_samples(truth, posterior.sample(samples, self.seed + group[0]))
            report(number / len(groups))

        parts = {key: part for shard in ranks.gather(parts) for key, part in shard.items()}
        scored, judged, diagnosed = zip(*(parts[key] for key in sorted(parts)), strict=True)
        verdicts = [verdict for group in judged for verdict in group]
        for own in diagnosed:
            diagnostics.merge(own)
        scores = {key: np.concatenate([part[key] for part in scored]) for key in scored[0]}
        defined = {key: np.ma.masked_invalid(values) for key, values in scores.items()}
        counts = Counter(verdict.status for verdict in verdicts)
        return scores, {
            "noise": "their own" if self.given else str(noise),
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
        solver = self.solver.using(
            self.solver.operator.sized(truth.shape[2:]) if self._sizing else None
        )
        if self.given:
            measurement = np.stack([self.given[index] for index in group])
        else:
            measurement = measure(truth, solver.operator, noise, self.seed, group)
        readable = solver.operator.regular or solver.method.blind
        axes = "SC" + SPATIAL[2 - measurement.ndim :]
        told = "auto" if readable else noise
        posterior = solver.solve(measurement, told, axes=axes, force=True)
        return truth, measurement, posterior

    @property
    def _sizing(self) -> bool:
        return not isinstance(self.solver.operator, Function) and not self.solver.operator.local
