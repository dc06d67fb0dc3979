"""The user's local operator on a tile, whose edges are not all borders of the picture."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dawnsi import fourier
from dawnsi.operators.base import Operator

REACH = 8
"""How far, in pixels, such an operator is taken to look."""


def continued(operator: Operator, cuts: Sequence[tuple[bool, bool]]) -> Operator:
    """With the signal's outermost values repeated beyond each edge that is a cut.

    `cuts` says for each axis whether its start and its end are. So the operator's own boundary,
    such as padding with zeros, acts at the picture's border alone.
    """
    start = [REACH * before for before, _ in cuts]

    def sources(like: Tensor) -> list[Tensor]:
        """For each axis, the pixel that each place of the longer signal copies."""
        return [
            torch.arange(-REACH * before, n + REACH * after, device=like.device).clamp(0, n - 1)
            for n, (before, after) in zip(like.shape[2:], cuts, strict=True)
        ]

    def forward(signal: Tensor) -> Tensor:
        scene = signal
        for axis, index in enumerate(sources(signal), start=2):
            scene = scene.index_select(axis, index)
        return fourier.crop(operator(scene), fourier.spatial_shape(signal), start)

    def adjoint(measurement: Tensor) -> Tensor:
        padding = [REACH * side for sides in reversed(cuts) for side in sides]
        scene = operator.adjoint(torch.nn.functional.pad(measurement, padding))
        for axis, index in enumerate(sources(measurement), start=2):
            folded = torch.zeros_like(scene.narrow(axis, 0, measurement.shape[axis]))
            scene = folded.index_add(axis, index, scene)
        return scene

    twin = operator.copy()
    vars(twin).update(forward=forward, adjoint=adjoint)
    return twin
