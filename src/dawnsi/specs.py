"""Operators and settings from the words that the command line uses."""

import importlib
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dawnsi.errors import InputError
from dawnsi.io import Signal, SpatialMetadata, in_usual_order, read_matrix, read_one
from dawnsi.io.signal import MICRONS
from dawnsi.operators import Composition, Function, LinearOperator, Matrix, Operator, psfs
from dawnsi.operators.blur.lookup import at_pixel_size
from dawnsi.operators.validation import built, counts
from dawnsi.registry import DERIVED_OPERATORS, OPERATORS, SPEC_LOADERS

OperatorLike = Operator | str | Callable[..., Any]
_RANGE = re.compile(r"([\d.]+)\s*[-–]\s*([\d.]+)")
_ANY_WIDTH = (0.5, 12)  # pixels: the range that sigma=auto stands for
_PRINT_DPI = (72, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600, 1200)
_MICRON_SPELLINGS = ("μm", "micrometer", "micrometre")


def as_operator(operator: Any) -> Operator:
    """Turn any of the ways to state an operator into an `Operator`.

    Args:
        operator: An `Operator`, a spec such as "blur:sigma=3,boundary=periodic", a matrix, a
            function, or a linear operator of SciPy or PyLops.

    Returns:
        The operator, with any files that its spec names read.
    """
    if isinstance(operator, Operator):
        if "_modules" not in vars(operator):
            raise InputError(f"{type(operator).__name__}.__init__ must call super().__init__().")
        return operator
    if inspect.isclass(operator):
        raise InputError(f"The operator is a class. Pass an instance, as {operator.__name__}().")
    if hasattr(operator, "rmatvec"):
        return LinearOperator(operator)
    if hasattr(operator, "shape") and not callable(operator):
        return Matrix(operator)
    if not isinstance(operator, str):
        return Function(operator)
    parts = [_parsed(part) for part in _split(operator)]
    if len(parts) > 1:
        return Composition(parts)
    return parts[0]


def _names() -> list[str]:
    return [*OPERATORS.names(), *SPEC_LOADERS]


def _split(spec: str) -> list[str]:
    """At each + that comes before the name of an operator."""
    if "+" not in spec:
        return [spec]
    any_name = "|".join(map(re.escape, _names()))
    return re.split(rf"\s*\+\s*(?=(?:{any_name})\b)", spec)


def spec_settings(spec: str) -> tuple[str, dict[str, Any]]:
    """Parse the spec of one operator, without building it.

    Args:
        spec: Such as "radon:angles=60,arc=180".

    Returns:
        The operator's name, and its arguments by name. A file's name is replaced by its array.
    """
    name, _, rest = spec.partition(":")
    name = name.strip().lower()
    kind = OPERATORS.find(name)
    if kind is None:
        raise InputError(
            f"There is no operator '{name}'. Choose from {', '.join(_names())}, as in "
            "blur:sigma=3, blur:psf=kernel.png or radon:angles=60."
        )
    kinds = (kind, DERIVED_OPERATORS.get(f"{name}-family", kind))
    known = list(dict.fromkeys(key for x in kinds for key in inspect.signature(x).parameters))
    settings: dict[str, Any] = {}
    from_files: dict[str, Any] = {}
    for item, key, text in _items(rest):
        if key not in known or key in settings or not text:
            raise InputError(
                f"Cannot read '{item}' in the operator. Write name=value, once each, with names "
                f"from: {', '.join(known) or 'none'}."
            )
        if not _names_file(key, text):
            settings[key] = spec_value(text)
        elif key == "angles":
            settings[key] = read_one(text).array
        elif name == "matrix":
            settings[key] = read_matrix(text)
        else:
            signal = _read_grey(text, key)
            settings[key] = in_usual_order(signal)
            if key == "psf" and "pixel_size" in known:
                from_files = _psf_settings(signal)
    return name, from_files | settings


def for_pixels_of(
    operator: Operator, metadata: SpatialMetadata, axes: str, of_signal: bool = False
) -> Operator:
    """Resample an operator's PSF to the pixels of a file, if both state their size.

    Args:
        operator: Any operator.
        metadata: The file's.
        axes: The letters of the file's axes, of which T, Z, Y and X are spatial.
        of_signal: Whether the file holds signals, and not measurements.

    Returns:
        The operator for that file.
    """
    spatial = [axis for axis in "TZYX" if axis in axes]
    return at_pixel_size(operator, _pixel_size(metadata, spatial), of_signal)


def _psf_settings(psf: Signal) -> dict[str, Any]:
    """What the PSF's file states besides its values."""
    axes = list("TZYX"[-psf.array.ndim :])
    if psf.axes and "S" not in psf.axes:
        axes = [axis for axis in "TZYX" if axis in psf.axes]
    size = _pixel_size(psf.metadata, axes)
    if all(map(math.isnan, size)):
        return {}
    return {"pixel_size": size}


