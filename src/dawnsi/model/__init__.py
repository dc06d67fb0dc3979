"""A trained model: what it holds, how it is saved, and how it solves."""

from dawnsi.model.card import Card
from dawnsi.model.model import Model

__all__ = ["Card", "Model"]
