"""The user's example signals: their scaling, their held-out part, and patches of them."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape
from dawnsi.operators import Operator

_PATCH_SIDE = {1: 512, 2: 64, 3: 24, 4: 12}
_MOST_HELD_OUT_PIXELS = 2**20


class Examples:
    """Signals as (C, *spatial) arrays, kept in the user's own number type and units."""

    def __init__(self, signals: Sequence[np.ndarray]) -> None:
        if len({x.ndim for x in signals}) != 1:
            raise InputError("Give at least one example, and all with the same number of axes.")
        channels = {len(x) for x in signals}
        if len(channels - {1}) > 1:
            raise InputError(f"The examples mix {sorted(channels)} channels. Make them alike.")
        self.channels = max(channels)
        self.signals = [
            x if len(x) == self.channels else np.broadcast_to(x, (self.channels, *x.shape[1:]))
            for x in signals
        ]
        self.shapes: set[Shape] = {x.shape[1:] for x in signals}
        self.pixels = sum(x.size for x in self.signals) // self.channels

    def __len__(self) -> int:
        return len(self.signals)

    def checksum(self) -> int:
        """Of values from all over the set, which tells it from another at little cost."""
        some = self.signals[:: 1 + len(self) // 256]
        return zlib.crc32(np.concatenate([x.flat[:: 1 + x.size // 251] for x in some]).tobytes())

    def patch_shape(self, operator: Operator, side: int | None = None) -> Shape:
        """What one training item covers: a patch if the operator allows, else the whole signal."""
        ndim = self.signals[0].ndim - 1
        if strides := operator.sampling_stride(ndim):
            sides = zip(*self.shapes, strides, strict=True)
            patch = tuple(
                min(*lengths, side or _PATCH_SIDE[ndim]) // k * k for *lengths, k in sides
            )
        elif len(self.shapes) == 1:
            (patch,) = self.shapes
        else:
            sizes = " and ".join(format_shape(shape) for shape in sorted(self.shapes)[:2])
            raise InputError(f"For {operator.name}, examples need one size, but there are {sizes}.")
        if min(patch) < (4 if ndim > 1 else 1):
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
        few = self.signals if len(self) < 100 and not whole else []
        strips = [_cut_strip(x, patch, end=index % 2 == 0) for index, x in enumerate(few)]
        if 2 * sum(len(parts) == 2 for parts in strips) > len(self):
            held_out = [parts[1] for parts in strips if len(parts) == 2]
            return Examples([parts[0] for parts in strips]), Examples(held_out)
        if len(self) < 4:
            raise InputError(
                f"{len(self)} example(s) of {format_shape(max(self.shapes))} leave nothing to "
                "check the error bars on. Give at least 4, and better some hundreds."
            )
        enough = max(64, _MOST_HELD_OUT_PIXELS // math.prod(patch))
        number = min(max(len(self) // 10, min(len(self) // 4, 32)), enough)
        shuffled = [self.signals[index] for index in rng.permutation(len(self))]
        return Examples(shuffled[number:]), Examples(shuffled[:number])

    def scene(
        self, index: int, patch: Shape, margin: Shape, rng: np.random.Generator
    ) -> np.ndarray:
        """A random patch of one example with `margin` around it, invented past its edge."""
        signal = self.signals[index]
        box = [slice(None)]
        missing = []
        for n, side, extra in zip(signal.shape[1:], patch, margin, strict=True):
            start = (int(rng.integers(n - side + 1)) if n > side else 0) - extra
            stop = start + side + 2 * extra
            box.append(slice(max(start, 0), stop))
            missing.append((max(-start, 0), max(stop - n, 0)))
        known = signal[tuple(box)]
        return _continue_scene(known, missing, rng) if any(map(any, missing)) else known


def _cut_strip(signal: np.ndarray, patch: Shape, end: bool) -> list[np.ndarray]:
    """The signal without a strip from one end, and the strip; or it alone, if too short."""
    n, side, axis = max(
        zip(signal.shape[1:], patch, range(1, signal.ndim), strict=True), key=lambda a: a[0] / a[1]
    )
    if n < 2 * side:
        return [signal]
    width = max(side, n // 8)
    parts = np.split(signal, [n - width if end else width], axis)
    return parts if end else parts[::-1]


def _continue_scene(
    known: np.ndarray, missing: list[tuple[int, int]], rng: np.random.Generator
) -> np.ndarray:
    """Go on past the border anywhere between its mirror image and its straight continuation.

    A plain mirror would teach the network that it knows what lies outside the frame.
    """
    edge = np.pad(known, [(0, 0), *missing], mode="edge").astype(np.float64)
    mirror = np.pad(known, [(0, 0), *missing], mode="symmetric")
    blend = min(rng.uniform(-1, 1.5), 1)
    return (edge + blend * (mirror - edge)).clip(known.min(), known.max())
