import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse
from skimage.transform import radon

from dawnsi import InputError
from dawnsi.operators import (
    OPERATORS,
    Blur,
    Downsample,
    FanBeam,
    Identity,
    Mask,
    Matrix,
    Radon,
    dot_test,
)
from dawnsi.specs import as_operator

PSF = np.random.default_rng(0).random((4, 7)) * 9
CASES = [
    (Blur(sigma=3), (17, 19)),
    (Blur(sigma=3, boundary="periodic"), (17, 19)),
    (Blur(sigma=(1, 0.5, 2)), (5, 7, 9)),
    (Blur(sigma=2), (45,)),
    (Blur(psf=PSF), (37, 53)),
    (Blur(psf=PSF, boundary="periodic"), (5, 6)),
    (Identity(), (5, 6)),
    (Radon(angles=11), (45, 45)),
    (Radon(angles=[3.0, 50, 91, 200], detectors=20, center=7.3), (24, 40)),
    (FanBeam(angles=13, source=90, distance=150, center=20.2), (24, 31)),
    (Downsample((2, 3)), (8, 9)),
    (Mask(PSF > 4), (4, 7)),
    (Matrix(PSF), (7,)),
    (Matrix(sparse.random_array((9, 20), density=0.3, rng=0)), (4, 5)),
    (Downsample(2) @ Blur(psf=PSF), (10, 12)),
]


def apply(operator, array):
    return operator(torch.tensor(array)[None, None])[0, 0].numpy()


def blob(shape, row=0.0, column=0.0, width=3.0):
    y, x = np.meshgrid(*(np.arange(n) - (n - 1) / 2 for n in shape), indexing="ij")
    return np.exp(-((y - row) ** 2 + (x - column) ** 2) / (2 * width**2))


def test_every_registered_operator_has_a_case():
    assert {type(operator) for operator, _ in CASES} >= set(OPERATORS.values())


@pytest.mark.parametrize(("operator", "shape"), CASES, ids=str)
class TestContract:
    def test_adjoint_is_exact(self, operator, shape):
        assert dot_test(operator, shape) < 1e-12

    def test_gradient_is_the_adjoint(self, operator, shape):
        operator = operator.with_domain(shape)
        x = torch.randn(2, 1, *shape, dtype=torch.float64, requires_grad=True)
        y = torch.randn_like(operator(x))
        (operator(x) * y).sum().backward()
        torch.testing.assert_close(x.grad, operator.adjoint(y))

    def test_settings_rebuild_it(self, operator, shape):
        x = torch.randn(1, 2, *shape)
        assert torch.equal(type(operator)(**operator.settings())(x), operator(x))

    def test_flat_response(self, operator, shape):
        measured = operator(torch.ones(1, 1, *shape))
        flat = operator.flat_response(shape, measured.device)
        kept = measured != 0 if operator.has_missing else ...
        torch.testing.assert_close(flat.expand_as(measured)[kept], measured[kept])

    def test_its_system_has_an_exact_adjoint(self, operator, shape):
        system = operator.with_domain(shape).system(shape, torch.zeros(1, dtype=torch.float64))
        x = torch.randn(2, 1, *system.grid, dtype=torch.float64)
        y = torch.randn_like(system.forward(x))
        assert (system.forward(x) * y).sum() == pytest.approx((x * system.adjoint(y)).sum())


def test_dot_test_catches_a_wrong_adjoint():
    class Wrong(Blur):
        def adjoint(self, measurement):
            return self(measurement)

    assert dot_test(Wrong(psf=PSF), (20, 20)) > 1e-2


@given(
    shape=st.tuples(st.integers(1, 14), st.integers(1, 14)),
    psf_shape=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    boundary=st.sampled_from(["open", "periodic"]),
)
def test_blur_is_scipys_convolution(shape, psf_shape, boundary):
    rng = np.random.default_rng(1)
    image, psf = rng.random(shape), 5 * rng.random(psf_shape)
    blur = Blur(psf=psf, boundary=boundary)
    mode = "wrap" if boundary == "periodic" else "reflect"
    expected = ndimage.convolve(image, psf / psf.sum(), mode=mode)
    np.testing.assert_allclose(apply(blur, image), expected, atol=1e-12)
    assert dot_test(blur, shape) < 1e-12


