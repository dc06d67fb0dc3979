"""Checks on the arguments of operators."""

from typing import Any

import numpy as np

from dawnsi.errors import InputError


def positive(value: Any, name: str, maximum: float) -> float:
    """Check that a setting is a number in (0, maximum]."""
    try:
        if 0 < float(value) <= maximum:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a number above 0 and at most {maximum:g}, not {value!r}.")


def count(value: Any, name: str, maximum: int) -> int:
    """Check that a setting is a whole number in [1, maximum]."""
    number = positive(value, name, maximum)
    if not number.is_integer():
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    return int(number)


def as_list(value: Any, name: str) -> list[Any]:
    """One value or several, as a list that is not empty."""
    values = np.ravel(np.asarray(value, dtype=object)).tolist()
    if not values:
        raise InputError(f"{name} must be a number, or one for each axis.")
    return values


def counts(value: Any, name: str, maximum: int) -> tuple[int, ...]:
    """One whole number, or one for each axis."""
    return tuple(count(item, name, maximum) for item in as_list(value, name))


def limits(value: Any, name: str, maximum: float) -> tuple[float, float]:
    """The two ends of a range. One number is both."""
    ends = [positive(end, name, maximum) for end in as_list(value, name)]
    if len(ends) > 2 or ends[0] > ends[-1]:
        raise InputError(f"{name} is a number or a range, with its lower end first, as in 1-4.")
    return ends[0], ends[-1]
