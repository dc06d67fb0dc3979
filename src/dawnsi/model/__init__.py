"""Solvers and trained models: what they hold, how they are saved, and how they solve."""

from dawnsi.model.card import Card
from dawnsi.model.model import Model
from dawnsi.model.solver import Solver

__all__ = ["Card", "Model", "Solver"]
