"""Operators as a model file holds them: a registered name and settings, and never code."""

import json
from typing import Any

from dawnsi.errors import InputError
from dawnsi.operators.base import Operator
from dawnsi.operators.space import Space
from dawnsi.operators.wrappers import Placeholder
from dawnsi.registry import DERIVED_OPERATORS, OPERATORS


def storable(operator: Operator, domain: Space) -> Operator:
    """A built-in operator itself, and for the user's code a placeholder that can recognise it."""
    if not operator.external:
        return operator
    placeholder = Placeholder(
        operator.label,
        operator.fingerprint(domain),
        operator.local,
        operator.has_missing,
        _plugin_entry(operator),
    )
    return placeholder.with_domain(domain.shape, domain.channels)


def rebuild(name: str, settings: dict[str, Any]) -> Operator:
    """The operator that `storable` gave, from its name and its settings."""
    if name == Placeholder.name:
        return Placeholder(**settings)
    return (DERIVED_OPERATORS.get(name) or OPERATORS[name])(**settings)


def rebuild_plugin(stored: Operator) -> Operator | None:
    """The user's operator behind a placeholder, if its class is registered or installed."""
    if not isinstance(stored, Placeholder) or stored.plugin is None:
        return None
    kind = OPERATORS.find(stored.plugin["name"])
    return None if kind is None else kind(**stored.plugin["settings"])


def _plugin_entry(operator: Operator) -> dict[str, Any] | None:
    """The name and the settings that rebuild a registered operator, or None for any other."""
    OPERATORS.find(operator.name)  # which registers it, if it is an installed plugin
    names = [name for name, kind in OPERATORS.items() if kind is type(operator)]
    if not names:
        return None
    try:
        settings = json.dumps(operator.settings(), default=lambda array: array.tolist())
    except AttributeError:
        raise InputError(f"{operator.label}.settings must give JSON values or arrays.") from None
    return {"name": names[0], "settings": json.loads(settings)}
