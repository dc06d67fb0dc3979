"""The optimiser, the sampler and the priors, against closed forms."""

import numpy as np
import pytest
import scipy.sparse
import torch
from signals import dense, discs, rms

import dawnsi
from dawnsi.operators import Blur, Matrix, Parametric
from dawnsi.optim.lbfgs import minimise

RNG = np.random.default_rng(0)
A, TRUTH = RNG.normal(size=(12, 20)), 5 + RNG.normal(size=20)
B = A @ TRUTH + 0.3 * RNG.normal(size=12)


def gaussian(matrix, b, sigma, precision, centre=0):
    covariance = np.linalg.inv(matrix.T @ matrix / sigma**2 + precision)
    pull = matrix.T @ (b - matrix @ (centre + np.zeros(len(precision)))) / sigma**2
    return centre + covariance @ pull, covariance


def close(found, exact):
    assert np.linalg.norm(np.ravel(found) - exact) < 1e-4 * np.linalg.norm(exact)


def test_the_optimiser_solves_each_item_of_a_batch():
    targets = torch.tensor([1.0, 2, -1.5], dtype=torch.float64)

    def rosenbrock(x):
        return (targets - x[:, 0]).square() + 100 * (x[:, 1] - x[:, 0].square()).square()

    found = minimise(rosenbrock, targets.new_zeros(3, 2), 400)
    torch.testing.assert_close(found, torch.stack([targets, targets**2], 1), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    "operator", [A, scipy.sparse.csr_array(A), lambda x: x @ torch.tensor(A.T).to(x)]
)
def test_tikhonov_matches_its_closed_form(operator):
    operator = dawnsi.operators.Function(operator, 20) if callable(operator) else operator
    found = dawnsi.solve(B, operator, method="tikhonov", settings={"weight": 0.04}, noise=0.3)
    close(found.mean, gaussian(A, B, 0.3, 0.04 * np.eye(20))[0])


def test_maximum_likelihood_is_least_squares():
    b = A.T @ B + RNG.normal(size=20)
    close(dawnsi.solve(b, A.T, method="mle", noise=1).mean, np.linalg.lstsq(A.T, b)[0])


def smooth_problem():
    blur, step = Blur(1, boundary="periodic"), np.diff(np.eye(8), axis=0)
    b = dawnsi.simulate(discs(1, (8, 8))[0], blur, 4)
    steps = np.r_[np.kron(step, np.eye(8)), np.kron(np.eye(8), step)]
    return blur, b, *gaussian(dense(blur, (8, 8)), b.ravel(), 4, 1e-3 * steps.T @ steps)


def test_map_with_a_gradient_prior_matches_its_closed_form():
    blur, b, mean, _ = smooth_problem()
    settings = {"prior": "gradient", "weight": 1e-3}
    close(dawnsi.solve(b, blur, method="map", settings=settings, noise=4).mean, mean)


def test_l1_denoising_is_soft_thresholding():
    b, settings = np.linspace(-3, 3, 31), {"prior": "l1", "weight": 4}
    found = dawnsi.solve(b, "identity", method="map", settings=settings, noise=0.5).mean
    np.testing.assert_allclose(found, np.sign(b) * np.maximum(abs(b) - 1, 0), atol=0.02)


def test_langevin_matches_the_gaussian_posterior():
    blur, b, mean, covariance = smooth_problem()
    found = dawnsi.solve(b, blur, method="langevin", settings={"weight": 1e-3}, noise=4)
    std = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(found.std.ravel(), std, rtol=0.1)
    assert rms((found.mean.ravel() - mean) / std) < 0.1
    samples = found.sample(200, seed=0).reshape(200, -1)
    assert rms(np.cov(samples.T) - covariance) < 0.12 * std.mean() ** 2


def test_langevin_finds_both_signs_of_a_square():
    settings = {"prior": "tikhonov", "weight": 1}
    found = dawnsi.solve([1.0], lambda x: x**2, method="langevin", settings=settings, noise=0.1)
    samples = found.sample(400, seed=0)
    assert 0.4 < np.mean(samples > 0) < 0.6
    assert np.median(abs(samples)) == pytest.approx(1, abs=0.03)


