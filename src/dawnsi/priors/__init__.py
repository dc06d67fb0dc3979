"""Priors on signals."""

from dawnsi.priors.autoencoder import Autoencoder
from dawnsi.priors.base import Prior
from dawnsi.priors.dictionary import Dictionary
from dawnsi.priors.flows import Flow
from dawnsi.priors.norms import Norm
from dawnsi.priors.stationary import StationaryGaussian

__all__ = ["Autoencoder", "Dictionary", "Flow", "Norm", "Prior", "StationaryGaussian"]
