"""The JSON metadata of a model file."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from dawnsi.noise import Noise
from dawnsi.normalisation import Normalisation
from dawnsi.training import Record


class Part(BaseModel):
    """A registered class by name, and what rebuilds it. Never a module to import."""

    model_config = ConfigDict(frozen=True)

    name: str
    settings: dict[str, Any]


class ModelMetadata(BaseModel):
    model_config = ConfigDict(frozen=True)

    made_by: str
    method: Part
    operator: Part
    noise: Noise
    normalisation: Normalisation
    channels: int
    patch: tuple[int, ...]
    calibrated_levels: int
    seed: int
    seconds: float
    training: Record
    scale_invariant: bool = False
    """Whether each measurement is scaled to the range of the examples before it is solved."""
    forward: bool = False
    """Whether it learned measurements from signals, so that the two have changed places."""
    measured: tuple[int, ...] | None = None
    """A measurement's (C, *spatial), for a method that works without the operator."""
    measured_range: tuple[float, float] | None = None
    """The least and the most that training measured, where that does not follow from the
    signals."""
    fingerprints: dict[str, list[float]] = {}
    """Of the user's "network" and "method", as they were when the file was written."""
