"""The user's example signals: their scaling, their held-out part, and patches of them."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape
from dawnsi.operators import Operator

_PATCH_SIDE = {1: 512, 2: 64, 3: 24, 4: 12}
_MAX_HELD_OUT_PIXELS = 2**20


class Examples:
    """Signals as (C, *spatial) arrays, kept in the user's own number type and units."""

    def __init__(self, signals: Sequence[np.ndarray]) -> None:
        if len({x.ndim for x in signals}) != 1:
            raise InputError("Give at least one example, and all with the same number of axes.")
        channels = {len(x) for x in signals}
        if len(channels - {1}) > 1:
            raise InputError(f"The examples mix {sorted(channels)} channels. Make them alike.")
        self.channels = max(channels)
        self.signals = [_with_channels(x, self.channels) for x in signals]
        self.shapes: set[Shape] = {x.shape[1:] for x in signals}
        self.pixels = sum(x.size for x in self.signals) // self.channels

    def __len__(self) -> int:
        return len(self.signals)

    def checksum(self) -> int:
        """Of values from all over the set, which tells it from another at little cost."""
        subset = self.signals[:: 1 + len(self) // 256]
        return zlib.crc32(np.concatenate([x.flat[:: 1 + x.size // 251] for x in subset]).tobytes())

    def patch_shape(self, operator: Operator, side: int | None = None) -> Shape:
        """What one training item covers: a patch if the operator allows, else the whole signal."""
        ndim = self.signals[0].ndim - 1
        strides = operator.sampling_stride(ndim)
        if strides:
            max_side = side or _PATCH_SIDE[ndim]
            sides = [min(*lengths, max_side) for lengths in zip(*self.shapes, strict=True)]
            patch = tuple(n // stride * stride for n, stride in zip(sides, strides, strict=True))
        elif len(self.shapes) == 1:
            (patch,) = self.shapes
        else:
            sizes = " and ".join(format_shape(shape) for shape in sorted(self.shapes)[:2])
            raise InputError(f"For {operator.name}, examples need one size, but there are {sizes}.")
        min_side = 4 if ndim > 1 else 1
        if min(patch) < min_side:
            smallest = format_shape(min(self.shapes, key=min))
            raise InputError(
                f"An example of {smallest} is too small: each side needs 4 pixels. Leave it out "
                "or, if that axis is colour or counts examples, say so with --axes."
            )
        return patch

    def split(
        self, patch: Shape, rng: np.random.Generator, whole: bool = False
    ) -> tuple["Examples", "Examples"]:
        """The part to train on, and the part held out to validate and calibrate.

        That is a tenth of the examples. A few large ones each give up a strip instead, since one or
        two whole pictures would stand for the rest badly; unless they must stay `whole`.
        """
        if len(self) < 100 and not whole:
            cuts = [_cut_strip(x, patch, end=i % 2 == 0) for i, x in enumerate(self.signals)]
            strips = [strip for _, strip in cuts if strip is not None]
            if 2 * len(strips) > len(self):
                return Examples([rest for rest, _ in cuts]), Examples(strips)
        if len(self) < 4:
            raise InputError(
                f"{len(self)} example(s) of {format_shape(max(self.shapes))} leave nothing to "
                "check the error bars on. Give at least 4, and better some hundreds."
            )
        max_number = max(64, _MAX_HELD_OUT_PIXELS // math.prod(patch))
        number = min(max(len(self) // 10, min(len(self) // 4, 32)), max_number)
        shuffled = [self.signals[index] for index in rng.permutation(len(self))]
        return Examples(shuffled[number:]), Examples(shuffled[:number])

    def scene(
        self, index: int, patch: Shape, margin: Shape, rng: np.random.Generator
    ) -> np.ndarray:
        """A random patch of one example with `margin` around it, extrapolated past its edge."""
        signal = self.signals[index]
        box = [slice(None)]
        padding = []
        for n, side, extra in zip(signal.shape[1:], patch, margin, strict=True):
            offset = 0
            if n > side:
                offset = int(rng.integers(n - side + 1))
            start = offset - extra
            stop = start + side + 2 * extra
            box.append(slice(max(start, 0), stop))
            padding.append((max(-start, 0), max(stop - n, 0)))
        known = signal[tuple(box)]
        if any(before or after for before, after in padding):
            return _extrapolate(known, padding, rng)
        return known


def _with_channels(signal: np.ndarray, channels: int) -> np.ndarray:
    if len(signal) == channels:
        return signal
    return np.broadcast_to(signal, (channels, *signal.shape[1:]))


def _cut_strip(signal: np.ndarray, patch: Shape, end: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """The signal without a strip from one end, and the strip, which is None if it is too short."""
    patches_along = [n / side for n, side in zip(signal.shape[1:], patch, strict=True)]
    axis = 1 + int(np.argmax(patches_along))
    length = signal.shape[axis]
    side = patch[axis - 1]
    if length < 2 * side:
        return signal, None
    width = max(side, length // 8)
    if end:
        rest, strip = np.split(signal, [length - width], axis)
    else:
        strip, rest = np.split(signal, [width], axis)
    return rest, strip


def _extrapolate(
    known: np.ndarray, padding: list[tuple[int, int]], rng: np.random.Generator
) -> np.ndarray:
    """Go on past the border anywhere between its mirror image and its straight continuation.

    A plain mirror would teach the network that it knows what lies outside the picture.
    """
    edge = np.pad(known, [(0, 0), *padding], mode="edge").astype(np.float64)
    mirror = np.pad(known, [(0, 0), *padding], mode="symmetric")
    blend = min(rng.uniform(-1, 1.5), 1)
    return (edge + blend * (mirror - edge)).clip(known.min(), known.max())
