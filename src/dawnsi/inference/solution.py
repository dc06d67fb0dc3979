"""The batches of a solve, gathered as arrays in the user's units. It implements `Solution`."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dawnsi import memory
from dawnsi.calibration import Verdict
from dawnsi.errors import InputError
from dawnsi.hardware import chunks
from dawnsi.inference.calibrate import calibrated_std
from dawnsi.inference.infer import infer_tile
from dawnsi.inference.pipeline import Solved
from dawnsi.inference.plan import Plan
from dawnsi.inference.prepare import Fitted
from dawnsi.inference.repair import COUNTS
from dawnsi.inference.tiling import Tile
from dawnsi.layout import Layout
from dawnsi.methods.result import Result, Sampler
from dawnsi.progress import Progress

_KEPT_VALUES = 2**20
"""Up to this size, a solution keeps its samplers. A larger one infers again when it is sampled."""


class _Batch(NamedTuple):
    items: slice
    fitted: Fitted
    sampler: Sampler | None


class BatchSolution:
    """For the items of `measurements`, (N, C, *spatial), whose results are shown in `layout`."""

    def __init__(
        self,
        plan: Plan,
        measurements: np.ndarray,
        layout: Layout,
        solved: Iterable[Solved],
        progress: Progress,
    ) -> None:
        self._plan = plan
        self._layout = layout
        self._progress = progress
        self._dtype = np.result_type(measurements.dtype, np.float32)
        self._measurements = plan.items_of(measurements)
        self._batches: list[_Batch] = []
        self._private: list[np.ndarray] = []
        self.mean = self._allocate()
        self.std = self._allocate() if plan.solver.method.has_std else None
        self.verdicts: list[Verdict] = []
        self.has_samples = False
        details = [self._add(batch) for batch in solved]
        self.details = {name: np.concatenate([x[name] for x in details]) for name in details[0]}
        self.noise = self.details.pop("noise").astype(self._dtype)
        if self.std is not None:  # the user may edit the arrays, which intervals and samples need
            self._measurements = memory.frozen(self._measurements)
            self._private = [memory.frozen(self.mean), memory.frozen(self.std)]

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        mean = self._private[0]
        lower = self._allocate(on_disk=True)
        upper = self._allocate(on_disk=True)
        tables = self._plan.solver.calibration
        for items, fitted, _ in self._batches:
            for tile in self._plan.tiling.tiles:
                place: Any = (items, ..., *tile.place)
                std = self._normalised_std(place, fitted)
                multiple = tables.multiple(fitted.widening.undo(std), fitted.widening.sigma, level)
                half_width = self._in_user_units(std * multiple, fitted)
                np.subtract(mean[place], half_width, out=lower[place])
                _above_floor(lower[place], fitted)
                np.add(mean[place], half_width, out=upper[place])
                self._release(lower, upper)
        return lower, upper

    def samples(self, items: range, draws: range, seed: int, first: int = 0) -> np.ndarray:
        shape = self.mean.shape[1:]
        pixels = math.prod(shape[1:])
        device = self._plan.solver.device
        result = memory.allocate((len(items), len(draws), *shape), self._dtype)
        for batch in self._batches:
            shared = range(max(batch.items.start, items.start), min(batch.items.stop, items.stop))
            for rows in chunks(len(shared), pixels * len(draws), device):
                some = shared[rows]
                target = result[some.start - items.start : some.stop - items.start]
                for columns in chunks(len(draws), pixels // 16 + 1, device):
                    white = _white_noise(some, first, draws[columns], seed, shape)
                    for tile in self._plan.tiling.tiles:
                        place: Any = (slice(None), columns, ..., *tile.place)
                        target[place] = self._sampled(batch, some, tile, white)
                        self._release(result)
                    done = some.start - items.start + len(some) * columns.stop / len(draws)
                    self._progress("Sampling", done / len(items))
        return result

    def _add(self, solved: Solved) -> dict[str, np.ndarray]:
        """Store one batch's results, and return its details."""
        items = solved.items
        fitted = solved.calibrated.fitted
        verdicts = solved.calibrated.verdicts
        self.verdicts += verdicts
        withheld = np.array([verdict.status == "refused" for verdict in verdicts])
        withheld &= not self._plan.options.force
        sampler = None
        counts = {name: np.zeros(len(verdicts), int) for name in COUNTS if fitted.defects}
        for number, (tile, result) in enumerate(() if withheld.all() else solved.tiles, start=1):
            self._store(items, tile, fitted, result)
            sampler = result.sampler
            for name, count in result.details.items():
                counts[name] += count.cpu().numpy()
            done = items.start + len(verdicts) * number / len(self._plan.tiling.tiles)
            self._progress("Solving", done / len(self.mean))
        for array in (self.mean, self.std):
            if array is not None and withheld.any():
                array[items][withheld] = np.nan
        self.has_samples |= solved.first.sampler is not None
        worth_keeping = self.mean.size <= _KEPT_VALUES or not self._plan.solver.method.quick
        if self._plan.tiling.is_cut or not worth_keeping:
            sampler = None
        self._batches.append(_Batch(items, fitted, sampler))
        details = {name: x.cpu().numpy() for name, x in solved.calibrated.details.items()}
        if "steps" in details:  # for a large picture, it is the mean over windows
            details["steps"] = details["steps"].round().astype(int)
        return _noise_details(fitted) | counts | details

    def _store(self, items: slice, tile: Tile, fitted: Fitted, result: Result) -> None:
        place: Any = (items, ..., *tile.place)
        keep = (..., *tile.keep)
        mean = fitted.normalisation.denormalise(result.mean[keep], self._dtype)
        self.mean[place] = _above_floor(mean, fitted)
        if self.std is not None and result.std is not None:
            std = calibrated_std(self._plan, result.std[keep], fitted.widening)
            self.std[place] = self._in_user_units(std, fitted)
        self._release(self.mean, self.std)

    def _sampled(self, batch: _Batch, some: range, tile: Tile, white: np.ndarray) -> np.ndarray:
        """Samples of one tile of `some` of the batch's items: (items, R, C, *spatial)."""
        solver = self._plan.solver
        items = slice(some.start, some.stop)
        within = slice(some.start - batch.items.start, some.stop - batch.items.start)
        fitted = batch.fitted.select(within)
        sampler = batch.sampler
        if sampler is None:
            sampler = infer_tile(self._plan, self._measurements[items], fitted, tile).sampler
            within = slice(None)
        if sampler is None:
            raise InputError(f"The method {solver.method.name} gives a std, but no samples.")
        noise = np.ascontiguousarray(self._plan.tiling.in_view(tile, white))
        deviations = sampler(within, torch.from_numpy(noise).to(solver.device))
        if solver.method.calibrated:
            deviations = solver.calibration.deviations(deviations, fitted.widening.sigma)
        place: Any = (items, ..., *tile.place)
        std = self._normalised_std(place, fitted)
        widened = deviations[(..., *tile.keep)] * (std / fitted.widening.undo(std))[:, None]
        return self._private[0][place][:, None] + self._in_user_units(widened, fitted)

    def _allocate(self, on_disk: bool = False) -> np.ndarray:
        """An empty array for all signals, which lies in memory in the order that the user gets."""
        channels, shape = self._plan.signal
        number = len(self._measurements)
        if self._plan.by_channel:
            return memory.allocate((number, 1, *shape), self._dtype, on_disk)
        shown = self._layout.from_batch(np.broadcast_to(0, (number, channels, *shape)))
        return self._layout.to_batch(memory.allocate(shown.shape, self._dtype, on_disk))

    def _normalised_std(self, place: Any, fitted: Fitted) -> Tensor:
        std = np.divide(self._private[1][place], fitted.normalisation.std)
        return torch.from_numpy(std.astype(np.float32, order="C")).to(self._plan.solver.device)

    def _in_user_units(self, difference: Tensor, fitted: Fitted) -> np.ndarray:
        return np.multiply(difference.cpu().numpy(), fitted.normalisation.std, dtype=self._dtype)

    def _release(self, *arrays: Any) -> None:
        for array in (*arrays, self._measurements, *self._private):
            memory.release(array)


