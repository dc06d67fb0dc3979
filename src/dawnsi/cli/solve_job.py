"""What the command solve does: from files, a part of the stack at a time, to a folder of
results."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import typer

import dawnsi
from dawnsi import io, ranks
from dawnsi.api.solving import general_for, solver_for
from dawnsi.cli import files, regions, summary
from dawnsi.cli.console import note, progress_bars
from dawnsi.cli.parts import Part, Parts
from dawnsi.cli.stack import Stack, regridded
from dawnsi.errors import InputError
from dawnsi.layout import Layout
from dawnsi.model import Solver
from dawnsi.model.solver import check_refusals
from dawnsi.operators import Radon
from dawnsi.specs import as_settings, files_in, spec_value
from dawnsi.training import Progress
from dawnsi.uncertainty import Verdict, check_level


@dataclass(frozen=True)
class Job:
    measurement: str
    output: Path
    model: Path | None
    operator: str | None
    method: str | None
    noise: str
    counts: bool | None
    flats: str | None
    darks: str | None
    samples: int
    level: float
    region: str | None
    threshold: float | None
    file_format: str | None
    changes: list[str] | None
    axes: str | None
    tile: int | None
    seed: int
    device: str
    force: bool
    overwrite: bool

    def run(self) -> None:
        ranks.join()
        check_level(self.level)
        signals = io.read_signals(self.measurement, holes=True)
        suffix = io.result_suffix(self.file_format or io.format_of(Path(signals[0].name)) or "tif")
        inputs = [
            *signals,
            self.model,
            self.region,
            self.flats,
            self.darks,
            *files_in(self.operator),
        ]
        solver, stack, frame = self._prepared(signals)
        if self.samples and not solver.method.uncertain:
            raise InputError(f"The method {solver.method.name} gives only a mean, and no samples.")
        kinds = files.ARRAYS[: 4 + bool(self.samples) if solver.method.uncertain else 1]
        written = [*(kind + suffix for kind in kinds), io.SUMMARY, io.OVERVIEW]
        replaced = written + files.earlier_results(self.output)
        io.check_folder(self.output, self.overwrite, replaced)
        files.protect(inputs, [self.output / name for name in replaced])

        runs = list(stack.parts(1 + self.samples // 4, solver.method.quick))
        options = (dawnsi.__version__, replace(self, overwrite=False, file_format=None))
        parts = Parts(self.output, options, files.files_of(inputs))
        try:
            arrays, facts = self._solved(solver, stack, runs, parts)
            if ranks.rank():
                return
            items = [item for fact in facts for item in fact["measurements"]]
            verdicts = [Verdict(x["status"], x["reason"], x["widening"]) for x in items]
            if not self.force:
                check_refusals(verdicts)
        except InputError:
            parts.discard()
            raise
        layout = Layout(facts[0]["axes"])
        report = self._report(solver, written, layout, items, verdicts)
        if "region" in facts[0]:
            report["region"] = regions.joined_regions([fact["region"] for fact in facts])

        with io.new_folder(self.output, self.overwrite, replaced) as draft:
            shown = []
            for kind in kinds:
                array = arrays[kind] if arrays else parts.joined(kind, runs, layout.axes.index("S"))
                shown += [layout.to_batch(array)] if kind != "samples" else []
                before = stack.batch(range(1)).shape[2:]
                after = shown[0].shape[2:]

                place = frame or regridded(stack.frame, layout, before, after, solver.operator)
                axes = layout.sample_axes if kind == "samples" else layout.axes
                stack.write(draft / (kind + suffix), array, axes, place)
            io.write_json(draft / io.SUMMARY, report)
            summary.draw_overview(
                draft / io.OVERVIEW, lambda i: stack.batch(range(i, i + 1))[0], shown, report
            )
        parts.discard()
        summary.tell(report)
        typer.echo(f"Wrote {', '.join(written)} to {self.output}")

    def _prepared(self, signals: list[io.Signal]) -> tuple[Solver, Stack, io.Frame | None]:
        """The solver and its input; and for a scan, the frame of its slices."""
        operator: Any = self.operator
        frame = None
        if self.counts or self.flats or self.darks or signals[0].scan:
            if "gain" in self.noise.lower():
                raise InputError(
                    "A scan's noise is read from its line integrals. Leave out --noise."
                )
            given = {"flats": self.flats, "darks": self.darks}
            beams: Any = {name: text and spec_value(text) for name, text in given.items()}
            scan = dawnsi.read_scan(signals, operator, counts=self.counts, axes=self.axes, **beams)
            operator = scan.operator
            frame = scan.frame
            signals = [io.Signal(signals[0].name, scan.sinograms, "ZYX"[-scan.sinograms.ndim :])]
        solver = solver_for(
            self.model, operator, self.method, as_settings(self.changes or []), self.device
        )
        first = signals[0]
        axes = None if frame else self.axes
        axes = axes or (None if first.axes or signals[1:] else solver.usual_axes(first.array.ndim))
        stack = Stack(signals, axes, solver.measured_ndim)
        stated = solver.operator
        solver = solver.settled(stack.sample())
        if ranks.rank() == 0:
            if self.model is None and solver.method.calibrated:
                note(f"No model was given, so this uses {general_for(solver.operator)}.")
            if frame or (stated.spec() != solver.operator.spec() and solver.operator.regular):
                note(f"Operator: {solver.operator.spec()}")
        return solver, stack, frame

    def _solved(
        self, solver: Solver, stack: Stack, runs: list[range], parts: Parts
    ) -> tuple[dict[str, np.ndarray], list[dict[str, Any]]]:
        """The arrays, unless they wait among the `parts`; and the facts of each part."""
        with progress_bars() as progress:
            if not runs[1:] and ranks.rank() == 0:
                arrays, facts = self._part(solver, stack, runs[0], progress)
                return arrays, [facts]
            own = list(enumerate(runs))[ranks.rank() :: ranks.size()] if runs[1:] else []
            if done := sum(parts.has(number) for number, _ in own):
                note(f"Going on: {done} of {len(own)} parts were done by an earlier run.")
            for count, (number, items) in enumerate(own):

                def report(stage: str, share: float, count: int = count) -> None:
                    progress(stage, (count + share) / len(own))

                if not parts.has(number):
                    parts.put(number, self._part(solver, stack, items, report))
        if runs[1:]:
            ranks.gather(None)
        return {}, [] if ranks.rank() else [parts.facts(number) for number in range(len(runs))]

    def _part(self, solver: Solver, stack: Stack, items: range, progress: Progress) -> Part:
        batch = stack.batch(items)
        layout = stack.layout
        posterior = solver.solve_part(
            layout.from_batch(batch),
            layout,
            self.noise,
            self.force,
            self.tile,
            progress,
            first=items.start,
        )
        names = stack.names[items.start : items.stop]
        facts: dict[str, Any] = {
            "axes": posterior.layout.axes,
            "measurements": summary.item_summaries(names, batch, posterior),
        }
        if len(items) == len(stack) and not self.force:
            check_refusals(posterior.verdicts)
        bars = () if posterior.std is None else (posterior.std, *posterior.interval(self.level))
        arrays = dict(zip(files.ARRAYS, (posterior.mean, *bars), strict=False))
        if self.region or self.threshold is not None:
            facts["region"] = regions.region_summary(
                posterior, self.region, self.threshold, self.level, self.seed
            )
        if self.samples:
            arrays["samples"] = posterior.sample(self.samples, self.seed)
        return arrays, facts

    def _report(
        self,
        solver: Solver,
        written: list[str],
        layout: Layout,
        items: list[Any],
        verdicts: list[Verdict],
    ) -> dict[str, Any]:
        worst = max(verdicts, key=lambda verdict: verdict.severity)
        counts = Counter(verdict.status for verdict in verdicts)
        axis = {"center": solver.operator.center} if isinstance(solver.operator, Radon) else {}
        return {
            "model": solver.info(),
            "files": written,
            "axes": layout.axes,
            "level": self.level,
            "seed": self.seed,
            **axis,
            "noise_from": "estimate" if self.noise == "auto" else self.noise,
            "missing": sum(item["missing"] for item in items),
            "verdict": asdict(worst) | {"forced": self.force, "counts": counts},
            "measurements": items,
        }
