"""Every method and operator on a simulated Apple GPU, the device with the strictest rules."""

import numpy as np
import pytest
import scipy.sparse
import torch
from method_cases import CASES, SHAPE, SOLVING
from scipy.sparse.linalg import aslinearoperator
from signals import discs, rms
from simulated_mps import DeviceError, on_device, simulated_mps

import dawnsi
from dawnsi import distributed, hardware
from dawnsi.operators import Blur, Mask, Matrix, Operator, Parametric

PICTURE = discs(1, (72, 72))[0]
MATRIX = np.random.default_rng(0).normal(size=(60, 80))
SMALL = CASES["dawn"].settings


@pytest.fixture(autouse=True)
def brief_and_in_float32(monkeypatch):
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda device: False)
    monkeypatch.setattr("dawnsi.inference.held_out._FRACTIONS", (0.2,))
    monkeypatch.setattr("dawnsi.inference.held_out._PIXELS", 0)
    monkeypatch.setattr("dawnsi.methods.variational.base._WARM_UP", 2)
    monkeypatch.setattr("dawnsi.methods.variational.base._TRAJECTORIES", 3)
    monkeypatch.setattr("dawnsi.api.solving._general", dawnsi.load)


def used_in_full(posterior):
    assert np.isfinite(posterior.mean).all()
    if posterior.std is not None:
        assert np.isfinite([*posterior.interval(), posterior.std]).all()
        assert np.isfinite(posterior.sample(2)).all()
    return posterior.mean


