"""Operators and settings from the words that the command line uses."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dawnsi.errors import InputError
from dawnsi.io import in_usual_order, read_matrix, read_one
from dawnsi.operators import Composition, Function, LinearOperator, Matrix, Operator, psfs
from dawnsi.operators.validation import built, counts
from dawnsi.registry import DERIVED_OPERATORS, OPERATORS, SPEC_LOADERS

OperatorLike = Operator | str | Callable[..., Any]
_RANGE = re.compile(r"([\d.]+)\s*[-–]\s*([\d.]+)")
_ANY_WIDTH = (0.5, 12)


def as_operator(operator: Any) -> Operator:
    """From a spec such as "blur:sigma=3,boundary=periodic", a function, or another library's."""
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
    return Composition(parts) if parts[1:] else parts[0]


def _names() -> list[str]:
    return [*OPERATORS.names(), *SPEC_LOADERS]


def _split(spec: str) -> list[str]:
    """At each + that comes before the name of an operator."""
    if "+" not in spec:
        return [spec]
    return re.split(rf"\s*\+\s*(?=(?:{'|'.join(map(re.escape, _names()))})\b)", spec)


def spec_settings(spec: str) -> tuple[str, dict[str, Any]]:
    """The name of one operator, and its arguments, with their files read."""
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
        else:
            settings[key] = read_matrix(text) if name == "matrix" else _read_grey(text, key)
    return name, settings


def _parsed(spec: str) -> Operator:
    name, _, rest = spec.partition(":")
    if name.strip() in SPEC_LOADERS:
        return SPEC_LOADERS[name.strip()](rest)
    name, settings = spec_settings(spec)
    kind = OPERATORS[name]
    if family := DERIVED_OPERATORS.get(f"{name}-family"):
        if isinstance(settings.get("sigma"), str) and settings["sigma"] == "auto":
            settings["sigma"] = _ANY_WIDTH
        ranged = any(isinstance(value, tuple) for value in settings.values())
        if ranged or isinstance(settings.get("psf"), str):
            kind = family
    if spare := set(settings) - set(inspect.signature(kind).parameters):
        raise InputError(f"{min(spare)}= does not go with the rest of the operator '{spec}'.")
    try:
        inspect.signature(kind).bind(**settings)
    except TypeError as error:
        raise InputError(f"The operator '{spec}' is {error}.") from None
    is_plugin = name not in OPERATORS.built_in
    return as_operator(built(kind, settings, spec) if is_plugin else kind(**settings))


def _imported(text: str) -> Operator:
    target, _, size = text.partition(",size=")
    module, _, name = target.rpartition(":")
    path = Path(module)
    sys.path.insert(0, str(path.parent.absolute() if path.suffix == ".py" else Path.cwd()))
    try:
        found: Any = getattr(
            importlib.import_module(path.stem if path.suffix == ".py" else module), name
        )
        found = found() if inspect.isclass(found) else found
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
    """The files that an operator's spec reads."""
    if not isinstance(spec, str):
        return []
    items = (item for part in _split(spec) for item in _items(part.partition(":")[2]))
    return [text for _, key, text in items if _names_file(key, text)]


def _names_file(key: str, text: str) -> bool:
    if key == "psf":
        return text not in ("any", *psfs.KINDS) or Path(text).exists()
    return key == "path" or (key == "angles" and isinstance(spec_value(text), str) and "." in text)


def _items(arguments: str) -> Iterator[tuple[str, str, str]]:
    for item in re.split(r",\s*(?=\w+\s*=)", arguments) if arguments.strip() else []:
        key, _, text = item.partition("=")
        yield item, key.strip(), text.strip()


def as_settings(items: Sequence[str]) -> dict[str, Any]:
    """From words such as "alpha=0" and "widths=16x32"."""
    if bare := [item for item in items if "=" not in item]:
        raise InputError(f"Cannot read the setting '{bare[0]}'. Write name=value.")
    pairs = (item.partition("=") for item in items)
    return {name.strip(): spec_value(text.strip()) for name, _, text in pairs}


def spec_value(text: str) -> Any:
    """A number; numbers joined by x, as a list; a range, as a tuple; or else the text."""
    try:
        if match := _RANGE.fullmatch(text):
            return float(match[1]), float(match[2])
        numbers = [float(part) for part in re.split("[x×]", text)]
    except ValueError:
        return text
    numbers = [int(x) if x.is_integer() and "." not in text else x for x in numbers]
    return numbers if len(numbers) > 1 else numbers[0]


def _read_grey(path: str, key: str) -> np.ndarray:
    signal = read_one(path, backdrop=0)
    if signal.axes and "C" in signal.axes:
        name = "PSF" if key == "psf" else "mask"
        raise InputError(
            f"The {name} {path} is in colour. Save it in grey: it serves every channel."
        )
    return in_usual_order(signal)
