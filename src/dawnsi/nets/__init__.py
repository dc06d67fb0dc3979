"""Networks, written once for 1 to 4 spatial axes."""

from typing import Any

from dawnsi.nets.dense import VectorNet, perceptron
from dawnsi.nets.external import ExternalNetwork
from dawnsi.nets.hyper_unet import HyperUNet
from dawnsi.nets.paper_unet import DenseNet, PaperUNet
from dawnsi.nets.unet import UNet, UNetShape
from dawnsi.registry import NETWORKS

BUILT_IN = "unet"
NETWORKS.add_built_in({BUILT_IN: UNet})


def build_network(
    name: str, ndim: int, inputs: int, outputs: int, scalars: int, shape: UNetShape
) -> Any:
    """The built-in U-Net, or the user's network of this name."""
    if name == BUILT_IN:
        return UNet(ndim, inputs, outputs, scalars, shape)
    return ExternalNetwork(name, ndim, inputs, outputs, scalars, shape)


__all__ = [
    "BUILT_IN",
    "DenseNet",
    "HyperUNet",
    "PaperUNet",
    "UNet",
    "UNetShape",
    "VectorNet",
    "build_network",
    "perceptron",
]
