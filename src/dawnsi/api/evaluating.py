"""`dawnsi.evaluate`."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from dawnsi import distributed
from dawnsi.api.simulating import measure
from dawnsi.api.solving import Device, ModelLike, solver_for
from dawnsi.boundary import public
from dawnsi.errors import InputError
from dawnsi.evaluation import LEVELS, Case, Diagnostics, Evaluation, Reference
from dawnsi.hardware import check_seed
from dawnsi.inference.in_memory import solve_array
from dawnsi.inference.plan import Options
from dawnsi.inference.solver import Solver
from dawnsi.inputs import as_batches, as_signals, as_vectors, signal_ndim
from dawnsi.layout import SPATIAL
from dawnsi.methods import MethodLike
from dawnsi.model import Model
from dawnsi.noise import Noise
from dawnsi.posterior import Posterior
from dawnsi.progress import Progress, no_progress

_SWEEP = (0.05, 0.25, 0.5, 0.75, 1.0)  # of the trained range: 1, 5, 10, 15 and 20% by default
_SAMPLED_PIXELS = 2**18
_PIXELS_AT_ONCE = 2**18


@public
def evaluate(
    signals: Any,
    model: ModelLike | None = None,
    noise: Any = None,
    *,
    operator: Any = None,
    method: MethodLike | None = None,
    settings: Mapping[str, Any] | None = None,
    measurements: Any = None,
    limit: int | None = None,
    samples: int = 8,
    axes: str | None = None,
    seed: int = 0,
    name: str = "",
    device: Device = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Measure clean signals, solve with the noise level estimated, and score the results.

    Accuracy and coverage use every signal. The noise sweep and the diagnostics of samples use as
    many as hold about 260,000 pixels, spread evenly over the set.

    Args:
        signals: Clean signals that training never saw, as an array or a list of arrays.
        model: As for `solve`, and likewise `operator`, `method`, `settings` and `device`.
        noise: The default is a quarter of the way up the trained range: 5% for 0-20%.
        measurements: One for each signal, to solve in place of simulated ones.
        limit: Use only this many signals, from the start.
        samples: How many to draw for each signal of the sweep.
        axes: The meaning of the signals' axes, such as "SYX", where the shape leaves it open.
        seed: Seeds the noise and the samples.
        name: What to call the signals in the report.
        progress: Called with the current stage, and the fraction of it that is done.

    Returns:
        The evaluation. Its `metrics` are a dictionary, and its `save(folder)` writes the report.

    Examples:
        >>> import dawnsi, skimage.data
        >>> crops = skimage.data.camera()[:64, :256].reshape(64, 4, 64).swapaxes(0, 1)
        >>> dawnsi.evaluate(crops, operator="blur:sigma=1", method="wiener").metrics["count"]
        4
    """
    distributed.join()
    solver = solver_for(model, operator, method, settings, device)
    seed = check_seed(seed)
    if samples < 3 or (limit is not None and limit < 1):
        raise InputError("Evaluating takes a limit of at least 1, and at least 3 samples.")
    trained, level = _noise_levels(solver, noise)
    if isinstance(solver, Model) and solver.metadata.forward:
        signals, measurements = measurements, signals
        if signals is None:
            raise InputError("A forward model is scored on pairs. Give --measurements.")
    truths = _truths(solver, signals, axes)[:limit]
    given = None
    if measurements is not None:
        given = _items(measurements, None, solver.measured_ndim)[:limit]
        if len(given) != len(truths):
            raise InputError(f"There are {len(truths):,} signals and {len(given):,} measurements.")
    trial = _Trial(solver, truths, given, seed)

    def report_scoring(done: float) -> None:
        progress("Scoring", done)

    scores, summary = trial.run(range(len(truths)), level, 0, report_scoring)

    stride = math.ceil(sum(x[0].size for x in truths) / _SAMPLED_PIXELS)
    subset = range(0, len(truths), stride)
    swept = [] if given else [trained.at(fraction) for fraction in _SWEEP]
    levels = {str(item): item for item in (*swept, level)}
    sweep = {}
    for index, item in enumerate(sorted(levels.values(), key=lambda item: item.low)):

        def report(done: float, index: int = index) -> None:
            progress("Sweeping the noise", (index + done) / len(levels))

        _, sweep[str(item)] = trial.run(subset, item, samples, report)

    metrics = {"data": name, "model": solver.info(), "samples": samples, "seed": seed}
    metrics |= sweep[str(level)] | summary | {"by_noise": list(sweep.values())}
    ranked = np.argsort(scores["psnr"]).tolist()
    # With fewer than three signals, one that is picked twice is shown once.
    labels = {ranked[-1]: "Best", ranked[len(ranked) // 2]: "Median", ranked[0]: "Worst"}
    cases = [
        trial.case(index, level, f"{label}: no. {index}, {scores['psnr'][index]:.1f} dB")
        for index, label in labels.items()
    ]
    return Evaluation(metrics, cases)


def _noise_levels(solver: Solver, noise: Any) -> tuple[Noise, Noise]:
    """The range to sweep, and the level to score at."""
    known = solver.training.noise if solver.training else None
    if known and not solver.scale_invariant:
        swept = known
    else:
        swept = Noise.parse("0-20%")
    level = swept.at(0.25) if noise is None else Noise.parse_level(noise)
    if not (known or level.relative or level.gain):
        swept = Noise(0, 4 * level.low, False)
    return swept, level


def _truths(solver: Solver, signals: Any, axes: str | None) -> list[np.ndarray]:
    """Each as (C, *spatial). For a model of colour, grey is three equal colours."""
    ndim = solver.ndim or signal_ndim(solver.operator, as_signals(signals), many=True)
    truths = _items(signals, axes, ndim)
    if solver.training is None or solver.scale_invariant:
        return truths
    channels = solver.training.signal.channels
    if found := {len(x) for x in truths} - {channels, 1}:
        raise InputError(
            f"The model takes {channels} channel(s), but the data has {found.pop()}. Use signals "
            "like the training signals or, if the axes were misread, give --axes."
        )
    return [np.broadcast_to(x, (channels, *x.shape[1:])) for x in truths]


def _items(data: Any, axes: str | None, ndim: int | None) -> list[np.ndarray]:
    signals = as_vectors(as_signals(data, allow_missing=False), ndim)
    return [x for batch in as_batches(signals, axes, ndim) for x in batch]


def _diagnose(truth: np.ndarray, posterior: Posterior, samples: int, seed: int) -> Diagnostics:
    """How well the std, the intervals and the samples of one batch describe its errors."""
    diagnostics = Diagnostics(seed)
    if posterior.std is None:
        return diagnostics
    diagnostics.add_std(truth, posterior.mean, posterior.std)
    for level in LEVELS:
        diagnostics.add_interval(level, truth, *posterior.interval(level))
    if samples and posterior.has_samples:
        diagnostics.add_samples(truth, posterior.sample(samples, seed))
    return diagnostics


class _Trial:
    """Measures, solves and scores some of the signals, at any noise level.

    Each signal has its own stream of noise, so it is measured alike in whatever batch.
    """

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
        parts = {}
        groups = list(self._groups(indices))[distributed.rank() :: distributed.size()]
        for number, group in enumerate(groups, start=1):
            truth, measurement, posterior = self._solve(group, noise)
            operator = posterior.operator if posterior.operator.is_known else None
            group_scores = self.reference.scores(truth, posterior.mean, measurement, operator)
            diagnosed = _diagnose(truth, posterior, samples, self.seed + group[0])
            parts[group[0]] = (group_scores, posterior.verdicts, diagnosed)
            report(number / len(groups))

        parts = {key: part for shard in distributed.gather(parts) for key, part in shard.items()}
        ordered = [parts[key] for key in sorted(parts)]
        all_scores, all_verdicts, all_diagnostics = zip(*ordered, strict=True)
        verdicts = [verdict for group in all_verdicts for verdict in group]
        diagnostics = Diagnostics()
        for diagnosed in all_diagnostics:
            diagnostics.merge(diagnosed)
        scores = {key: np.concatenate([part[key] for part in all_scores]) for key in all_scores[0]}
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
        """One signal's pictures for the report."""
        truth, measurement, posterior = self._solve([index], noise)
        case = Case(title, truth[0], measurement[0], posterior.mean[0])
        if posterior.std is None:
            return case
        samples = posterior.sample(2, self.seed)[0] if posterior.has_samples else ()
        return case._replace(std=posterior.std[0], samples=samples)

    def _groups(self, indices: range) -> Iterator[list[int]]:
        """Batches of consecutive signals of one shape."""
        for shape, alike in itertools.groupby(indices, lambda index: self.truths[index].shape):
            size = max(1, _PIXELS_AT_ONCE // math.prod(shape[1:]))
            while group := list(itertools.islice(alike, size)):
                yield group

    def _solve(self, group: list[int], noise: Noise) -> tuple[np.ndarray, np.ndarray, Posterior]:
        truth = np.stack([self.truths[index] for index in group])
        solver = self.solver
        if solver.operator.external or not solver.operator.local:
            solver = solver.using(solver.operator.with_domain(truth.shape[2:], truth.shape[1]))
        if self.given:
            measurement = np.stack([self.given[index] for index in group])
        else:
            measurement = measure(truth, solver.operator, noise, self.seed, group)
        can_estimate = solver.operator.gridded or solver.method.likelihood_free
        options = Options(None if can_estimate else noise, force=True)
        axes = "SC" + SPATIAL[2 - measurement.ndim :]
        return truth, measurement, solve_array(solver, measurement, options, axes)
