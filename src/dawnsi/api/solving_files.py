"""`dawnsi.solve_files`: from files, a chunk at a time, to a folder of results."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dawnsi import distributed, io
from dawnsi.api.scans import read_scan
from dawnsi.api.solving import Device, ModelLike, general_for, solver_for
from dawnsi.boundary import public
from dawnsi.calibration import check_level
from dawnsi.errors import InputError
from dawnsi.hardware import check_seed
from dawnsi.inference import pipeline
from dawnsi.inference.chunk_store import Chunk, ChunkStore
from dawnsi.inference.in_memory import check_refusals
from dawnsi.inference.plan import Options, Plan
from dawnsi.inference.solver import Solver
from dawnsi.inference.stack import Stack, regridded
from dawnsi.inference.streaming import Outputs, Streamed, stream
from dawnsi.io import results
from dawnsi.layout import Layout, as_array
from dawnsi.methods import MethodLike
from dawnsi.posterior import Posterior
from dawnsi.progress import Progress, no_progress
from dawnsi.reporting import regions, summary
from dawnsi.specs import files_in


@public
def solve_files(
    source: Any,
    output: str | os.PathLike[str],
    operator: Any = None,
    *,
    model: ModelLike | None = None,
    method: MethodLike | None = None,
    settings: Mapping[str, Any] | None = None,
    noise: Any = "auto",
    counts: bool | None = None,
    flats: Any = None,
    darks: Any = None,
    samples: int = 0,
    level: float = 0.9,
    region: str | os.PathLike[str] | None = None,
    threshold: float | None = None,
    format: str | None = None,
    axes: str | None = None,
    tile: int | None = None,
    seed: int = 0,
    device: Device = None,
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = no_progress,
    notify: Callable[[str], None] = lambda message: None,
) -> dict[str, Any] | None:
    """Solve files into a folder of results, as the command `dawnsi solve` does.

    A stack is solved a chunk at a time, so it need not fit in memory. If the call is cut short,
    the same call goes on from the chunks that are done. The arguments that are not listed here are
    those of `solve`.

    Args:
        source: A file, a folder, a glob or "file.h5:key"; a list of those; or an array.
        output: The folder for mean, std, lower, upper, summary.json and overview.png.
        counts: Whether a CT scan holds transmitted counts, as for `read_scan`.
        flats: For counts, the open beam: a file, an array or a number.
        darks: For counts, the shut beam.
        samples: Also write this many posterior samples.
        level: The probability between lower and upper.
        region: A file with a mask. The summary gives the mean inside it, with error bars.
        threshold: The summary gives the region's area above this value.
        format: Of the arrays, such as "npy" or "tif". The default is that of the source.
        seed: Seeds the samples.
        overwrite: Replace earlier results in the folder.
        notify: Is told what the command line prints on the way, such as the resolved operator.

    Returns:
        The content of summary.json. Under torchrun, only the first process gets it.

    Examples:
        >>> import dawnsi, numpy as np
        >>> np.save("stack.npy", np.random.default_rng(0).normal(size=(5, 32, 32)))
        >>> dawnsi.solve_files("stack.npy", "out", "blur:sigma=1", method="wiener")["files"]
        ['mean.npy', 'summary.json', 'overview.png']
    """
    distributed.join()
    output = Path(output)
    options = Options.parse(noise, force, tile)
    if samples < 0:
        raise InputError(f"The number of samples must be 0 or more, not {samples}.")
    signals = _read(source)
    suffix = io.result_suffix(format or io.format_of(Path(signals[0].name)) or "tif")
    inputs = [*signals, model, region, flats, darks, *files_in(operator)]

    scan = None
    if counts or flats is not None or darks is not None or signals[0].scan:
        if "gain" in str(noise).lower():
            raise InputError("A scan's noise is read from its line integrals. Leave out --noise.")
        scan = read_scan(signals, operator, counts=counts, flats=flats, darks=darks, axes=axes)
        signals = [io.Signal(signals[0].name, scan.sinograms, "ZYX"[-scan.sinograms.ndim :])]
        operator = scan.operator
        axes = None
    solver = solver_for(model, operator, method, settings, device)
    stack = Stack.read_by(solver, signals, axes)
    run = pipeline.solve(solver, stack, options)
    plan = run.plan
    if distributed.rank() == 0:
        resolved = plan.solver.operator
        if model is None and solver.method.calibrated:
            notify(f"No model was given, so this uses {general_for(resolved)}.")
        if scan or (resolved.spec() != solver.operator.spec() and resolved.gridded):
            notify(f"Operator: {resolved.spec()}")

    mask = None if region is None else regions.read_region(region, plan.signal.shape)
    wanted = _Wanted(check_level(level), samples, check_seed(seed), mask, threshold)
    files = {name: name + suffix for name in wanted.array_names(solver)}
    written = [*files.values(), io.SUMMARY, io.OVERVIEW]
    replaced = written + results.earlier_results(output)
    io.check_folder(output, overwrite, replaced)
    results.protect(inputs, [output / name for name in replaced])

    store = ChunkStore(output)
    streamed = stream(run, stack, wanted.outputs(), store, progress, notify)
    if streamed is None:
        return None
    if not force:
        check_refusals(summary.verdicts_of(streamed.facts))
    about = {"files": written, "level": level, "seed": seed, "noise_from": _noise_from(noise)}
    report = summary.report(plan, streamed.facts, about)
    with io.new_folder(output, overwrite, replaced) as draft:
        _write(draft, files, plan, stack, streamed, report, scan.metadata if scan else None)
    store.discard()
    return report


@dataclass(frozen=True)
class _Wanted:
    """What is to be kept of the posterior."""

    level: float
    samples: int
    seed: int
    mask: np.ndarray | None
    threshold: float | None

    def array_names(self, solver: Solver) -> tuple[str, ...]:
        if solver.method.has_std:
            return results.ARRAYS if self.samples else results.ARRAYS[:-1]
        if self.samples:
            raise InputError(f"The method {solver.method.name} gives only a mean, and no samples.")
        return ("mean",)

    def outputs(self) -> Outputs:
        return Outputs(self._extract, 1 + self.samples // 4, tuple(vars(self).values()))

    def _extract(self, posterior: Posterior, measurements: np.ndarray, names: list[str]) -> Chunk:
        arrays = {"mean": posterior.mean}
        facts: dict[str, Any] = {
            "axes": posterior.layout.axes,
            "measurements": summary.item_summaries(names, measurements, posterior),
        }
        if posterior.std is not None:
            arrays["std"] = posterior.std
            arrays["lower"], arrays["upper"] = posterior.interval(self.level)
        if self.mask is not None or self.threshold is not None:
            facts["region"] = regions.region_summary(
                posterior, self.mask, self.threshold, self.level, self.seed
            )
        if self.samples:
            arrays["samples"] = posterior.sample(self.samples, self.seed)
        return Chunk(arrays, facts)


def _read(source: Any) -> list[io.Signal]:
    if isinstance(source, str | os.PathLike):
        return io.read_signals(source, allow_missing=True)
    if isinstance(source, list | tuple) and any(isinstance(x, str | os.PathLike) for x in source):
        if not all(isinstance(x, str | os.PathLike) for x in source):
            raise InputError("The source mixes paths with arrays. Give only one kind.")
        return [signal for path in source for signal in _read(path)]
    return [io.Signal("array.npy", as_array(source, "The measurement", allow_missing=True))]


def _noise_from(noise: Any) -> str:
    return "estimate" if str(noise) == "auto" else str(noise)


def _write(
    folder: Path,
    files: dict[str, str],
    plan: Plan,
    stack: Stack,
    streamed: Streamed,
    report: dict[str, Any],
    metadata: io.SpatialMetadata | None,
) -> None:
    layout = Layout(report["axes"])
    sizes = (plan.measured.shape, plan.signal.shape)
    metadata = metadata or regridded(stack.metadata, layout, *sizes, plan.solver.operator)
    shown = []
    for name, file in files.items():
        array = streamed.array(name, layout.axes.find("S"))
        if name == "samples":
            stack.write(folder / file, array, layout.sample_axes, metadata)
        else:
            stack.write(folder / file, array, layout.axes, metadata)
            shown.append(layout.to_batch(array))
    io.write_json(folder / io.SUMMARY, report)
    summary.draw_overview(folder / io.OVERVIEW, lambda i: stack[i : i + 1][0], shown, report)
