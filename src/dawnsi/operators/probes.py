"""Learn about an operator by trying it on seeded inputs. All of it runs on the CPU."""

import torch
from torch import Tensor

from dawnsi import grids
from dawnsi.linalg import LinearMap
from dawnsi.operators.space import Space

_SCALES = (1e-9, 1e-3, 1e3, 1e9)
_PROJECTIONS = 8
_MIN_GRID_VALUES = 16


def white_noise(number: int, space: Space, seed: int = 0) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(number, space.channels, *space.shape, generator=generator)


def probe_signals(domain: Space) -> Tensor:
    """Three signals, of which the third is 2 × the first − 3 × the second."""
    generator = torch.Generator().manual_seed(0)
    signals = torch.rand(3, domain.channels, *domain.shape, generator=generator) + 0.1
    signals[2] = 2 * signals[0] - 3 * signals[1]
    return signals


@torch.no_grad()
def is_linear(forward: LinearMap, domain: Space) -> bool:
    """Whether `forward` is additive, and homogeneous also far from 1, where sensors saturate."""
    signals = probe_signals(domain)
    response = forward(signals)
    size = response.norm()
    if not (response[2] - 2 * response[0] + 3 * response[1]).norm() < 1e-4 * size:
        return False
    return all((forward(x * signals) / x - response).norm() < 1e-3 * size for x in _SCALES)


@torch.no_grad()
def adjoint_error(forward: LinearMap, adjoint: LinearMap, domain: Space) -> float:
    """About ‖B − Aᵀ‖ / ‖A‖ for the stated adjoint B, from ⟨Ax, y⟩ − ⟨x, By⟩ on random pairs."""
    x = white_noise(_PROJECTIONS, domain)
    measured = forward(x)
    y = white_noise(_PROJECTIONS, Space.of(measured), seed=1)
    gaps = measured.flatten(1) @ y.flatten(1).T - x.flatten(1) @ adjoint(y).flatten(1).T
    return float(gaps.norm() / (measured.norm() * _PROJECTIONS**0.5))


def has_gridded_range(forward: LinearMap, domain: Space) -> bool:
    """Whether neighbouring measured values of a smooth signal are alike, as in a picture."""
    measured = forward(grids.smooth(white_noise(_PROJECTIONS, domain), passes=8))
    if measured[0, 0].numel() < _MIN_GRID_VALUES:
        return False
    return bool(measured.diff().square().mean() < measured.square().mean())


def fingerprint(response: Tensor) -> list[float]:
    """The norm of a response and some projections of it, which identify the operator."""
    values = response.detach().flatten().nan_to_num().double()
    ripple = torch.arange(len(values)).double().cos()
    weights = white_noise(_PROJECTIONS, Space(1, (len(values),)))[:, 0].double()
    projections = (weights @ values).tolist()
    return [float(values.norm()), float(values @ ripple / ripple.norm()), *projections]