def _above_floor(signals: np.ndarray, fitted: Fitted) -> np.ndarray:
    """In place."""
    if np.isfinite(fitted.floor).any():
        floor = fitted.floor.reshape(-1, *[1] * (signals.ndim - 1)).astype(signals.dtype)
        np.maximum(signals, floor, out=signals)
    return signals


def _noise_details(fitted: Fitted) -> dict[str, np.ndarray]:
    """In the user's units. The read noise is that at the value 0."""
    unit = fitted.normalisation.std
    sigma, gain, centre = (x.cpu().double().numpy() * unit for x in fitted.noise[:3])
    details = {"noise": sigma, "gain": gain, "read": np.sqrt((sigma**2 - gain * centre).clip(0))}
    if not fitted.defects:
        return details
    correlations = fitted.noise.correlations or [None] * len(sigma)
    return details | {
        "correlation": np.array([max(x.neighbours()) if x else 0.0 for x in correlations]),
        "row_noise": np.array([x.rows.std if x.rows else 0.0 for x in fitted.defects]),
        "column_noise": np.array([x.columns.std if x.columns else 0.0 for x in fitted.defects]),
    }


def _white_noise(
    items: range, first: int, draws: range, seed: int, shape: tuple[int, ...]
) -> np.ndarray:
    """Each draw depends on only the seed, its own number, and its item's, counted from `first`."""
    white = memory.allocate((len(items), len(draws), *shape), np.float32)
    generator = torch.Generator()
    for item, row in zip(items, torch.from_numpy(white), strict=True):
        for draw, target in zip(draws, row, strict=True):
            generator.manual_seed(hash((seed, first + item, draw)) % 2**32)
            target.normal_(generator=generator)
    return white
