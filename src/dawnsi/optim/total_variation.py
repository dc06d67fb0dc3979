"""min ½‖Ax − b‖²_w + μ Σ |∇x|, by near-circulant splitting (Ryu, Ko and Won, 2020).

That is a primal-dual method whose primal step is a filter close to the inverse of the normal
matrix. It converges as ADMM does, with no inner solve, for any linear operator.
"""

import torch
from torch import Tensor

from dawnsi import fourier, grids
from dawnsi.linalg import item_mean, largest_eigenvalue, per_item
from dawnsi.operators import System
from dawnsi.optim.wiener import WienerFit

_RELAXATION = 1.8
_THRESHOLD = 3.0
_SAFETY = 1.15
_CHECK_EVERY = 5
_TOLERANCE = 0.03  # the RMS of step n, times √n, over the typical slope


def total_variation(
    fit: WienerFit, steps: int, weight: Tensor | None = None, floor: Tensor | None = None
) -> Tensor:
    """The TV estimate, (N, C, *spatial). The gradient's norm is taken over the channels jointly.

    α, β and γ are the dual step sizes of the data term, the gradient and the lower bound.

    Args:
        fit: The Wiener estimate to start from, with its problem.
        steps: The limit on the iterations.
        weight: μ, (N,). The default follows from the noise level.
        floor: A lower bound on the values of each item, or −∞.
    """
    system = fit.system
    problem = fit.problem
    x = fit.scene.clone()
    weight = fit.tv_weight() if weight is None else weight
    laplacian = grids.laplacian(system.grid, x)
    beta = per_item(weight / (_THRESHOLD * fit.slope), x)
    # The data's step is larger where the prior outweighs more of what is measured.
    measured = (system.gram * laplacian).sqrt() + 1e-30
    share = item_mean(measured * beta * laplacian / (beta * laplacian + system.gram + 1e-30))
    share = share / measured.mean()
    if problem.operator.channelwise and not system.exact:  # such as CT, whose bound is loose
        share = share.square() / 2
    alpha = per_item(share.clamp(1e-4, 1), x)
    gamma = 0 if floor is None else beta * floor.isfinite()
    gram = _gram_bound(system, 0.1 * (beta / alpha).median() * (laplacian + 1e-3), x)
    preconditioner = (alpha * gram + beta * (laplacian + 1e-4) + gamma).reciprocal()
    preconditioner = preconditioner.to(preconditioner.dtype.to_complex())

    alpha = per_item(alpha, problem.measurement)
    weights = 1 if problem.weights is None else problem.weights
    shrinkage = 1 / (1 + alpha / weights)
    data_dual = torch.zeros_like(problem.measurement)
    bound_dual = torch.zeros_like(x)
    gradient_dual = grids.differences(bound_dual)
    finite_floor = None if floor is None else floor.nan_to_num(neginf=0)
    radius = per_item(weight, gradient_dual)
    beta = per_item(beta, gradient_dual)
    extrapolated = x
    for number in range(1, steps + 1):
        ascent = torch.addcmul(data_dual, alpha, system.forward(extrapolated) - problem.measurement)
        data_dual.lerp_(ascent.mul_(shrinkage), _RELAXATION)

        field = grids.differences(extrapolated, system.ends).mul_(beta).add_(gradient_dual)
        length = field.square().sum((1, 2), keepdim=True).sqrt_()
        field.div_(length.div_(radius).clamp_(min=1))  # projects on the ball of radius μ
        gradient_dual.lerp_(field, _RELAXATION)

        descent = grids.add_transposed_differences(system.adjoint(data_dual).clone(), gradient_dual)
        if finite_floor is not None:
            violation = (bound_dual + gamma * (extrapolated - finite_floor)).clamp_(max=0)
            bound_dual.lerp_(violation, _RELAXATION)
            descent += bound_dual

        step = fourier.apply_filter(descent, preconditioner)
        extrapolated = torch.add(x, step, alpha=-2)
        x.sub_(step, alpha=_RELAXATION)
        if number % _CHECK_EVERY == 0:
            size = item_mean(system.crop(step).square()).sqrt()
            if (size * number**0.5 < _TOLERANCE * fit.slope).all():
                break
    x = system.crop(x.add_(step, alpha=_RELAXATION - 1))
    return x if floor is None else x.maximum(floor)


def _gram_bound(system: System, slack: Tensor, like: Tensor) -> Tensor:
    """A filter that bounds AᵀA from above: a multiple of the system's own plus `slack`."""
    if system.exact:
        return system.gram
    root = (system.gram + slack).rsqrt()

    def ratio(x: Tensor) -> Tensor:
        x = system.adjoint(system.forward(fourier.apply_filter(x, root)))
        return fourier.apply_filter(x, root)

    white = torch.randn(1, *like.shape[1:], generator=torch.Generator().manual_seed(0)).to(like)
    start = fourier.apply_filter(white, fourier.natural_spectrum(system.grid, like.device) ** 0.4)
    return _SAFETY * largest_eigenvalue(ratio, start, 8) * (system.gram + slack)
