"""A small problem for each registered method, which the contract tests share."""

from typing import Any, NamedTuple
from unittest import mock

from signals import discs

import dawnsi
from dawnsi.inference import held_out

SHAPE = (8, 10)
BLUR = "blur:sigma=1"
_SMALL = {"encoder.widths": (8, 8), "velocity.widths": (8, 8), "schedule.checked": 1}
_FAMILY = _SMALL | {"stages": 1, "stage.widths": (8, 8), "schedule.batch": 3}
_PAPER = {"widths": (4, 4), "blocks": 1, "steps": 2, "samples": 4, "schedule.checked": 1}
_PRIOR = {"steps": 25, "schedule.checked": 1}


def cube(x):
    return x**3 / 1e4


class Case(NamedTuple):
    operator: Any
    """To solve with."""
    settings: dict = {}  # noqa: RUF012
    trains: bool = True
    trained_for: Any = "the same"
    noise: Any = "auto"

    def solver(self, name, device="cpu"):
        """The arguments of `dawnsi.solve` that pick the method."""
        if not self.trains:
            return {"method": name, "settings": self.settings, "device": device}
        operator = self.operator if self.trained_for == "the same" else self.trained_for
        options = {"method": name, "settings": self.settings, "steps": 2, "device": device}
        with mock.patch.object(held_out, "_PIXELS", 0):  # the shortest calibration
            return {"model": dawnsi.train(discs(40, SHAPE), operator, **options)}

    def measurement(self):
        return dawnsi.simulate(discs(2, SHAPE, seed=1), self.operator, "3%")


CASES = {
    "dawn": Case(BLUR, _SMALL),
    "dawn-family": Case(BLUR, _FAMILY, trained_for="blur:sigma=0.7-2"),
    "dawn-direct": Case(cube, _SMALL),
    "regression": Case(BLUR, {"network.widths": (8, 8), "schedule.checked": 1}),
    "unfolding": Case(BLUR, {"folds": 1, "schedule.checked": 1}),
    "pca": Case(BLUR, trained_for=None),
    "flow": Case(BLUR, _PRIOR | {"layers": 2}, trained_for=None, noise=30),
    "autoregressive": Case(BLUR, _PRIOR, trained_for=None, noise=30),
    "vae": Case(BLUR, _PRIOR, trained_for=None, noise=30),
    "dawn-paper": Case(BLUR, _PAPER),
    "daw": Case("radon:angles=12,size=8x10", _PAPER),
    "si": Case(None, _PAPER),
    "diffusion": Case(BLUR, _PAPER),
    "unrolled": Case(BLUR, {"scales": 1, "schedule.checked": 1}),
    "fbp": Case("radon:angles=12,size=8x10", trains=False),
    "wiener": Case(BLUR, trains=False),
    "cgls": Case(BLUR, {"steps": 4}, trains=False),
    "richardson-lucy": Case(BLUR, {"steps": 4}, trains=False),
    "tv": Case(BLUR, {"steps": 5}, trains=False),
    "mle": Case(BLUR, {"steps": 5}, trains=False),
    "tikhonov": Case(BLUR, {"steps": 20}, trains=False),
    "map": Case(BLUR, {"steps": 20}, trains=False),
    "langevin": Case("identity", {"steps": 20, "weight": 1e-3}, trains=False, noise=6),
}
SOLVING = [name for name, case in CASES.items() if case.operator is not None]
