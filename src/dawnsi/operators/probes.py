"""Learn about an operator by trying it on seeded inputs. Those are made on the CPU."""

import torch
from torch import Tensor

from dawnsi import grids
from dawnsi.linalg import LinearMap
from dawnsi.operators.space import Space

_SCALES = (1e-9, 1e-3, 1e3, 1e9)
_PROJECTIONS = 8
_MIN_GRID_VALUES = 16
_ROW_SEARCHES = 2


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


@torch.no_grad()
def wraps(forward: LinearMap, domain: Space) -> bool:
    """Whether a local operator joins opposite borders: it mixes pixels, and commutes with rolls."""
    axes = tuple(range(2, 2 + len(domain.shape)))
    signal = white_noise(1, domain)
    measured = forward(signal)
    if measured.shape[2:] != signal.shape[2:]:
        return False
    shift = (1,) * len(axes)
    gap = forward(signal.roll(shift, axes)) - measured.roll(shift, axes)
    corner = torch.zeros_like(signal)
    corner.flatten(2)[..., 0] = signal.flatten(2)[..., 0]
    spread = forward(corner).flatten(2)
    mixes = spread[..., 1:].norm() > 1e-4 * spread.norm()
    return bool(mixes and gap.norm() < 1e-4 * measured.norm())


@torch.no_grad()
def extreme_measurement(
    forward: LinearMap, adjoint: LinearMap, start: Tensor, low: float, high: float
) -> float:
    """About the greatest measured value that any signal between `low` and `high` can give.

    Row i of A gives most where x is `high` at its positive entries, and `low` at the others. The
    signs of `start` pick the first x, and each x picks the next row. The result is attained, so it
    is never too high. It runs on the device of `start`.
    """
    measured = forward(torch.where(start > 0, high, low))
    for _ in range(_ROW_SEARCHES):
        row = torch.zeros(measured.numel(), device=measured.device)
        row[measured.argmax()] = 1
        measured = forward(torch.where(adjoint(row.view(measured.shape)) > 0, high, low))
    return float(measured.max())


def fingerprint(response: Tensor) -> list[float]:
    """The norm of a response and some projections of it, which identify the operator."""
    values = response.detach().flatten().nan_to_num().double()
    ripple = torch.arange(len(values)).double().cos()
    weights = white_noise(_PROJECTIONS, Space(1, (len(values),)))[:, 0].double()
    projections = (weights @ values).tolist()
    return [float(values.norm()), float(values @ ripple / ripple.norm()), *projections]