def test_pca_gives_the_exact_posterior():
    examples = 5 + RNG.normal(size=(500, 20)) @ RNG.normal(size=(20, 20)) / 4
    model = dawnsi.train(examples, method="pca")
    prior, normalisation = model.method.prior, model.metadata.normalisation
    atoms = (prior.basis * prior.scales[:, None]).double().numpy() * normalisation.std
    centre = normalisation.low + normalisation.std * prior.mean.double().numpy()
    assert rms(atoms.T @ atoms - np.cov(examples.T)) < 0.1 * rms(np.cov(examples.T))

    holed = np.where(np.arange(12) == 3, np.nan, B)
    for b, known in ((B, np.s_[:]), (holed, np.arange(12) != 3)):
        mean, covariance = gaussian(A[known], B[known], 0.3, np.linalg.inv(atoms.T @ atoms), centre)
        found = model.solve(b, 0.3, operator=Matrix(A))
        close(found.mean, mean)
        close(found.std, np.sqrt(np.diag(covariance)))
    assert rms(np.cov(found.sample(3000, seed=0).T) - covariance) < 0.15 * rms(covariance)


@pytest.fixture(scope="module")
def arc():
    """Points along a parabola."""
    t = np.random.default_rng(0).normal(size=4000)
    return np.c_[t, t**2 + 0.1 * np.random.default_rng(1).normal(size=4000)]


@pytest.fixture(scope="module", params=["flow", "autoregressive"])
def density(request, arc):
    settings = {"width": 32, "layers": 3, "schedule.adam_rate": 0.01}
    return dawnsi.train(arc, method=request.param, steps=150, settings=settings)


def test_a_learned_density_integrates_to_1(density):
    line = torch.linspace(-12, 18, 500)
    with torch.no_grad():
        values = density.method.prior.log_density(torch.cartesian_prod(line, line)[:, None]).exp()
    assert float(values.sum() * (line[1] - line[0]) ** 2) == pytest.approx(1, abs=0.02)


def test_a_learned_density_tells_what_is_not_measured(density, tmp_path):
    density.save(path := tmp_path / "prior.safetensors")
    found = dawnsi.solve([[1.5], [0]], np.array([[1.0, 0]]), model=path, noise=0.05).mean
    np.testing.assert_allclose(found[:, 1], [2.25, 0], atol=0.6)
    with pytest.raises(dawnsi.InputError, match="--operator"):
        density.solve([1.0, 2.0])


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("flow", {}),
        ("flow", {"space": "signal"}),
        ("flow", {"joint": True}),
        ("autoregressive", {}),
        ("vae", {}),
        ("autoregressive", {"solver": "langevin"}),
    ],
    ids=str,
)
def test_each_prior_beats_tikhonov_with_an_operator_that_it_never_saw(
    method, changes, priors, monkeypatch
):
    monkeypatch.setattr("dawnsi.methods.variational.base._TRAJECTORIES", 5)
    truth = discs(3 if changes else 8, (10, 10), seed=1)
    b = dawnsi.simulate(truth, "blur:sigma=1.5", 8)
    found = priors(method).adjusted(steps=40, **changes).solve(b, 8, operator="blur:sigma=1.5")
    plain = dawnsi.solve(b, "blur:sigma=1.5", method="tikhonov", noise=8)
    assert rms(found.mean - truth) < rms(plain.mean - truth)
    assert (found.std is None) == ("solver" not in changes)


@pytest.fixture(scope="module")
def priors():
    trained = {}

    def prior(method):
        if method not in trained:
            trained[method] = dawnsi.train(
                discs(1500, (10, 10)), method=method, steps=300 if method == "vae" else 30
            )
        return trained[method]

    return prior


