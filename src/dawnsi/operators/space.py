"""The sizes of an operator's inputs and outputs."""

from typing import Any, NamedTuple

from dawnsi.errors import format_shape
from dawnsi.fourier import Shape


class Space(NamedTuple):
    """The channels and the spatial shape of one signal, or of one measurement."""

    channels: int
    shape: Shape

    @classmethod
    def of(cls, batch: Any) -> "Space":
        """That of the items of an array or a tensor, (N, C, *spatial)."""
        return cls(batch.shape[1], tuple(batch.shape[2:]))

    def __str__(self) -> str:
        return f"{self.channels} channel(s) of {format_shape(self.shape)}"
