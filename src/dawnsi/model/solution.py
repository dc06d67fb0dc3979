"""The posterior for a batch of measurements, worked out a few items, or one tile, at a time."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dawnsi import memory
from dawnsi.hardware import chunks
from dawnsi.model.examiner import Examined, Examiner
from dawnsi.model.tiles import Tile
from dawnsi.noise import Observation
from dawnsi.training import Progress


class BatchSolution:
    """Implements `posterior.Solution`. `raw` is (N, C, *spatial), in the user's units.

    `allocate(dtype, on_disk)` gives an empty array for the signals of all items.
    """

    @torch.no_grad()
    def __init__(
        self,
        examiner: Examiner,
        raw: np.ndarray,
        allocate: Callable[..., np.ndarray],
        force: bool,
        progress: Progress,
    ) -> None:
        self._examiner = examiner
        self._progress = progress
        self._method = examiner.method
        self._tables = examiner.tables
        self._device = examiner.device
        self._dtype = np.result_type(raw.dtype, np.float32)
        self._allocate = functools.partial(allocate, self._dtype)
        self._raw = memory.frozen(raw) if self._method.uncertain else raw
        self.mean = self._allocate()
        self.std = self._allocate() if self._method.uncertain else None
        self._groups: list[tuple[slice, Examined]] = []

        for items in examiner.groups(len(raw)):
            examined, whole = examiner.examine(raw[items])
            self._groups.append((items, examined))
            refused = np.array([v.status == "refused" and not force for v in examined.verdicts])
            tiles = [] if whole or refused.all() else examiner.tiles
            if whole:
                self._store(items, (), examined, *whole)
            for number, tile in enumerate(tiles, start=1):
                mean, std = self._method.estimate(self._seen(items, examined, tile))
                std = self._tables.std(std, examined.widening.sigma)
                keep = (..., *tile.keep)
                self._store(items, tile.place, examined, mean[keep], std[keep])
                progress("Solving", (items.start + number / len(tiles)) / len(raw))
            for result in (self.mean, self.std):
                if result is not None and refused.any():
                    result[items][refused] = np.nan
            progress("Solving", items.stop / len(raw))

        found = [examined for _, examined in self._groups]
        self.verdicts = [verdict for examined in found for verdict in examined.verdicts]
        self.noise = np.concatenate([x.noise for x in found]).astype(self._dtype)
        self.details = {
            name: np.concatenate([x.details[name] for x in found]) for name in found[0].details
        }
        if self.std is not None:  # the user may edit the arrays above
            self._mean = memory.frozen(self.mean)
            self._std = memory.frozen(self.std)

    @torch.no_grad()
    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        lower = self._allocate(on_disk=True)
        upper = self._allocate(on_disk=True)
        for items, examined in self._groups:
            for tile in self._examiner.tiles:
                place: Any = (items, ..., *tile.place)
                std = self._inner_std(place, examined)
                widening = examined.widening
                half = std * self._tables.multiple(widening.undo(std), widening.sigma, level)
                spread = self._spread(half, examined)
                np.subtract(self._mean[place], spread, out=lower[place])
                np.add(self._mean[place], spread, out=upper[place])
                self._release(lower, upper)
        return lower, upper

    @torch.no_grad()
    def samples(self, items: range, draws: range, seed: int, first: int = 0) -> np.ndarray:
        shape = self.mean.shape[1:]
        result = memory.allocate((len(items), len(draws), *shape), self._dtype)
        for group, examined in self._groups:
            shared = range(max(group.start, items.start), min(group.stop, items.stop))
            for rows in chunks(len(shared), math.prod(shape[1:]) * len(draws), self._device):
                some = shared[rows]
                part = examined[some.start - group.start : some.stop - group.start]
                target = result[some.start - items.start : some.stop - items.start]
                for columns in chunks(len(draws), math.prod(shape[1:]) // 16 + 1, self._device):
                    white = _white(
                        range(first + some.start, first + some.stop), draws[columns], seed, shape
                    )
                    for tile in self._examiner.tiles:
                        place: Any = (slice(None), columns, ..., *tile.place)
                        target[place] = self._sampled(
                            slice(some.start, some.stop), part, tile, white
                        )
                        self._release(result)
                    done = some.start - items.start + len(some) * columns.stop / len(draws)
                    self._progress("Sampling", done / len(items))
        return result

    def _sampled(
        self, items: slice, examined: Examined, tile: Tile, white: np.ndarray
    ) -> np.ndarray:
        place: Any = (items, ..., *tile.place)
        widening = examined.widening
        seen = self._seen(items, examined, tile)
        mean = self._mean[place]
        # Only methods that work on whole signals need the mean.
        inner = examined.scaling.inward(mean, self._device)
        noise = torch.from_numpy(np.ascontiguousarray(self._examiner.signal_part(tile, white)))
        own = self._method.deviations(seen, inner, noise.to(self._device))
        deviations = (
            self._tables.deviations(own, widening.sigma) if self._method.calibrated else own
        )
        std = self._inner_std(place, examined)
        widened = deviations[(..., *tile.keep)] * (std / widening.undo(std))[:, None]
        return mean[:, None] + self._spread(widened, examined)

    def _seen(self, items: slice, examined: Examined, tile: Tile) -> Observation:
        seen = self._examiner.observe(self._raw[items], examined, tile)
        return replace(seen, sigma=examined.widening.sigma, choices=dict(examined.choices))

    def _store(self, items: slice, box: Any, examined: Examined, mean: Tensor, std: Tensor) -> None:
        place: Any = (items, ..., *box)
        self.mean[place] = examined.scaling.outward(mean, self._dtype)
        if self.std is not None:
            self.std[place] = self._spread(examined.widening.apply(std), examined)
        self._release(self.mean, self.std)

    def _inner_std(self, place: Any, examined: Examined) -> Tensor:
        inner = np.divide(self._std[place], examined.scaling.std).astype(np.float32, order="C")
        return torch.from_numpy(inner).to(self._device)

    def _spread(self, values: Tensor, examined: Examined) -> np.ndarray:
        """Differences between signals, in the user's units."""
        return np.multiply(values.cpu().numpy(), examined.scaling.std, dtype=self._dtype)

    def _release(self, *arrays: Any) -> None:
        for array in (*arrays, self._raw, *(vars(self).get(name) for name in ("_mean", "_std"))):
            memory.release(array)


