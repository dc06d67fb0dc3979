"""Change a method's frozen settings by name, as `--set name=value` does."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from dawnsi.errors import InputError

_FROM_THE_EXAMPLES = {"channels", "patch"}


def flattened(settings: Any) -> dict[str, Any]:
    """What can be set. A setting inside another is `outer.inner`."""
    flat: dict[str, Any] = {}
    for name, value in _as_dict(settings).items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": item for inner, item in value.items()}
        elif name not in _FROM_THE_EXAMPLES:
            flat[name] = value
    return flat


def _as_dict(settings: Any) -> Any:
    """As `dataclasses.asdict`, which would also copy a function of the user's and its tensors."""
    if not dataclasses.is_dataclass(settings):
        return settings
    return {x.name: _as_dict(getattr(settings, x.name)) for x in dataclasses.fields(settings)}


def changed(settings: Any, changes: Mapping[str, Any]) -> Any:
    """A validated copy of `settings` with `changes`, whose names are those of `flattened`."""
    known = flattened(settings)
    values = _as_dict(settings)
    for name, value in changes.items():
        if name not in known:
            raise InputError(f"There is no setting '{name}'. Choose from: {', '.join(known)}.")
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"Cannot set {name}: it must be finite.")
        outer, _, inner = name.rpartition(".")
        if isinstance(known[name], tuple) and not isinstance(value, list | tuple):
            value = (value,)
        group = values[outer] if outer else values
        group[inner] = value
    try:
        return TypeAdapter(type(settings)).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(part for part in first["loc"] if isinstance(part, str))
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(f"Cannot set {name or ', '.join(changes)}: {cause}.") from None
