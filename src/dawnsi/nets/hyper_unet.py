"""The regulariser of InverseUNetODE (Eliasof, Haber and Treister, arXiv 2402.04653)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dawnsi.fourier import crop, spatial_shape
from dawnsi.nets.layers import CONVOLUTIONS, channels_last, fold, pad_to_multiple, unfold

_TRANSPOSES = {
    1: functional.conv_transpose1d,
    2: functional.conv_transpose2d,
    3: functional.conv_transpose3d,
}
_SQUARED_STEP = 0.1


class HyperUNet(nn.Module):
    """The reversible leapfrog z⁺ = 2z − z⁻ − h² Kᵀσ(Kz), down `scales` halvings and up again.

    The resolution changes by moving pixels into channels, so nothing is lost. K has at most
    `widest` outputs.
    """

    def __init__(self, ndim: int, channels: int, scales: int, widest: int) -> None:
        super().__init__()
        self.scales = scales
        sizes = [channels * 2 ** (ndim * scale) for scale in range(scales + 1)]
        self.kernels = nn.ModuleList(
            CONVOLUTIONS[ndim](n, min(n, widest), 3, padding=1) for n in (*sizes, *sizes[::-1])
        )
        channels_last(self, ndim)

    def forward(self, z: Tensor) -> Tensor:
        shape = spatial_shape(z)
        z = pad_to_multiple(z, 2**self.scales)
        before = z
        for index, kernel in enumerate(self.kernels):
            if 0 < index <= self.scales:
                z, before = fold(z), fold(before)
            elif index > self.scales + 1:
                z, before = unfold(z), unfold(before)
            force = _TRANSPOSES[len(shape)](functional.silu(kernel(z)), kernel.weight, padding=1)  # type: ignore[arg-type]
            z, before = 2 * z - before - _SQUARED_STEP * force, z
        return crop(z, shape).contiguous(memory_format=torch.contiguous_format)
