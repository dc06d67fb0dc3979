"""The user's own network, in the place of the U-Net that predicts the mean and the std."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape
from dawnsi.nets.layers import fold, pad_to_multiple
from dawnsi.nets.unet import UNetShape
from dawnsi.registry import NETWORKS


class ExternalNetwork(nn.Module):
    """Gives a registered network the interface of `UNet`.

    The network is built as `kind(ndim, inputs, outputs, scalars)`, and called as
    `network(x, scalars)`. Its input and its output serve as the features at each level of `shape`.
    """

    def __init__(
        self, name: str, ndim: int, inputs: int, outputs: int, scalars: int, shape: UNetShape
    ) -> None:
        super().__init__()
        self.network = NETWORKS.require(name)(ndim, inputs, outputs, scalars)
        if not isinstance(self.network, nn.Module):
            raise InputError(f"The network {name} must be a torch.nn.Module.")
        self.widths = ((inputs + outputs) * 2**ndim,) * len(shape.widths)
        self._name = name
        self._inputs = inputs
        self._scalars = scalars
        self._outputs = outputs

    def forward(
        self, x: Tensor, scalars: Tensor, context: Sequence[Tensor] = ()
    ) -> tuple[Tensor, list[Tensor]]:
        output = self.network(x, scalars)
        expected = (len(x), self._outputs, *x.shape[2:])
        if getattr(output, "shape", None) != expected:
            raise InputError(
                f"The network {self._name} must give one tensor of {format_shape(expected)} for an "
                f"input of {format_shape(tuple(x.shape))}."
            )
        output = output.to(x.dtype)
        features = [fold(pad_to_multiple(torch.cat([x, output], 1), 2 ** len(self.widths)))]
        for width in self.widths[1:]:
            features.append(fold(features[-1]).unflatten(1, (-1, width)).mean(1))
        return output, features

    def response(self, shape: Shape) -> Tensor:
        """Its output for a fixed input of this spatial shape, on the CPU."""
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(2, self._inputs, *shape, generator=generator)
        return self(x, torch.randn(2, self._scalars, generator=generator))[0]

    def inner_weights(self) -> list[nn.Parameter]:
        return []

    def projections(self, widths: Sequence[int]) -> Any:
        return nn.ModuleList()
