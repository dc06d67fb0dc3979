"""Hold a method from outside dawnsi to the form of a `Result`, with errors that name the cause."""

import copy
import inspect
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dawnsi.errors import InputError, format_shape
from dawnsi.methods import Learned, Method, Result
from dawnsi.methods.result import Sampler
from dawnsi.training import Simulator

_SAMPLER = (
    "sampler(items, white), which takes a slice of the batch and standard normal noise of shape "
    "(items, R, C, *spatial), and gives a tensor of that shape: R samples minus the mean"
)


def checked_result(method: Method, result: object, shape: tuple[int, ...] | None) -> Result:
    """What `method.infer` gave, if it has the right form, and this `shape` if one is given."""
    name = method.name
    if not isinstance(result, Result):
        raise InputError(f"The method {name} must return a dawnsi.methods.Result.")
    if (result.std is not None) != method.has_std:
        raise InputError(f"The method {name} must give a std if, and only if, it has_std.")
    signals = {"mean": result.mean} | ({} if result.std is None else {"std": result.std})
    fields = {**result.hyperparameters, **result.details, **result.statistics, **signals}
    for field, value in fields.items():
        if not isinstance(value, Tensor):
            raise InputError(
                f"The method {name} must give its {field} as a torch.Tensor, not "
                f"{type(value).__name__}. Convert it with torch.as_tensor."
            )
    if shape and any(tensor.shape != shape for tensor in signals.values()):
        raise InputError(
            f"The method {name} must give tensors of {format_shape(shape)}, (N, C, *spatial)."
        )
    if result.sampler is None or not method.external:
        return result
    return replace(result, sampler=_checked_sampler(name, result.sampler))


@torch.no_grad()
def rehearse(method: Learned, simulator: Simulator) -> None:
    """Infer and sample once, so that a fault shows before the training and not after it.

    It leaves the method, the simulator and torch's random numbers as they were.
    """
    own = copy.copy(simulator)
    own.rng = np.random.default_rng(0)
    own.generator = torch.Generator(own.device).manual_seed(0)
    batch = own.draw(2)
    was_training = method.training
    method.eval()
    with torch.random.fork_rng([]):
        result = checked_result(method, method.infer(batch.problem), tuple(batch.signal.shape))
        if result.sampler is not None:
            result.sampler(slice(0, 1), torch.randn(1, 3, *batch.signal.shape[1:]).to(own.device))
    method.train(was_training)
    if method.calibrated and (result.std is None or result.sampler is None):
        raise InputError(
            f"The method {method.name} sets calibrated = True, so its Result needs a std, with "
            f"has_std = True, and a {_SAMPLER}."
        )


def _checked_sampler(name: str, sampler: Sampler) -> Sampler:
    complaint = f"The method {name} must give its samples by a {_SAMPLER}."
    try:
        inspect.signature(sampler).bind("items", "white")
    except (TypeError, ValueError) as error:
        raise InputError(complaint) from error

    def sample(items: slice, white: Tensor) -> Tensor:
        try:
            deviations = sampler(items, white)
        except torch.OutOfMemoryError:
            raise
        except (AttributeError, IndexError, RuntimeError, TypeError) as error:
            raise InputError(f"{complaint} This one fails: {error}") from error
        if not isinstance(deviations, Tensor) or deviations.shape != white.shape:
            raise InputError(complaint)
        return deviations

    return sample
