"""Operators, methods, priors, networks and file formats by name.

Each registry holds dawnsi's own entries and those added with `register`. A name that is in neither
is looked up among the entry points of the installed packages, in the group `dawnsi.<kind>s`.
"""

import functools
from typing import TYPE_CHECKING, Any

from dawnsi.errors import InputError, PluginError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


class Registry(dict[str, Any]):
    """The entries of one `kind`, such as "operator"."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.built_in: set[str] = set()

    def add_built_in(self, entries: dict[str, Any]) -> None:
        self.update(entries)
        self.built_in.update(entries)

    def add(self, name: str, entry: Any) -> None:
        if name in self.built_in and self[name] is not entry:
            raise InputError(f"dawnsi has its own {self.kind} '{name}'. Choose another name.")
        self[name] = entry

    def find(self, name: str) -> Any:
        """The entry with this name, or None."""
        if name not in self and name in _installed(self.kind):
            self[name] = _load(_installed(self.kind)[name])
        return self.get(name)

    def names(self) -> list[str]:
        """All names, with those of the installed plug-ins, which this does not import."""
        return list(dict.fromkeys([*self, *_installed(self.kind)]))

    def require(self, name: str) -> Any:
        """The entry with this name, which must exist."""
        entry = self.find(name)
        if entry is None:
            raise PluginError(
                f"There is no {self.kind} '{name}'. Choose from: {', '.join(self.names())}. If it "
                f'is a plug-in, install its package or call dawnsi.register("{self.kind}", '
                f'"{name}", ...).'
            )
        return entry


@functools.cache
def _installed(kind: str) -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=f"dawnsi.{kind}s")}


def _load(point: "EntryPoint") -> Any:
    try:
        return point.load()
    except Exception as error:  # another package's code may fail in any way
        raise PluginError(f"The plug-in {point.name} ({point.value}) fails: {error}") from error


OPERATORS = Registry("operator")
METHODS = Registry("method")
PRIORS = Registry("prior")
NETWORKS = Registry("network")
FORMATS = Registry("format")

DERIVED_OPERATORS: dict[str, Any] = {}
"""Compositions and families. A model file names them, while a spec makes them with + or a range."""

SPEC_LOADERS: dict[str, Any] = {}
"""For specs such as `model:path=h.safetensors`: functions from the text after the colon."""

REGISTRIES = {x.kind: x for x in (OPERATORS, METHODS, PRIORS, NETWORKS, FORMATS)}
