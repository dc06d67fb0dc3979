"""The numerical parts, each against an exact answer."""

import math

import numpy as np
import pytest
import scipy.fft
import torch
from hypothesis import given
from hypothesis import strategies as st
from signals import field_spectrum, gaussian_fields, rms

from dawnsi import fourier
from dawnsi.flow import adams, interpolant, two_calls
from dawnsi.hardware import mixed_precision
from dawnsi.linalg import conjugate_gradient, interpolate
from dawnsi.nets import UNet, UNetShape
from dawnsi.operators import Blur, Radon
from dawnsi.operators.blur import open_border
from dawnsi.priors import StationaryGaussian
from dawnsi.problem import Problem
from dawnsi.training.muon import orthogonalise

shapes = st.lists(st.integers(1, 9), min_size=1, max_size=3).map(tuple)


def test_conjugate_gradient_matches_a_dense_solve():
    factor = torch.randn(3, 8, 8, dtype=torch.float64)
    matrix, target = factor @ factor.mT + torch.eye(8), torch.randn(3, 8, 1, dtype=torch.float64)
    target[0] = 0
    found = conjugate_gradient(lambda x: matrix @ x, target, steps=30)
    torch.testing.assert_close(found, torch.linalg.solve(matrix, target))


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=5))
def test_interpolate_is_numpys(points):
    knots, values = [-1.0, 0.5, 2.0], [4.0, -1.0, 3.0]
    found = interpolate(*map(torch.tensor, (points, knots, values)))
    np.testing.assert_allclose(found, np.interp(points, knots, values), atol=1e-5)


@given(shapes)
def test_dct_is_scipys(shape):
    x = np.random.default_rng(0).standard_normal((1, 1, *shape))
    np.testing.assert_allclose(
        fourier.dct(torch.tensor(x)), scipy.fft.dctn(x, norm="ortho"), atol=1e-12
    )


@pytest.mark.parametrize("shape", [(7, 12), (3, 301)])
def test_the_inverse_dct_is_scipys(shape):
    x = np.random.default_rng(0).standard_normal((1, 1, *shape))
    found = fourier.dct(torch.tensor(x), inverse=True)
    np.testing.assert_allclose(found, scipy.fft.idctn(x, norm="ortho"), atol=1e-12)
    np.testing.assert_allclose(fourier.dct(found), x, atol=1e-12)


def test_a_spectrum_keeps_its_values_on_another_grid():
    def spectrum(grid):
        return (1 + 20 * fourier.radial_frequency(grid).square()).reciprocal()

    found = fourier.resample_spectrum(spectrum((32, 32)), (32, 32), (75, 20))
    torch.testing.assert_close(found, spectrum((75, 20)), rtol=0.02, atol=0)


def test_the_integrator_is_of_second_order_or_better():
    def error(steps):
        start = torch.ones(1, dtype=torch.float64)
        times = tuple(np.linspace(0, 1, steps + 1))
        return abs(adams(lambda x, t: 2 * t * x, start, times, first=0 * start).item() - math.e)

    assert error(9) < 0.015 * math.e
    assert error(18) < error(9) / 4


@pytest.mark.parametrize("std", [0.6, 0.8, 1.25, 2])
def test_two_calls_carry_a_gaussian_to_its_width(std):
    def velocity(x, time):
        sin, cos = math.sin(time * math.pi / 2), math.cos(time * math.pi / 2)
        return x * (std**2 - 1) * sin * cos / (cos**2 + (std * sin) ** 2) * math.pi / 2

    assert two_calls(velocity, torch.ones(1)).item() == pytest.approx(std, rel=0.05)


