"""Recognise the user's network or method, of which a model file holds only a name and weights.

Another class may have taken that name, and may fit the weights. Its response to a probe differs.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dawnsi.errors import PluginError
from dawnsi.methods import METHODS, Learned
from dawnsi.methods.settings import flattened
from dawnsi.nets import BUILT_IN, ExternalNetwork
from dawnsi.operators import Identity, Space, probes
from dawnsi.problem import Problem

Fingerprints = dict[str, list[float]]
"""By the kind of plug-in: "network" or "method"."""

_TOLERANCE = {"network": 1e-3, "method": 2e-2}  # of the norm; a method may use half precision


def plugins_of(name: str, settings: dict[str, Any]) -> dict[str, str]:
    """The names of a method and its network, by kind, as far as they are not built in."""
    network = settings.get("architecture", BUILT_IN)
    found = {} if name in METHODS.built_in else {"method": name}
    return found if network == BUILT_IN else found | {"network": network}


def fingerprints(method: Learned, signal: Space) -> Fingerprints:
    """Of its outside code. Code that is random, or that cannot take the probe, has none."""
    probed = {}
    if any(isinstance(part, ExternalNetwork) for part in method.modules()):
        probed["network"] = _network_response
    if method.external:
        probed["method"] = _method_response
    found = {kind: _fingerprint(respond, method, signal) for kind, respond in probed.items()}
    return {kind: numbers for kind, numbers in found.items() if numbers}


def check_fingerprints(method: Learned, signal: Space, expected: Fingerprints) -> None:
    """Raise unless the method's outside code responds as it did when they were taken."""
    found = fingerprints(method, signal) if expected else {}
    for kind, name in plugins_of(method.name, flattened(method.settings)).items():
        if ours := expected.get(kind):
            tolerance = _TOLERANCE[kind] * ours[0]
            if not np.allclose(found.get(kind, np.nan), ours, rtol=0, atol=tolerance):
                raise PluginError(
                    f"The {kind} that is now registered as '{name}' gives other values than the "
                    f"one that the model was trained with. Register that one: "
                    f'dawnsi.register("{kind}", "{name}", ...).'
                )


@torch.no_grad()
def _fingerprint(
    respond: Callable[[Learned, Space], Tensor], method: Learned, signal: Space
) -> list[float] | None:
    try:
        twin = copy.deepcopy(method, {id(method.operator): method.operator}).cpu().eval()
        with torch.random.fork_rng([]):
            first, second = (respond(twin, signal) for _ in range(2))
    except Exception:  # the user's code may fail in any way
        return None
    return probes.fingerprint(first) if torch.allclose(first, second, equal_nan=True) else None


def _network_response(method: Learned, signal: Space) -> Tensor:
    networks = [part for part in method.modules() if isinstance(part, ExternalNetwork)]
    return torch.cat([network.response(signal.shape).flatten() for network in networks])


def _method_response(method: Learned, signal: Space) -> Tensor:
    """With the identity in the place of an operator that the model does not hold."""
    operator = method.operator.draw(np.random.default_rng(0), signal.shape)
    if not operator.linear:
        operator = Identity()
    measurement = operator(probes.white_noise(2, signal))
    result = method.infer(Problem(operator, measurement, torch.full((2,), 0.1)))
    return torch.cat([x.flatten() for x in (result.mean, result.std) if x is not None])
