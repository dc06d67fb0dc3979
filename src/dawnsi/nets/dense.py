"""Networks for plain vectors."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import silu

from dawnsi.nets.unet import UNetShape


def perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """Two hidden layers. The output starts near zero."""
    layers = [nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(width, outputs)]
    layers[-1].weight.data.mul_(0.1)
    return nn.Sequential(layers[0], nn.SiLU(), layers[1], nn.SiLU(), layers[2])


class VectorNet(nn.Module):
    """Stands in for a `UNet` on (N, C, length), with residual blocks that mix all the values."""

    def __init__(
        self, length: int, inputs: int, outputs: int, scalars: int, shape: UNetShape
    ) -> None:
        super().__init__()
        self.widths = shape.widths[:1]
        width = shape.widths[0]
        self.stem = nn.Linear(inputs * length, width)
        self.embed = nn.Linear(scalars, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(shape.down[0])
        )
        self.head = nn.Linear(width, outputs * length)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def inner_weights(self) -> list[nn.Parameter]:
        return [weight for weight in self.blocks.parameters() if weight.ndim > 1]

    def forward(
        self, x: Tensor, scalars: Tensor, context: Sequence[Tensor] = ()
    ) -> tuple[Tensor, list[Tensor]]:
        h = self.stem(x.flatten(1)) + self.embed(scalars)
        if context:
            h = h + context[0]
        for block in self.blocks:
            h = h + block(h)
        return self.head(silu(h)).reshape(len(x), -1, x.shape[2]).to(x.dtype), [h]

    def projections(self, widths: Sequence[int]) -> nn.ModuleList:
        return nn.ModuleList([nn.Linear(widths[0], self.widths[0])])