def _white(items: range, draws: range, seed: int, shape: tuple[int, ...]) -> np.ndarray:
    white = memory.allocate((len(items), len(draws), *shape), np.float32)
    generator = torch.Generator()
    for item, row in zip(items, torch.from_numpy(white), strict=True):
        for draw, target in zip(draws, row, strict=True):
            target.normal_(generator=generator.manual_seed(hash((seed, item, draw)) % 2**32))
    return white


class ByChannel:
    """A solution whose items are the channels of the user's items."""

    def __init__(self, inner: BatchSolution, channels: int) -> None:
        self._inner = inner
        self._channels = channels
        self.mean = self._joined(inner.mean)
        self.std = None if inner.std is None else self._joined(inner.std)
        self.noise = np.sqrt(np.square(inner.noise).reshape(-1, channels).mean(1))
        self.details = {name: x[::channels] for name, x in inner.details.items()}
        self.verdicts = [
            max(group, key=lambda verdict: verdict.severity)
            for group in _batched(inner.verdicts, channels)
        ]

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = map(self._joined, self._inner.interval(level))
        return lower, upper

    def samples(self, items: range, draws: range, seed: int, first: int = 0) -> np.ndarray:
        parts = range(items.start * self._channels, items.stop * self._channels)
        drawn = self._inner.samples(parts, draws, seed, first * self._channels)[:, :, 0]
        return drawn.reshape(len(items), self._channels, *drawn.shape[1:]).swapaxes(1, 2)

    def _joined(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(-1, self._channels, *x.shape[2:])


def _batched(values: list[Any], size: int) -> Iterator[list[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))
