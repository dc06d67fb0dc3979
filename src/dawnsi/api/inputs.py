"""Turn what callers pass into operators and batches."""

import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dawnsi.errors import InputError
from dawnsi.io import Signal, read_one
from dawnsi.layout import Layout, as_array
from dawnsi.operators import OPERATORS, Operator

_FILE_SETTINGS = {"psf"}


def as_operator(operator: Operator | str) -> Operator:
    """An operator as it is, or from a spec such as "blur:sigma=3,boundary=periodic"."""
    if isinstance(operator, Operator):
        return operator
    name, _, rest = str(operator).partition(":")
    if (kind := OPERATORS.get(name.strip().lower())) is None:
        raise InputError(
            f"There is no operator '{name}'. Choose from {', '.join(OPERATORS)}, as in "
            "blur:sigma=3, blur:psf=kernel.png or radon:angles=60."
        )
    known, settings = list(inspect.signature(kind).parameters), {}
    for item, key, text in _items(rest):
        if key not in known or key in settings or not text:
            raise InputError(
                f"Cannot read '{item}' in the operator. Write name=value, once each, with names "
                f"from: {', '.join(known)}."
            )
        settings[key] = _read_kernel(text) if key in _FILE_SETTINGS else _value(text)
    return kind(**settings)


def files_in(spec: str | None) -> list[str]:
    """The files that an operator's spec reads."""
    items = _items((spec or "").partition(":")[2])
    return [text for _, key, text in items if key in _FILE_SETTINGS]


def _items(arguments: str) -> Iterator[tuple[str, str, str]]:
    for item in re.split(r",\s*(?=\w+\s*=)", arguments) if arguments.strip() else []:
        key, _, text = item.partition("=")
        yield item, key.strip(), text.strip()


def as_settings(items: Sequence[str]) -> dict[str, Any]:
    """From words such as "alpha=0" and "widths=16x32"."""
    if bare := [item for item in items if "=" not in item]:
        raise InputError(f"Cannot read the setting '{bare[0]}'. Write name=value.")
    pairs = (item.partition("=") for item in items)
    return {name.strip(): _value(text.strip()) for name, _, text in pairs}


def _value(text: str) -> Any:
    """A number, numbers joined by x, or else the text."""
    try:
        numbers = [float(part) for part in re.split("[x×]", text)]
    except ValueError:
        return text
    return numbers if len(numbers) > 1 else numbers[0]


def _read_kernel(path: str) -> np.ndarray:
    signal = read_one(path, backdrop=0)
    if signal.axes and "C" in signal.axes:
        raise InputError(f"The PSF {path} is in colour. Save it in grey: it serves every channel.")
    return signal.array


def as_batches(data: Any, axes: str | None, ndim: int | None) -> list[np.ndarray]:
    """An array of signals, or a list of such arrays of any sizes, each as (N, C, *spatial)."""
    listed = isinstance(data, Sequence) and all(
        hasattr(x, "shape") or isinstance(x, Signal) for x in data
    )
    batches = []
    for index, item in enumerate(data if listed else [data]):
        if not isinstance(item, Signal):
            item = Signal(f"Item {index}" if listed else "The data", item)
        array = as_array(item.array, item.name)
        batches.append(layout_of(item, array.shape, axes, ndim).to_batch(array))
    if not batches:
        raise InputError("The data is empty.")
    return batches


def layout_of(signal: Signal, shape: tuple[int, ...], axes: str | None, ndim: int | None) -> Layout:
    """The stated axes come first, then the file's own, and then what the shape suggests.

    Axes stated for a whole set, such as SYX, also serve for each of its single pictures.
    """
    if axes and signal.axes and len(axes) == len(shape) + 1:
        axes = axes.upper().replace("S", "")
    if not axes and signal.axes:
        axes = signal.axes.replace("S", "Z") if ndim == 3 else signal.axes
    try:
        return Layout.of(shape, axes, ndim)
    except InputError as error:
        raise InputError(f"{signal.name}: {error}") from None
