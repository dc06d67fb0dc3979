"""Priors on signals."""

from dawnsi.priors.autoencoder import Autoencoder
from dawnsi.priors.base import Prior
from dawnsi.priors.dictionary import Dictionary
from dawnsi.priors.flows import Flow, LatentFlow
from dawnsi.priors.norms import Norm
from dawnsi.priors.penalty import Penalty
from dawnsi.priors.stationary import StationaryGaussian
from dawnsi.registry import PRIORS

PRIORS.add_built_in({kind: kind for kind in ("tikhonov", "gradient", "l1", "tv", "none")})

__all__ = [
    "Autoencoder",
    "Dictionary",
    "Flow",
    "LatentFlow",
    "Norm",
    "Penalty",
    "Prior",
    "StationaryGaussian",
]
