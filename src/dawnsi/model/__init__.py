"""A trained model: what it holds, and how it is saved."""

from dawnsi.model.metadata import ModelMetadata
from dawnsi.model.model import Model

__all__ = ["Model", "ModelMetadata"]