def test_a_flow_can_be_inverted(priors):
    flow, white = priors("flow").method.prior, torch.randn(3, 100)
    with torch.no_grad():
        back = flow.dictionary.whiten(flow.generate(flow.normalise(white)[0]))
    torch.testing.assert_close(back, white, atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", ["map", "langevin"])
def test_an_unknown_gain_is_found_with_the_signal(method):
    """One detector is calibrated, and the other is not."""
    operator = Parametric(lambda x, theta: torch.cat([x, x * theta[..., None]], 2), 1, 1, size=8)
    truth, settings = np.linspace(1, 2, 8), {"prior": "tikhonov", "weight": 0.1}
    found = dawnsi.solve(
        np.r_[truth, 1.7 * truth], operator, method=method, settings=settings, noise=0.05
    )
    assert found.details["parameters"] == pytest.approx([1.7], abs=0.01)
    np.testing.assert_allclose(found.mean, truth, atol=0.02)
    if method == "langevin":
        exact = 0.05 * np.sqrt((1 + 1.7**2) / np.sum(truth**2))
        assert found.details["parameters std"] == pytest.approx([exact], rel=0.15)


@pytest.mark.parametrize("width", [1.5, 3])
def test_an_unknown_width_does_not_collapse(width):
    import skimage.data

    b = dawnsi.simulate(skimage.data.camera(), Blur(width), "1%")
    assert dawnsi.solve(b, "blur:sigma=auto", method="wiener").operator.sigma[0] == pytest.approx(
        width, rel=0.1
    )


@pytest.mark.parametrize(
    ("function", "truth"),
    [
        (lambda x: 1000 * torch.tanh(x / 1000), [100.0, 500, 1500]),
        (lambda x: 1e4 * torch.exp(-x), [0.2, 1, 3]),
        (lambda x: x @ torch.eye(3), [1.0, 2, 3]),
        (lambda x: x @ torch.eye(3, dtype=torch.float64), [1.0, 2, 3]),
    ],
)
def test_a_function_is_inverted_in_its_own_units_and_precision(function, truth):
    b = dawnsi.simulate(truth, function, 0)
    np.testing.assert_allclose(
        dawnsi.solve(b, function, method="mle", noise=0.01).mean, truth, rtol=1e-3
    )


def test_a_measurement_that_nothing_explains_is_refused():
    with pytest.raises(dawnsi.NotApplicableError, match="does not explain"):
        dawnsi.solve([5.0, 7], torch.tanh, method="mle", noise=0.01)


def test_precise_measurements_leave_the_rest_as_open_as_it_is():
    b, model = A @ TRUTH, dawnsi.train(5 + RNG.normal(size=(4000, 20)), method="pca")
    mean, covariance = gaussian(A, b, 1e-4, np.eye(20), 5)
    std = np.sqrt(np.diag(covariance))
    sampled = dawnsi.solve(
        b, A, method="langevin", settings={"prior": "tikhonov", "weight": 1}, noise=1e-4
    )
    np.testing.assert_allclose(sampled.std, std, rtol=0.1)
    assert rms((model.solve(b, 1e-4, operator=A).mean - mean) / std) < 0.2
    with pytest.raises(dawnsi.NotApplicableError):
        model.solve(100 * b, 0.1, operator=A)


@pytest.mark.parametrize("method", ["map", "tv", "wiener"])
def test_a_fixed_mask_hides_its_holes_whatever_they_hold(method):
    kept = np.pad(np.zeros((3, 3)), (2, 3), constant_values=1)
    found = dawnsi.solve(kept, dawnsi.operators.Mask(kept), method=method, noise=0.01)
    np.testing.assert_allclose(found.mean, 1, atol=0.02)


@pytest.mark.parametrize("method", ["map", "tv", "tikhonov"])
def test_a_matrix_measures_a_picture_with_no_weight_stated(method):
    matrix, truth = Matrix(RNG.normal(size=(56, 64)), size=(8, 8)), discs(1, (8, 8))[0]
    found = dawnsi.solve(dawnsi.simulate(truth, matrix, 1), matrix, method=method, noise=1).mean
    assert rms(found - truth) < 0.5 * rms(truth)