def test_the_interpolant_is_the_straight_path_rescaled():
    source, target = torch.randn(2, 5, 3, dtype=torch.float64)
    t = torch.rand(5, dtype=torch.float64)
    time = torch.atan2(t, 1 - t) * 2 / math.pi
    point, velocity = interpolant(source, target, time)
    straight = (1 - t[:, None]) * source + t[:, None] * target
    torch.testing.assert_close(point, straight / torch.hypot(t, 1 - t)[:, None])
    later, _ = interpolant(source, target, time + 1e-7 * 2 / math.pi)
    torch.testing.assert_close((later - point) / 1e-7, velocity, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
def test_muon_evens_out_singular_values(shape):
    matrices = torch.randn(2, *shape) * torch.linspace(0.2, 1, shape[1])
    values = torch.linalg.svdvals(orthogonalise(1e-3 * matrices))
    assert values.min() > 0.6
    assert values.max() < 1.3


@given(shapes)
def test_the_network_keeps_any_shape_and_starts_at_zero(shape):
    net = UNet(len(shape), 2, 3, 1, UNetShape((4, 8), (1, 1), (1,)))
    output, _ = net(torch.randn(2, 2, *shape), torch.randn(2, 1))
    assert torch.equal(output, torch.zeros(2, 3, *shape))


@pytest.mark.parametrize("shape", [(28, 28), (9, 20)])
def test_a_network_reads_the_features_of_a_deeper_one(shape):
    deep = UNet(2, 1, 1, 1, UNetShape((4, 4, 4), (1, 1, 1), (1, 1)))
    shallow = UNet(2, 1, 1, 1, UNetShape((4, 4), (1, 1), (1,)))
    x, scalars = torch.randn(2, 1, *shape), torch.randn(2, 1)
    assert shallow(x, scalars, deep(x, scalars)[1][:2])[0].shape == x.shape


@pytest.mark.parametrize("shape", [(8,), (4, 8), (4, 8, 8), (8, 8, 4), (4, 8, 8, 4)])
def test_gradients_in_mixed_precision_match_those_in_float32(shape):
    net = UNet(len(shape), 1, 1, 1, UNetShape((8, 8), (1, 1), (1,)))
    torch.nn.init.normal_(net.head.weight, std=0.1)
    x, scalars = torch.randn(4, 1, *shape), torch.randn(4, 1)

    def gradients():
        return torch.autograd.grad(net(x, scalars)[0].square().sum(), net.inner_weights())

    with mixed_precision(x.device):
        mixed = gradients()
    for found, exact in zip(mixed, gradients(), strict=True):
        assert (found - exact).norm() < 0.1 * exact.norm()


def known_prior(grid):
    prior = StationaryGaussian(1, grid)
    prior.mean.fill_(2.0)
    prior.spectrum.copy_(0.01 * fourier.natural_spectrum(grid))
    return prior


def dense_posterior_mean(prior, observe, measurement, sigma):
    grid = prior.shape
    basis = torch.eye(math.prod(grid), dtype=torch.float64).reshape(-1, 1, *grid)
    covariance, matrix = (
        fourier.apply_filter(basis, prior.spectrum).flatten(1),
        observe(basis).flatten(1).T,
    )
    data = matrix @ covariance @ matrix.T + sigma**2 * torch.eye(len(matrix))
    mean = 2 + covariance @ matrix.T @ torch.linalg.solve(data, measurement.flatten().double() - 2)
    return mean.reshape(grid).float()


def test_the_regularised_inverse_of_a_periodic_blur_is_exact():
    blur, prior = Blur(psf=torch.rand(3, 4), boundary="periodic"), known_prior((10, 13))
    measurement = 2 + torch.randn(1, 1, 10, 13)
    (found,) = prior.posterior_means(Problem(blur, measurement, torch.tensor([0.1])), [1.0])
    exact = dense_posterior_mean(prior, blur, measurement, 0.1)
    torch.testing.assert_close(found[0, 0], exact, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("max_entries", [2**23, 0], ids=["preconditioned", "plain"])
@pytest.mark.parametrize("frame", [(40,), (18, 22), (6, 8, 10)])
def test_the_regularised_inverse_of_an_open_blur_is_near_exact(frame, max_entries, monkeypatch):
    monkeypatch.setattr(open_border, "_MAX_ENTRIES", max_entries)
    blur, grid = Blur(psf=torch.rand([5] * len(frame)) ** 4), tuple(n + 4 for n in frame)
    prior = known_prior(grid)
    scene = 2 + fourier.apply_filter(torch.randn(1, 1, *grid), prior.spectrum.sqrt())
    measurement = blur.observe(scene) + 0.02 * torch.randn(frame)
    (found,) = prior.posterior_means(Problem(blur, measurement, torch.tensor([0.02])), [1.0])
    exact = dense_posterior_mean(prior, blur.observe, measurement, 0.02)
    exact, truth = (fourier.crop(x, frame, [2] * len(frame)) for x in (exact, scene[0, 0]))
    assert rms((found - exact).numpy()) < 0.2 * rms((exact - truth).numpy())


def test_the_regularised_inverse_of_ct_is_nearly_the_dense_posterior_mean():
    images = torch.tensor(gaussian_fields(64, 32), dtype=torch.float32)[:, None] + 3
    radon, prior = Radon(60, size=32), StationaryGaussian(1, (32, 32))
    prior.fit(images, periodic=False)
    noisy = radon(images) + 6 * torch.randn(64, 1, 60, 46)
    (found,) = prior.posterior_means(Problem(radon, noisy, torch.tensor([6.0])), [1.0])

    pixels = torch.eye(32**2, dtype=torch.float64).reshape(-1, 1, 32, 32)
    matrix = radon(pixels).flatten(1).T.numpy()
    precision = np.fft.ifft2(np.fft.fft2(pixels) / field_spectrum(32)).real.reshape(32**2, -1)
    data = matrix.T @ (noisy - radon(torch.full_like(images, 3))).flatten(1).T.numpy() / 36
    exact = 3 + np.linalg.solve(matrix.T @ matrix / 36 + precision, data).T.reshape(images.shape)
    assert rms((found - images).numpy()) < 1.03 * rms(exact - images.numpy())


def test_the_fitted_spectrum_is_the_fields():
    prior = StationaryGaussian(1, (16, 16))
    prior.fit(torch.tensor(gaussian_fields(4000, 16), dtype=torch.float32)[:, None], periodic=True)
    np.testing.assert_allclose(prior.spectrum[0], field_spectrum(16)[:, :9], rtol=0.1)
