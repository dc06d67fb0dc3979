"""The path from source to data, and its integrator. Neither knows of the network."""

from dawnsi.flow.integrators import adams
from dawnsi.flow.path import interpolant

__all__ = ["adams", "interpolant"]
