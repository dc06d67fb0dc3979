"""The methods that need no training, against dense solves and against their best settings."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from signals import dense, discs, rms

import dawnsi
from dawnsi import grids
from dawnsi.fourier import natural_spectrum
from dawnsi.operators import Blur, Identity, Radon
from dawnsi.optim import WienerFit, total_variation
from dawnsi.problem import Problem
from dawnsi.training import procedural

PICTURE = 255 * procedural.dead_leaves(80, np.random.default_rng(3)).mean(-1)
PHANTOM = procedural.phantom(64, np.random.default_rng(3))


def observed(operator, truth, sigma):
    clean = operator(torch.tensor(truth, dtype=torch.float64)[None, None])
    return Problem(operator, clean + sigma * torch.randn_like(clean), clean.new_tensor([sigma]))


def test_cgls_reaches_the_least_squares_solution():
    operator, truth = Radon(20, size=8), discs(1, (8, 8))[0]
    measurement = dawnsi.simulate(truth, operator, "2%")
    exact = np.linalg.lstsq(dense(operator, (8, 8)), measurement.ravel())[0]
    found = dawnsi.solve(measurement, operator, method="cgls", settings={"steps": 200}).mean
    np.testing.assert_allclose(found.ravel(), exact, atol=0.05)


@pytest.mark.parametrize("operator", [Blur(1, boundary="periodic"), Radon(9, size=12)], ids=str)
def test_wiener_is_the_gaussian_posterior_mean(operator):
    problem = observed(operator, discs(1, (12, 12))[0] / 50, 0.3)
    fit, matrix = WienerFit(problem, steps=150), dense(operator, (12, 12))
    spectrum = float(fit.hyperparameters["signal power"]) * natural_spectrum((12, 12)).numpy()
    basis = np.eye(144).reshape(144, 12, 12)
    prior = np.fft.irfft2(np.fft.rfft2(basis) * spectrum, (12, 12)).reshape(144, 144)
    b, flat = problem.measurement.numpy().ravel(), matrix.sum(1)
    level, spread = flat @ b / (flat @ flat), matrix @ prior @ matrix.T + 0.09 * np.eye(len(b))
    exact = level + prior @ matrix.T @ np.linalg.solve(spread, b - level * flat)
    np.testing.assert_allclose(fit.scene.ravel(), exact, atol=1e-3)


@pytest.mark.parametrize("operator", [Identity(), Radon(9, size=10)], ids=str)
def test_tv_finds_the_least_of_its_objective(operator):
    problem, matrix = observed(operator, discs(1, (10, 10))[0] / 50, 0.3), dense(operator, (10, 10))
    weight, matrix = 0.4, torch.tensor(matrix)

    def objective(flat):
        x = torch.tensor(flat, requires_grad=True)
        down, across = (
            x.view(10, 10).diff(dim=a, append=x.view(10, 10).narrow(a, 9, 1)) for a in (0, 1)
        )
        edges = (down.square() + across.square() + 1e-8).sqrt().sum()
        value = (matrix @ x - problem.measurement.ravel()).square().sum() / 2 + weight * edges
        return value.item(), torch.autograd.grad(value, x)[0].numpy()

    least = minimize(
        objective, np.zeros(100), jac=True, method="L-BFGS-B", options={"maxiter": 400}
    ).fun
    found = total_variation(WienerFit(problem), 400, torch.tensor([weight]).double())
    assert objective(found.numpy().ravel())[0] < 1.02 * least


def test_differences_and_their_transpose_pass_the_dot_test():
    x = torch.randn(2, 2, 5, 7, 3, dtype=torch.float64)
    field = grids.differences(torch.randn_like(x), (2, 6, 0)).sin()
    transposed = grids.add_transposed_differences(torch.zeros_like(x), field)
    assert (grids.differences(x, (2, 6, 0)) * field).sum() == pytest.approx((x * transposed).sum())


@pytest.mark.parametrize("method", ["wiener", "tv"])
@pytest.mark.parametrize(
    ("truth", "spec"), [(PICTURE, "blur:sigma=2"), (PHANTOM, "radon:angles=30")], ids=["blur", "ct"]
)
def test_the_weight_is_near_the_best(truth, spec, method):
    measurement = dawnsi.simulate(truth, spec, "2%")
    errors = [
        rms(dawnsi.solve(measurement, spec, method=method, settings={"weight": w}).mean - truth)
        for w in (1, 0.25, 0.5, 2, 4)
    ]
    assert 20 * np.log10(errors[0] / min(errors)) < 0.3


@pytest.mark.parametrize("method", ["cgls", "richardson-lucy"])
def test_iterations_stop_near_their_best_and_later_with_less_noise(method):
    def solved(noise, steps=0):
        measurement = dawnsi.simulate(PICTURE, "blur:sigma=2", noise)
        return dawnsi.solve(measurement, "blur:sigma=2", method=method, settings={"steps": steps})

    chosen = solved("3%")
    best = min(rms(solved("3%", steps).mean - PICTURE) for steps in (2, 4, 8, 16, 32))
    assert rms(chosen.mean - PICTURE) < 1.06 * best
    assert solved("0.3%").details["steps"] > chosen.details["steps"]


def test_fbp_rolls_off_only_as_far_as_the_noise_asks():
    operator = Radon(120, size=64)
    for noise, most in (("0%", 1.02), ("5%", 0.6)):
        sinogram = dawnsi.simulate(PHANTOM, operator, noise)
        plain = operator.filtered_back_projection(torch.tensor(sinogram)[None, None])[0, 0].numpy()
        found = dawnsi.solve(sinogram, operator, method="fbp")
        assert rms(found.mean - PHANTOM) < most * rms(plain - PHANTOM)
        assert found.std is None


@pytest.mark.parametrize("method", ["wiener", "cgls", "richardson-lucy", "tv"])
def test_a_cropped_ramp_does_not_ring(method):
    psf, scene = np.tril(np.ones((7, 7))), 30 + np.tensordot([1, 1.2], np.indices((66, 56)), 1)
    measurement = Blur(psf=psf).observe(torch.tensor(scene)[None, None])[0, 0].numpy()
    noisy = measurement + np.random.default_rng(0).normal(0, 0.5, measurement.shape)
    error = dawnsi.solve(noisy, Blur(psf=psf), method=method).mean - scene[3:-3, 3:-3]
    assert rms(error) < 2.5


@pytest.mark.parametrize("method", ["wiener", "cgls", "tv"])
@pytest.mark.parametrize(("gain", "offset"), [(15, 100), (8, -1024), (1e-4, 100), (1e-12, 0)])
def test_units_do_not_matter(method, gain, offset):
    measurement = dawnsi.simulate(PICTURE[:40, :45].astype(float), "blur:sigma=1.5", "2%")
    plain, scaled = (
        dawnsi.solve(b, "blur:sigma=1.5", method=method).mean
        for b in (measurement, gain * measurement + offset)
    )
    assert rms((scaled - offset) / gain - plain) < 0.01


@pytest.mark.parametrize("method", ["wiener", "cgls", "richardson-lucy", "tv"])
@pytest.mark.parametrize(("background", "spot"), [(0, 0), (120, 120), (0, 255)])
def test_plain_scenes_give_finite_results(method, background, spot):
    scene = np.full((24, 24), background)
    scene[10, 10] = spot
    found = dawnsi.solve(dawnsi.simulate(scene, Blur(1), 0), Blur(1), method=method).mean
    assert np.median(found) == pytest.approx(background, abs=1)


def test_missing_values_have_no_say():
    measurement = dawnsi.simulate(PICTURE, "blur:sigma=1.5", "1%")
    holed = np.where(np.random.default_rng(0).random(PICTURE.shape) < 0.3, np.nan, measurement)
    whole, part = (dawnsi.solve(b, "blur:sigma=1.5", method="tv") for b in (measurement, holed))
    assert rms(part.mean - PICTURE) < 1.25 * rms(whole.mean - PICTURE)
    assert part.noise == pytest.approx(whole.noise, rel=0.5)


def test_air_is_found_at_its_own_level_and_only_where_there_is_some():
    operator = Radon(30, size=64)
    assert float(observed(operator, 2 * PHANTOM - 1, 0.1).lower_bound()) == pytest.approx(
        -1, abs=0.01
    )
    assert float(observed(operator, PICTURE[:64, :64] / 255, 0.1).lower_bound()) == -np.inf


def test_a_sinogram_as_wide_as_its_picture_is_understood():
    rows, columns = np.indices((48, 48)) - 23.5
    disc = 3.0 * (np.hypot(rows, columns) < 22)
    sinogram = dawnsi.simulate(disc, Radon(60, detectors=48), "1%")
    found = dawnsi.solve(sinogram, "radon:angles=60", method="tv").mean
    assert found.shape == (48, 48)
    assert found[14:34, 14:34].mean() == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize(
    ("method", "shift", "cause"),
    [("fbp", 0, "for CT"), ("richardson-lucy", -200, "never negative")],
)
def test_a_method_that_does_not_suit_says_so(method, shift, cause):
    with pytest.raises(dawnsi.InputError, match=cause):
        dawnsi.solve(PICTURE + shift, "blur:sigma=1", method=method)


def test_stains_with_unlike_noise_are_solved_one_by_one():
    b = np.dstack([dawnsi.simulate(PICTURE, Blur(1.5), noise) for noise in (30, 1, 2)])
    together, alone = (dawnsi.solve(x, Blur(1.5), method="wiener").mean for x in (b, b[..., 1]))
    np.testing.assert_allclose(together[..., 1], alone, atol=0.1)
