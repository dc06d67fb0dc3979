"""Example 2.1 and Figure 2: the minutes spent cycling and running, from their noisy total.

The prior is two Gaussian lobes, so the posterior is two Gaussian lobes too, in closed form.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.special import softmax
from torch import Tensor

from dawnsi.experiments.output import markdown, save
from dawnsi.experiments.study import Study
from dawnsi.methods.paper.flows import PaperDawn, Unconditional
from dawnsi.noise import Noise
from dawnsi.normalisation import Normalisation
from dawnsi.operators.channelwise import Channelwise
from dawnsi.progress import Progress, no_progress
from dawnsi.training import Budget, Examples, Simulator, fit

CENTRES = np.array([[60.0, 30.0], [48.0, 54.0]])
SPREAD = 3.0
NOISE = 2.0
TOTALS = (86.0, 95.0)
"""The first rules out a lobe. At the second, both are plausible."""
_SETTINGS = {"network": "dense", "widths": (48,) * 5, "steps": 20}
_SETTINGS |= {"schedule.batch": 384, "schedule.adam_rate": 0.01, "schedule.muon_rate": 0.02}
_STEPS = 6000
_SAMPLES = 20_000


class Total(Channelwise):
    name = "total"

    def forward(self, signal: Tensor) -> Tensor:
        return signal.sum(-1, keepdim=True)

    def adjoint(self, measurement: Tensor) -> Tensor:
        return measurement.expand(-1, -1, 2)

    def signal_shape(self, measurement_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (2,)

    def settings(self) -> dict[str, Any]:
        return {}


class Lobe(NamedTuple):
    weight: float
    mean: np.ndarray
    std: np.ndarray


def exact_posterior(total: float) -> list[Lobe]:
    variance = 2 * SPREAD**2 + NOISE**2
    residuals = total - CENTRES.sum(1)
    means = CENTRES + SPREAD**2 / variance * residuals[:, None]
    std = np.full(2, np.sqrt(SPREAD**2 - SPREAD**4 / variance))
    weights = softmax(-(residuals**2) / (2 * variance))
    return [Lobe(weight, mean, std) for weight, mean in zip(weights, means, strict=True)]


def lobes_of(samples: np.ndarray) -> list[Lobe | None]:
    """The lobes lie far apart along cycling − running, which the total does not tell."""
    nearest = np.abs(np.diff(samples) - np.diff(CENTRES).T).argmin(1)
    lobes: list[Lobe | None] = []
    for index in range(len(CENTRES)):
        members = samples[nearest == index]
        if len(members) == 0:
            lobes.append(None)
        else:
            lobes.append(Lobe(len(members) / len(samples), members.mean(0), members.std(0)))
    return lobes


def learned_samples(
    kind: type[PaperDawn],
    changes: Mapping[str, Any],
    steps: int = _STEPS,
    progress: Progress = no_progress,
) -> list[np.ndarray]:
    """Train a small dense network, and sample it at each of `TOTALS`."""
    rng = np.random.default_rng(0)
    cpu = torch.device("cpu")
    operator = Total()
    races = CENTRES[np.arange(200_000) % 2] + SPREAD * rng.standard_normal((200_000, 2))
    normalisation = Normalisation.of([races])
    budget = Budget(steps=steps)
    training, held_out = (
        Simulator(
            Examples(list(part)), (2,), operator, Noise.parse(NOISE), normalisation, cpu, seed
        )
        for seed, part in enumerate(np.split(races[:, None], [195_000]))
    )
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        method = kind.untrained(training, budget, False, _SETTINGS | dict(changes))
        fit(method, method.settings.schedule, training, held_out, budget, lambda _: 0, progress)
        white = torch.randn(len(TOTALS), _SAMPLES, 1, 2)
    totals = normalisation.normalise(np.reshape(TOTALS, (-1, 1, 1)), cpu, training.flat)
    with torch.no_grad():
        samples = method.samples(
            totals, torch.full((len(TOTALS),), NOISE / normalisation.std), white
        )
    return list(normalisation.denormalise(samples[:, :, 0], float).round(3))


def report(study: Study) -> str:
    def samples(title: str, kind: type[PaperDawn], alpha: float) -> np.ndarray:
        def work() -> Any:
            found = learned_samples(
                kind, {"alpha": alpha}, _STEPS, lambda _, done: study.progress(title, done)
            )
            return np.array(found).tolist()

        return np.array(study.remembered(f"duathlon/{kind.name}-{alpha}", work))

    prior = samples("The prior", Unconditional, 0)[0]
    flows = {f"α = {alpha}": samples(f"α = {alpha}", PaperDawn, alpha) for alpha in (0, 1)}
    header = ["Total", "Loss", "Lobe", "Exact weight", "Weight", "Mean off by", "Spread off by"]
    table = markdown(header, _rows(flows))
    note = "Mean and spread are the worse of the two axes, as a share of the exact std."
    figure = _figure(prior, flows["α = 0"])
    return "\n\n".join([table, note, save(study, "duathlon", figure)])


def _figure(prior: np.ndarray, posteriors: np.ndarray) -> Figure:
    figure = Figure((12, 4), layout="constrained")
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes in panels:
        axes.scatter(*prior[:1500].T, s=3, color="0.75")
        axes.set(xlabel="Cycling (minutes)", aspect="equal")
    panels[0].set(title="Samples of the learned prior", ylabel="Running (minutes)")
    for total, samples, axes in zip(TOTALS, posteriors, panels[1:], strict=True):
        axes.scatter(*samples[:1500].T, s=3)
        axes.axline((55, total - 55), slope=-1, color="k", linestyle="--", linewidth=0.8)
        axes.set_title(f"Posterior (α = 0) for a total of {total:g}")
    return figure


def _rows(flows: dict[str, np.ndarray]) -> list[list[Any]]:
    """One row for each total, flow and plausible lobe."""
    rows = []
    for index, total in enumerate(TOTALS):
        for title, samples in flows.items():
            pairs = zip(exact_posterior(total), lobes_of(samples[index]), strict=True)
            for number, (exact, learned) in enumerate(pairs, start=1):
                if exact.weight > 0.05:
                    rows.append([f"{total:g}", title, number, *_compare(exact, learned)])
    return rows


def _compare(exact: Lobe, learned: Lobe | None) -> list[str]:
    if learned is None:
        return [f"{exact.weight:.3f}", "0", "", ""]
    mean_error = np.abs((learned.mean - exact.mean) / exact.std).max()
    std_error = np.abs((learned.std - exact.std) / exact.std).max()
    return [f"{exact.weight:.3f}", f"{learned.weight:.3f}", f"{mean_error:.1%}", f"{std_error:.1%}"]
