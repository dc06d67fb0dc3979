"""Public calls under the caller's torch modes, and with arguments of the wrong type."""

import contextlib
import inspect
import subprocess
import sys

import numpy as np
import pytest
import torch
from method_cases import CASES, SHAPE
from signals import discs

import dawnsi
from dawnsi import operators
from dawnsi.boundary import default_dtype

PICTURE = discs(1, (24, 24))[0]
MODES = {
    "float64": lambda: default_dtype(torch.float64),
    "inference": torch.inference_mode,
    "no_grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu"),
    "default device": lambda: torch.device("meta"),
}


def whole_workflow(name, path):
    case = CASES[name]
    options = case.solver(name)
    if case.trains:
        options["model"].save(path, overwrite=True)
        options = {"model": dawnsi.load(path)}
    posterior = dawnsi.solve(case.measurement(), case.operator, noise=6, force=True, **options)
    if posterior.std is None:
        return [posterior.mean]
    return [*posterior.interval(), posterior.sample(1, 0), posterior.statistic(np.sum, 2, 0).values]


@pytest.mark.parametrize("name", ["dawn", "dawn-direct", "diffusion", "vae", "fbp", "map"])
def test_the_callers_modes_change_nothing(name, tmp_path):
    expected = whole_workflow(name, tmp_path / "model")
    for mode in MODES.values():
        with mode():
            before = torch.get_default_dtype(), torch.is_inference_mode_enabled()
            found = whole_workflow(name, tmp_path / "model")
            assert (torch.get_default_dtype(), torch.is_inference_mode_enabled()) == before
        np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("mode", ["float64", "inference"])
@pytest.mark.parametrize("kind", ["blur", "ct", "matrix", "sparse", "function", "parametric"])
def test_an_operator_may_be_made_and_used_under_a_mode(kind, mode):
    import scipy.sparse

    make = {
        "blur": lambda: operators.Blur(0.7),
        "ct": lambda: operators.Radon(17 + len(mode), size=SHAPE),
        "matrix": lambda: operators.Matrix(np.eye(80), SHAPE),
        "sparse": lambda: operators.Matrix(scipy.sparse.eye_array(80), SHAPE),
        "function": lambda: operators.Function(lambda x, w=torch.eye(10): x @ w @ torch.eye(10)),  # noqa: B008
        "parametric": lambda: operators.Parametric(lambda x, theta: x + 0 * theta.sum(), 1, 1),
    }[kind]
    truth, settings = discs(1, SHAPE)[0], {"prior": "tikhonov", "weight": 1e-5, "steps": 300}
    with MODES[mode]():
        operator = make()
        for dtype in (torch.float64, torch.float32):  # which fills the operator's caches
            operator(torch.ones(1, 1, *SHAPE, dtype=dtype))
        b = dawnsi.simulate(truth, operator, 0)
        found = dawnsi.solve(b, operator, method="map", settings=settings, noise=0.01).mean
    np.testing.assert_allclose(dawnsi.simulate(found, operator, 0), b, atol=0.1)


def test_dawnsi_may_be_imported_under_a_mode():
    code = """
import numpy as np, torch, dawnsi
torch.set_default_dtype(torch.float64)
with torch.inference_mode():
    x = np.random.default_rng(0).random((40, 8, 8, 3))
    for method in ("dawn", "diffusion"):
        small = {"steps": 2, "samples": 2, "widths": (4,)} if method != "dawn" else {}
        model = dawnsi.train(x, "blur:sigma=1", method=method, steps=1, settings=small)
        assert np.isfinite(model.solve(x[0], force=True).sample(1)).all()
    assert np.isfinite(dawnsi.solve(x[0], "identity", method="map").mean).all()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def valid_calls(model, model_file):
    posterior = model.solve(dawnsi.simulate(PICTURE, model.operator))
    quick = {"operator": "identity", "method": "wiener"}
    return [
        (dawnsi.solve, {"measurement": PICTURE, **quick}),
        (dawnsi.solve_files, {"source": PICTURE, "output": "out", "overwrite": True, **quick}),
        (dawnsi.simulate, {"signals": PICTURE, "operator": "identity"}),
        (dawnsi.train, {"signals": discs(8, (6, 6)), "method": "pca", "steps": 1}),
        (dawnsi.evaluate, {"signals": PICTURE, **quick}),
        (dawnsi.load, {"path": model_file}),
        (
            dawnsi.read_scan,
            {"source": 9.0 - np.pad(np.ones((9, 9)), [(0,), (20,)]), "operator": "radon:arc=90"},
        ),
        (dawnsi.register, {"kind": "prior", "name": "own", "plugin": torch.sum}),
        (dawnsi.io.read_signals, {"source": "b.npy"}),
        (model.solve, {"measurement": PICTURE, "force": True}),
        (model.save, {"path": "saved", "overwrite": True}),
        (posterior.interval, {}),
        (posterior.sample, {"number": 1}),
        (posterior.statistic, {"function": np.sum, "samples": 2}),
        (posterior.statistic(np.sum, 20).interval, {}),
        (posterior.statistic(np.sum, 2).probability_above, {"threshold": 0}),
        (dawnsi.evaluate(PICTURE, **quick).save, {"folder": "report", "overwrite": True}),
        (operators.dot_test, {"operator": operators.Identity(), "shape": (4, 4)}),
        (operators.Blur, {"sigma": 1}),
        (operators.Blur, {"psf": np.eye(3)}),
        (operators.Radon, {}),
        (operators.FanBeam, {"source": 100}),
        (operators.Mask, {}),
        (operators.Downsample, {}),
        (operators.Matrix, {"path": np.eye(3)}),
        (operators.Function, {"function": torch.tanh}),
        (operators.Parametric, {"function": torch.add, "mean": 1, "std": 1}),
        (operators.Composition, {"parts": [operators.Identity()]}),
        (operators.BlurFamily, {"sigma": (1, 2)}),
        (operators.BlurFamily, {"psf": "motion"}),
        (operators.RadonFamily, {}),
    ]


WRONG = [
    None,
    "text",
    2.5,
    -3,
    True,
    [],
    ["a", 1],
    {"a": 1},
    {1: 2},
    b"x",
    np.zeros((2, 2)),
    object(),
]


def test_no_argument_of_any_type_raises_a_raw_error(run, model, model_file):
    raw = []
    for call, valid in valid_calls(model, model_file):
        call(**valid)
        for name in inspect.signature(call).parameters:
            for value in WRONG:
                try:
                    with contextlib.suppress(dawnsi.InputError):
                        call(**valid | {name: value})
                except Exception as error:
                    raw.append(f"{call.__name__}({name}={value!r}): {error!r}")
    assert not raw, "\n".join(raw)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tile": "64"}, "tile must be a whole number or None, not '64'"),
        ({"tile": 2.5}, "whole number"),
        ({"force": "no"}, "force must be True or False"),
        ({"settings": [("weight", 2)]}, "settings must be a Mapping"),
        ({"axes": ("Y", "X")}, "axes must be a string"),
    ],
)
def test_a_wrong_type_is_named(options, cause):
    with pytest.raises(dawnsi.InputError, match=cause):
        dawnsi.solve(PICTURE, "identity", method="wiener", **options)


def test_numbers_of_other_types_are_taken(model, measurement):
    posterior = model.solve(measurement[0], force=np.True_, tile=1e3)
    np.testing.assert_array_equal(posterior.sample(np.int64(2), 1.0), posterior.sample(2, 1))
