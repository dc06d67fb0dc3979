"""Networks, written once for 1 to 3 spatial axes."""

from dawnsi.nets.unet import UNet, UNetShape

__all__ = ["UNet", "UNetShape"]
