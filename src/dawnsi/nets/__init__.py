"""Networks, written once for 1 to 4 spatial axes."""

from dawnsi.nets.dense import VectorNet, perceptron
from dawnsi.nets.hyper_unet import HyperUNet
from dawnsi.nets.paper_unet import DenseNet, PaperUNet
from dawnsi.nets.unet import UNet, UNetShape

__all__ = ["DenseNet", "HyperUNet", "PaperUNet", "UNet", "UNetShape", "VectorNet", "perceptron"]
