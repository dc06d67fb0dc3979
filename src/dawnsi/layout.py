"""Between the user's arrays (spatial axes, colour last) and batches (N, C, *spatial)."""

import contextlib
import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from dawnsi.errors import InputError, format_shape
from dawnsi.memory import slabs

MAX_PIXELS = 2**30
"""The maximum number of pixels in one signal or measurement: 32,768², or 1,024³."""

MAX_VALUES = 2**36
"""The maximum number of values in one input."""

SPATIAL = "TZYX"


@dataclass(frozen=True)
class Layout:
    """The meaning of each axis: S counts examples, C is colour, and T, Z, Y, X are spatial."""

    axes: str

    @classmethod
    def of(
        cls, shape: tuple[int, ...], axes: str | None = None, ndim: int | None = None
    ) -> "Layout":
        """Check the stated `axes` of an array, or infer them given `ndim` spatial axes."""
        named = (axes or _infer_axes(shape, ndim)).upper()
        layout = cls(named)
        unknown = set(named) - set("SC" + SPATIAL)
        repeated = len(set(named)) < len(named)
        if unknown or repeated or layout.ndim == 0:
            raise InputError(
                f"Cannot read the axes '{named}'. Use S for examples, C for colour and T, Z, Y, X "
                "for space, each at most once, as in SYX or YXC."
            )
        if len(named) != len(shape):
            raise InputError(
                f"The axes '{named}' do not fit an array of shape {format_shape(shape)}: "
                f"give {len(shape)} letters."
            )
        if ndim and layout.ndim != ndim:
            raise InputError(
                f"The axes '{named}' have {layout.ndim} spatial axes, but this problem takes "
                f"{ndim}. Use S for an axis that counts examples."
            )
        extent = tuple(n for n, axis in zip(shape, named, strict=True) if axis in SPATIAL)
        if math.prod(extent) > MAX_PIXELS:
            raise InputError(
                f"A signal of {format_shape(extent)} is past the limit of {MAX_PIXELS:,} pixels. "
                "Crop it or bin it."
            )
        return layout

    @property
    def ndim(self) -> int:
        return sum(axis in SPATIAL for axis in self.axes)

    @property
    def many(self) -> bool:
        return "S" in self.axes

    @property
    def single(self) -> "Layout":
        """The layout of one of the examples."""
        return Layout(self.axes.replace("S", ""))

    def for_size(self, ndim: int, channels: int, own_channels: int = 1) -> "Layout":
        """The layout for what an operator makes of these items, which have `own_channels`."""
        spatial = SPATIAL[-ndim:]
        if ndim != self.ndim and self.axes.startswith("SC"):
            return Layout("SC" + spatial)
        axes = self.axes
        if ndim != self.ndim:
            axes = spatial
            if self.many:
                axes = "S" + spatial
        if channels > 1 and "C" not in axes:
            return Layout(axes + "C")
        if channels == 1 and own_channels > 1:
            return Layout(axes.removesuffix("C"))
        return Layout(axes)

    @property
    def _batch_axes(self) -> str:
        return "SC" + "".join(axis for axis in SPATIAL if axis in self.axes)

    @property
    def sample_axes(self) -> str:
        """The axes of samples, which R counts: R follows S, or leads."""
        if self.many:
            return self.axes.replace("S", "SR")
        return "R" + self.axes

    def item_size(self, shape: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
        """The channels and the spatial shape of each item in an array of this `shape`."""
        sizes = dict(zip(self.axes, shape, strict=True))
        return sizes.get("C", 1), tuple(sizes[axis] for axis in SPATIAL if axis in sizes)

    def to_batch(self, array: np.ndarray) -> np.ndarray:
        """A view of `array` as (N, C, *spatial)."""
        return _rearrange(array, self.axes, self._batch_axes)

    def from_batch(self, batch: np.ndarray) -> np.ndarray:
        return _rearrange(batch, self._batch_axes, self.axes)

    def from_samples(self, samples: np.ndarray) -> np.ndarray:
        """(N, R, C, *spatial) in the user's order."""
        return _rearrange(samples, "SR" + self._batch_axes[1:], self.sample_axes)


def _rearrange(array: np.ndarray, source: str, target: str) -> np.ndarray:
    """Reorder axes by name. Those that only one side names have length 1."""
    array = array.squeeze(tuple(i for i, axis in enumerate(source) if axis not in target))
    kept = [axis for axis in source if axis in target]
    array = array.transpose([kept.index(axis) for axis in target if axis in kept])
    return np.expand_dims(array, tuple(i for i, axis in enumerate(target) if axis not in kept))


def possible_axes(shape: tuple[int, ...], ndim: int | None, first: str | None = None) -> list[str]:
    """The ways to read an array with `ndim` spatial axes, or with any number, the usual first."""
    found = []
    if first:
        found.append(first)
    with contextlib.suppress(InputError):
        found.append(_infer_axes(shape, ndim))
    for pattern in ("{}", "{}C", "S{}", "C{}", "S{}C", "SC{}"):
        spatial = len(shape) - len(pattern.format(""))
        if 1 <= spatial <= len(SPATIAL) and ndim in (None, spatial):
            found.append(pattern.format(SPATIAL[-spatial:]))
    return list(dict.fromkeys(found))


def _infer_axes(shape: tuple[int, ...], ndim: int | None) -> str:
    ndim = ndim or min(max(len(shape), 1), 2)
    spatial = SPATIAL[-ndim:]
    extra_axes = len(shape) - ndim
    if extra_axes == 0:
        return spatial
    if extra_axes == 1 and shape[-1] <= 4:
        return spatial + "C"
    if extra_axes == 1:
        return "S" + spatial
    if extra_axes == 2 and shape[-1] <= 4:
        return "S" + spatial + "C"
    if extra_axes == 2 and shape[1] in (1, 3):
        return "SC" + spatial
    raise InputError(
        f"An array of shape ({', '.join(map(str, shape))}) does not hold signals with {ndim} "
        "spatial axes in the usual order. Name its axes (--axes), as in SYX, SYXC or SZYX."
    )


def as_array(data: Any, name: str, allow_missing: bool = False) -> np.ndarray:
    """`data`, an array or a tensor, as a NumPy array of finite real numbers.

    With `allow_missing`, missing values may be NaN or masked, and come back as NaN.
    """
    if hasattr(data, "detach"):
        data = data.detach().cpu()
        if data.is_floating_point() and data.element_size() < 4:
            data = data.float()
    if isinstance(data, str | os.PathLike):
        raise InputError(
            f"{name} is a path, not an array. Read it first, as with dawnsi.io.read_signals."
        )
    if np.ma.is_masked(data) and allow_missing:
        data = data.astype(np.result_type(data.dtype, np.float32)).filled(np.nan)
    if np.ma.is_masked(data):
        raise InputError(f"{name} has masked values. Fill them or crop them out.")
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError(f"{name} has parts of different sizes. Pass them one by one.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype.name} values, not real numbers.")
    if array.size == 0:
        raise InputError(f"{name} is empty.")
    check_size(name, array.shape)
    if array.dtype.kind == "f":
        _check_finite(array, name, allow_missing)
    return array


def _check_finite(array: np.ndarray, name: str, allow_missing: bool) -> None:
    if allow_missing:
        count = sum(np.count_nonzero(np.isinf(slab)) for slab in slabs(array))
        problem = "infinite values. Set them to NaN, which means missing."
    else:
        count = sum(np.count_nonzero(~np.isfinite(slab)) for slab in slabs(array))
        problem = "NaN or infinite values. Fill them or crop them out."
    if count:
        raise InputError(f"{name} has {count:,} {problem}")


def check_size(name: object, shape: tuple[int, ...], limit: int = MAX_VALUES) -> None:
    if math.prod(shape) > limit:
        raise InputError(
            f"{name} holds {format_shape(shape)} values, past the limit of {limit:,}. "
            "Use a part of it."
        )


def like(array: np.ndarray, template: Any) -> Any:
    """`array` as the kind that the user passed in: a tensor on the same device, or NumPy."""
    array = np.require(array, requirements="C")
    if hasattr(template, "detach"):
        import torch

        return torch.from_numpy(array).to(template.device)
    return array