def test_gaussian_blur_is_scipys():
    image = np.random.default_rng(0).random((30, 41))
    expected = ndimage.gaussian_filter(image, (1.5, 3))
    np.testing.assert_allclose(apply(Blur(sigma=(1.5, 3)), image), expected, atol=1e-12)


def test_open_blur_sees_the_scene_beyond_the_frame():
    scene = np.random.default_rng(0).random((30, 30))
    observed = Blur(psf=PSF).observe(torch.tensor(scene)[None, None])[0, 0]
    expected = ndimage.convolve(scene, PSF / PSF.sum())[2:-2, 3:-3]
    np.testing.assert_allclose(observed, expected, atol=1e-12)


def test_radon_matches_the_analytic_sinogram():
    angles = np.radians(np.arange(0, 360, 7.5))[:, None]
    offset = np.arange(81) - 40 - (7 * np.cos(angles) + 4 * np.sin(angles))
    exact = np.sqrt(2 * np.pi) * 4 * np.exp(-(offset**2) / 32)
    found = apply(Radon(48, arc=360, detectors=81), blob((48, 64), row=-4, column=7, width=4))
    assert np.abs(found - exact).max() < 0.01 * exact.max()


def test_radon_is_the_transpose_of_scikit_images():
    image = blob((45, 45), 8, -5) + blob((45, 45), -6, 2)
    expected = radon(image, np.arange(0, 180, 6.0), circle=False).T
    assert np.abs(apply(Radon(30, center=32), image) - expected).max() < 0.02 * expected.max()


@pytest.mark.parametrize("size", [32, 33])
def test_a_centred_disc_stays_centred_and_comes_back(size):
    disc = 3.0 * (blob((size, size), width=10) > np.exp(-0.5))
    operator = Radon(90, size=size)
    sinogram = apply(operator, disc)
    centroids = sinogram @ np.arange(sinogram.shape[1]) / sinogram.sum(1)
    np.testing.assert_allclose(centroids, (sinogram.shape[1] - 1) / 2, atol=2e-3)
    np.testing.assert_allclose(sinogram.sum(1), disc.sum(), rtol=1e-3)
    image = apply(operator.filtered_back_projection, sinogram)
    assert image[11:21, 11:21].mean() == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize(
    "angles", [np.arange(0, 360, 3.0), np.r_[0:90:1.0, 90:180:3.0], np.arange(-60, 180, 2.0)]
)
def test_back_projection_weighs_uneven_angles(angles):
    image = blob((33, 33), 4, 0, 2) + blob((33, 33), 4, 4, 2)
    found, even = (
        apply(operator.filtered_back_projection, apply(operator, image))
        for operator in (Radon(angles, size=33), Radon(180, size=33))
    )
    assert np.abs(found - even).max() < 0.01


def test_specs(tmp_path):
    assert as_operator("radon: angles=60, arc=360,size=24x40").settings() == {
        "angles": 60,
        "arc": 360,
        "detectors": 57,
        "size": (24, 40),
    }
    np.save(path := tmp_path / "my psf, v2.npy", PSF)
    blur = as_operator(f"blur:psf={path},boundary=periodic")
    np.testing.assert_allclose(blur.kernel(), PSF / PSF.sum())
    assert blur.periodic


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("blurr:sigma=3", "no operator 'blurr'"),
        ("blur", "either sigma or psf"),
        ("blur:sigma=-1", "above 0"),
        ("blur:sigma=nan", "above 0"),
        ("blur:sigma=2,5", "'2,5'"),
        ("blur:width=3", "names from: sigma"),
        ("blur:sigma=3,boundary=wrap", "'open' or 'periodic'"),
        ("blur:psf=missing.png", "no file"),
        ("radon:angles=60,arc=3.14", "radians"),
        ("radon:angles=2.5", "whole number"),
    ],
)
def test_bad_specs_name_the_cause(spec, cause):
    with pytest.raises(InputError, match=cause):
        as_operator(spec)


def test_a_transposed_sinogram_is_named():
    with pytest.raises(InputError, match="Transpose"):
        Radon(30, size=32).adjoint(torch.zeros(1, 1, 46, 30))
