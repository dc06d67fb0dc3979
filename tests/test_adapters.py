"""Other libraries' operators, against the real packages."""

import numpy as np
import pylops
import pytest
import torch
from scipy.sparse.linalg import aslinearoperator
from signals import discs, rms

import dawnsi
from dawnsi.operators import dot_test
from dawnsi.specs import as_operator

TRUTH = discs(1, (12, 10))[0]


def test_a_scipy_operator_solves_as_its_matrix_does():
    matrix = np.random.default_rng(0).normal(size=(30, 20))
    b = matrix @ np.arange(20.0)
    found = dawnsi.solve(b, aslinearoperator(matrix), method="mle", noise=0.1).mean
    np.testing.assert_allclose(found, np.arange(20), atol=1e-3)


def test_a_pylops_operator_keeps_its_dimensions():
    smooth = pylops.Smoothing2D((3, 3), TRUTH.shape)
    assert dot_test(as_operator(smooth), TRUTH.shape) < 1e-12
    b = dawnsi.simulate(TRUTH, smooth, 0)
    np.testing.assert_allclose(b, smooth @ TRUTH.astype(float), atol=1e-3)
    found = dawnsi.solve(b, smooth, method="tikhonov", settings={"weight": 0.01}, noise=1).mean
    matrix = smooth.todense()
    exact = np.linalg.solve(matrix.T @ matrix + 0.01 * np.eye(120), matrix.T @ b.ravel())
    np.testing.assert_allclose(found, exact.reshape(12, 10), atol=0.02)


@pytest.fixture(scope="module")
def physics():
    from peers import deepinv

    noise = deepinv.physics.GaussianNoise(50)
    return deepinv.physics.Blur(torch.ones(1, 1, 3, 3) / 9, padding="circular", noise_model=noise)


def test_a_deepinv_physics_is_taken_without_its_noise(physics):
    b = dawnsi.simulate(TRUTH, physics, 0)
    ours = dawnsi.operators.Blur(psf=np.ones((3, 3)), boundary="periodic")
    np.testing.assert_allclose(b, dawnsi.simulate(TRUTH, ours, 0), atol=1e-3)
    theirs, own = (
        dawnsi.solve(b, x, method="tikhonov", settings={"weight": 0.01}, noise=1).mean
        for x in (physics, ours)
    )
    np.testing.assert_allclose(theirs, own, atol=0.02)


def test_a_deepinv_physics_trains(physics):
    model = dawnsi.train(discs(100, (12, 10)), physics, "1%", steps=2)
    b = dawnsi.simulate(TRUTH, physics, "1%")
    assert rms(model.solve(b).mean - TRUTH) < rms(b - TRUTH)