def solves_as_on_the_cpu(measurement, operator, **options):
    expected = dawnsi.solve(measurement, operator, force=True, **options).mean
    with simulated_mps() as device:
        found = used_in_full(
            dawnsi.solve(measurement, operator, force=True, device="mps", **options)
        )
    assert device.operations > 0
    assert rms(found - expected) < 0.01 * rms(expected)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.double(),
        lambda x: x + torch.ones(3),
        lambda x: torch.poisson(x),
        lambda x: x.numpy(),
        lambda x: torch.logspace(0, 1, 3, device=x.device),
        lambda x: torch.ones(3, dtype=torch.float64).to(x.device),
        lambda x: torch.randn(3, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_simulation_rejects_what_mps_does(mistake):
    with simulated_mps(), pytest.raises(DeviceError):
        mistake(torch.ones(3, device="mps"))


def test_auto_does_not_pick_mps():
    with simulated_mps():
        assert hardware.pick_device("auto").type != "mps"
        assert hardware.pick_device("mps").type == "mps"


@pytest.mark.parametrize("name", SOLVING)
def test_every_method_trains_and_solves(name):
    case = CASES[name]
    measurement = case.measurement()
    with simulated_mps() as device:
        options = case.solver(name, "mps")
        used_in_full(
            dawnsi.solve(measurement, case.operator, noise=case.noise, force=True, **options)
        )
    assert device.operations > 0


@pytest.mark.parametrize(
    ("operator", "noise"),
    [
        ("identity", "poisson"),
        ("mask:missing=0.3", None),
        ("radon:angles=8", None),
        ("blur:sigma=1+downsample:factor=2", None),
        (Matrix(scipy.sparse.csr_array(MATRIX)), None),
        (aslinearoperator(MATRIX), None),
    ],
    ids=["photons", "mask", "ct", "composition", "sparse", "scipy"],
)
def test_training_saves_resumes_and_evaluates(operator, noise, tmp_path):
    options = {"settings": SMALL, "steps": 2, "device": "mps", "checkpoint": tmp_path / "run"}
    with simulated_mps():
        dawnsi.train(discs(40, SHAPE), operator, noise, stop=lambda: True, **options)
        dawnsi.train(discs(40, SHAPE), operator, noise, **options).save(tmp_path / "model")
        model = dawnsi.load(tmp_path / "model", "mps")
        assert on_device(next(model.method.parameters()))
        scores = dawnsi.evaluate(discs(2, SHAPE), model, operator=operator, samples=3).metrics
    assert np.isfinite(scores["psnr"])


@pytest.mark.parametrize("method", [None, "tv"])
@pytest.mark.parametrize(
    ("operator", "noise"),
    [
        ("psf", "poisson:gain=2"),
        ("radon:angles=10", "1%"),
        ("fanbeam:angles=10,source=200", "1%"),
    ],
    ids=str,
)
def test_pictures_solve_as_on_the_cpu(operator, noise, method):
    if operator == "psf":
        operator = Blur(psf=np.tril(np.ones((5, 5))), background=0)
    measurement = dawnsi.simulate(PICTURE, operator, noise)
    measurement[3, 5] = np.nan
    solves_as_on_the_cpu(measurement, operator, method=method)


def test_tiles_hot_pixels_and_fine_tuning():
    measurement = dawnsi.simulate(discs(1, (24, 200))[0], Blur(1), "2%")
    measurement[9, 9] = 4000
    solves_as_on_the_cpu(measurement, Blur(1), tile=60, noise="2%")
    options = {"steps": 1, "settings": {"schedule.checked": 1, "schedule.batch": 2}}
    with simulated_mps():
        model = dawnsi.train(discs(8, (16, 16)), Blur(1), start="general", device="mps", **options)
        used_in_full(model.solve(measurement[:, :24], force=True))


def test_a_fixed_mask_a_fan_and_unknown_parameters():
    solves_as_on_the_cpu(PICTURE, Mask(PICTURE % 3 > 0), method="wiener")
    fan = "fanbeam:angles=20,source=200"
    solves_as_on_the_cpu(dawnsi.simulate(PICTURE, fan), fan, method="fbp")
    gain = Parametric(lambda x, theta: torch.cat([x, x * theta[..., None]], 2), 1, 1, size=8)
    settings = {"prior": "tikhonov", "weight": 0.1, "steps": 60}
    solves_as_on_the_cpu(np.repeat([1, 1.7], 8), gain, method="map", settings=settings, noise=0.05)


class Weighted(Operator):
    def __init__(self, weights):
        super().__init__()
        self.weights = weights

    def forward(self, signal):
        return signal * self.weights

    adjoint = forward

    def settings(self):
        return {}


@pytest.mark.parametrize("solved_on", ["cpu", "mps"])
@pytest.mark.parametrize("held_on", ["cpu", "mps"])
@pytest.mark.parametrize("kind", ["function", "subclass", "module"])
def test_the_users_code_may_hold_a_tensor_on_any_device(kind, held_on, solved_on):
    truth, gains = discs(1, SHAPE)[0], np.linspace(1, 2, SHAPE[1], dtype=np.float32)
    with simulated_mps():
        weights = torch.from_numpy(gains).to(held_on, copy=True)
        module = torch.nn.Linear(SHAPE[1], SHAPE[1], bias=False).to(held_on)
        module.weight.data.copy_(weights.diag())
        operators = {"function": lambda x: x * weights, "subclass": Weighted(weights)}
        operator = operators.get(kind, module)
        measurement = dawnsi.simulate(truth, operator, 0)
        options = {"method": "cgls", "settings": {"steps": 15}, "noise": 0.01}
        found = dawnsi.solve(measurement, operator, device=solved_on, **options)
    np.testing.assert_allclose(measurement, truth * gains, atol=1e-3)
    np.testing.assert_allclose(found.mean, truth, atol=0.1)


def test_gloo_is_sent_only_tensors_on_the_cpu(monkeypatch):
    def all_reduce(tensor):
        assert not on_device(tensor)
        tensor.mul_(2)

    monkeypatch.setattr(distributed, "size", lambda: 2)
    monkeypatch.setattr(torch.distributed, "get_backend", lambda: "gloo")
    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
    with simulated_mps():
        distributed.add_up([gradient := torch.ones(3, device="mps")])
        assert on_device(gradient)
        assert gradient.tolist() == [2, 2, 2]
