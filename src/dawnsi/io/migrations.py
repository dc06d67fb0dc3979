"""Bring the contents of an older model file or checkpoint to the current format.

Version 2 only added keys, whose defaults mean what version 1 did. Version 3 renamed some.
"""

from typing import Any

from torch import Tensor

_KEYS_OF_3 = {
    "scaling": "normalisation",
    "any_units": "scale_invariant",
    "uneven": "heteroscedastic",
    "setting uneven": "setting heteroscedastic",
    "setbacks": "rollbacks",
}
_TENSORS_OF_3 = {"guess": "ridge", "loudest": "max_sigma"}


def migrated(
    tensors: dict[str, Tensor], document: dict[str, Any]
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if document["format_version"] < 3:
        tensors = {_renamed_tensor(name): tensor for name, tensor in tensors.items()}
        document = _renamed_keys(document) | {"format_version": 3}
        _migrate_run(document.get("checkpoint", {}).get("about", {}))
    return tensors, document


def _migrate_run(about: dict[str, Any]) -> None:
    """Version 3 states a run's default budget, and names a custom operator by its label."""
    if about.get("budget") == [None, None]:
        about["budget"] = [5, None]
    operator = about.get("operator", {})
    if "fingerprint" in operator:
        about["operator's label"] = about.pop("operator")["label"]


def _renamed_tensor(name: str) -> str:
    return ".".join(_TENSORS_OF_3.get(part, part) for part in name.split("."))


def _renamed_keys(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {_KEYS_OF_3.get(key, key): _renamed_keys(item) for key, item in value.items()}