def _pixel_size(metadata: SpatialMetadata, axes: Sequence[str]) -> list[float]:
    """In µm along each of `axes`, with NaN where the file states none in a known unit."""
    unit = metadata.length_unit
    if unit in _MICRON_SPELLINGS:
        unit = "µm"
    if unit not in MICRONS:
        return [math.nan] * len(axes)
    sizes = {axis: x * MICRONS[unit] for axis, x in metadata.lengths_in(unit).items() if x > 0}
    # Picture editors write a resolution for printing, which says nothing of the instrument.
    dpi = MICRONS["inch"] / sizes.get("X", math.inf)
    if unit in ("inch", "cm") and any(math.isclose(dpi, x, rel_tol=0.002) for x in _PRINT_DPI):
        return [math.nan] * len(axes)
    return [sizes.get(axis, math.nan) for axis in axes]


def _parsed(spec: str) -> Operator:
    name, _, rest = spec.partition(":")
    if name.strip() in SPEC_LOADERS:
        return SPEC_LOADERS[name.strip()](rest)
    name, settings = spec_settings(spec)
    kind = OPERATORS[name]
    if family := DERIVED_OPERATORS.get(f"{name}-family"):
        if isinstance(settings.get("sigma"), str) and settings["sigma"] == "auto":
            settings["sigma"] = _ANY_WIDTH
        has_range = any(isinstance(value, tuple) for value in settings.values())
        has_random_psf = isinstance(settings.get("psf"), str)
        if has_range or has_random_psf:
            kind = family
    signature = inspect.signature(kind)
    if unexpected := set(settings) - set(signature.parameters):
        raise InputError(f"{min(unexpected)}= does not go with the rest of the operator '{spec}'.")
    try:
        signature.bind(**settings)
    except TypeError as error:
        raise InputError(f"The operator '{spec}' is {error}.") from None
    is_plugin = name not in OPERATORS.built_in
    return as_operator(built(kind, settings, spec) if is_plugin else kind(**settings))


def _imported(text: str) -> Operator:
    """From "module:name" or "file.py:name", which ",size=64x64" may follow."""
    target, _, size = text.partition(",size=")
    module, _, name = target.rpartition(":")
    path = Path(module)
    folder = Path.cwd()
    if path.suffix == ".py":
        folder = path.parent.absolute()
        module = path.stem
    sys.path.insert(0, str(folder))
    try:
        found: Any = getattr(importlib.import_module(module), name)
        if inspect.isclass(found):
            found = found()
    except Exception as error:  # the user's module may fail in any way
        raise InputError(
            f"Cannot import the operator '{target}': {error}. Write python:module:name, for a "
            "function in module.py."
        ) from error
    finally:
        del sys.path[0]
    operator = as_operator(found)
    if not size:
        return operator
    if isinstance(operator, Function):
        return Function(found, spec_value(size))
    return operator.with_domain(counts(spec_value(size), "size", 2**28))


SPEC_LOADERS["python"] = _imported


def files_in(spec: Any) -> list[str]:
    """List the files that an operator's spec reads.

    Args:
        spec: Anything that `as_operator` takes. Only a string can name files.

    Returns:
        Their names, as the spec writes them.
    """
    if not isinstance(spec, str):
        return []
    items = (item for part in _split(spec) for item in _items(part.partition(":")[2]))
    return [text for _, key, text in items if _names_file(key, text)]


def _names_file(key: str, text: str) -> bool:
    if key == "psf":
        return text not in ("any", *psfs.KINDS) or Path(text).exists()
    if key == "angles":
        return isinstance(spec_value(text), str) and "." in text
    return key == "path"


def _items(arguments: str) -> Iterator[tuple[str, str, str]]:
    """Each "key=value" as it was written, its key and its value. A value may hold commas."""
    if not arguments.strip():
        return
    for item in re.split(r",\s*(?=\w+\s*=)", arguments):
        key, _, text = item.partition("=")
        yield item, key.strip(), text.strip()


def as_settings(items: Sequence[str]) -> dict[str, Any]:
    """Parse the values of the option --set.

    Args:
        items: Such as "alpha=0" and "widths=16x32".

    Returns:
        The values by name, as `spec_value` reads them.
    """
    if bare := [item for item in items if "=" not in item]:
        raise InputError(f"Cannot read the setting '{bare[0]}'. Write name=value.")
    pairs = (item.partition("=") for item in items)
    return {name.strip(): spec_value(text.strip()) for name, _, text in pairs}


def spec_value(text: str) -> Any:
    """Parse one value of a spec.

    Args:
        text: Such as "3", "16x32", "1-4" or "open".

    Returns:
        A number; a list for numbers joined by x; a tuple for a range; or else the text itself.
    """
    try:
        if match := _RANGE.fullmatch(text):
            return float(match[1]), float(match[2])
        numbers = [float(part) for part in re.split("[x×]", text)]
    except ValueError:
        return text
    if "." not in text:
        numbers = [int(x) if x.is_integer() else x for x in numbers]
    if len(numbers) == 1:
        return numbers[0]
    return numbers


def _read_grey(path: str, key: str) -> Signal:
    signal = read_one(path, backdrop=0)
    if signal.axes and "C" in signal.axes:
        name = "PSF" if key == "psf" else "mask"
        raise InputError(
            f"The {name} {path} is in colour. Save it in grey: it serves every channel."
        )
    return signal
