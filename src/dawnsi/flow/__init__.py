"""The path from source to data, and its integrators. None of them knows of the network."""

from dawnsi.flow.integrators import adams, runge_kutta, stochastic_heun, two_calls
from dawnsi.flow.path import antithetic, endpoint, interpolant, straight

__all__ = [
    "adams",
    "antithetic",
    "endpoint",
    "interpolant",
    "runge_kutta",
    "stochastic_heun",
    "straight",
    "two_calls",
]
