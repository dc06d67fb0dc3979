"""Training and solving beyond one linear operator."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from signals import covered, discs, rms

import dawnsi
from dawnsi.nets.layers import Conv4d
from dawnsi.operators import Blur

EXAMPLES, TRUTH = discs(400, (16, 16)), discs(60, (16, 16), seed=1)
FOLDER = Path(__file__).parents[1] / "examples"


def test_both_signs_of_a_square_are_found():
    def square(x):
        return x**2

    model = dawnsi.train(np.random.default_rng(0).normal(size=(5000, 1)), square, 0.1, steps=400)
    samples = model.solve([[1.0], [2.25]]).sample(1000, seed=0)[..., 0]
    np.testing.assert_allclose(np.mean(samples > 0, axis=1), 0.5, atol=0.1)
    np.testing.assert_allclose(np.median(abs(samples), axis=1), [1, 1.5], atol=0.1)
    assert np.mean(abs(samples) < 0.5) < 0.05


def test_a_linear_gaussian_vector_gets_its_exact_posterior_at_each_stated_noise():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(3, 4))
    model = dawnsi.train(rng.normal(size=(20_000, 4)), matrix, "0.1-1", steps=300)
    for sigma in (0.2, 0.9):
        b = dawnsi.simulate(rng.normal(size=(50, 4)), matrix, sigma)
        covariance = np.linalg.inv(matrix.T @ matrix / sigma**2 + np.eye(4))
        std, found = np.sqrt(np.diag(covariance)), model.solve(b, sigma)
        assert rms((found.mean - b @ matrix @ covariance / sigma**2) / std) < 0.2
        assert rms(found.std / std - 1) < 0.12


@pytest.mark.parametrize("spec", ["mask:missing=0.4,size=3", "blur:sigma=1+downsample:factor=2"])
def test_a_model_beats_the_linear_estimate_and_its_bars_hold(spec, tmp_path):
    dawnsi.train(EXAMPLES, spec, "1-5%", steps=60).save(path := tmp_path / "m.safetensors")
    b = dawnsi.simulate(TRUTH, spec, "3%")
    found = dawnsi.load(path).solve(b)
    assert rms(found.mean - TRUTH) < rms(dawnsi.solve(b, spec, method="wiener").mean - TRUTH)
    for posterior in (found, dawnsi.load(path).solve(b, "3%")):
        assert covered(TRUTH, posterior.interval(0.9)) == pytest.approx(0.9, abs=0.04)
    if np.isnan(b).any():
        assert found.std[np.isnan(b)].mean() > 2 * found.std[~np.isnan(b)].mean()


def test_a_few_dead_pixels_are_bridged_and_a_wide_gap_is_refused(model, measurement):
    holed = measurement[0].copy()
    holed[[3, 9, 17], [5, 20, 11]] = np.nan
    whole = model.solve(measurement[0])
    assert rms(model.solve(holed).mean - whole.mean) < 0.2 * rms(whole.std)
    holed[8:13, 8:13] = np.nan
    with pytest.raises(dawnsi.NotApplicableError, match="not trained to fill"):
        model.solve(holed)


@pytest.mark.parametrize("method", ["dawn", "regression"])
def test_pairs_need_no_operator(run, method):
    def instrument(x, seed):
        return np.sqrt(dawnsi.simulate(x, Blur(0.7), 3, seed=seed).clip(0))[:, ::2]

    for name, array in {
        "x": EXAMPLES,
        "y": instrument(EXAMPLES, 0),
        "t": TRUTH,
        "b": instrument(TRUTH, 1),
    }.items():
        np.save(name, array)
    run(f"train x.npy --measurements y.npy --method {method} --steps 40 -o m")
    run("solve b.npy --model m -o out")
    assert rms(np.load("out/mean.npy") - TRUTH) < 0.5 * TRUTH.std()
    assert "PSNR" in run("evaluate t.npy --measurements b.npy --model m --samples 3 -o report")
    np.save("b.npy", 100 * np.load("b.npy"))
    assert "Convert it" in run("solve b.npy --model m -o other", status=2)


def test_a_learned_forward_model_serves_as_an_operator(run):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, (4000, 2))
    np.save("x.npy", x)
    np.save(
        "y.npy",
        np.c_[x[:, 0] ** 2 + x[:, 1], np.exp(x[:, 1]), x[:, 0]] + rng.normal(0, 0.05, (4000, 3)),
    )
    run("train x.npy --measurements y.npy --forward --steps 200 -o h")
    predicted, exact = dawnsi.load("h").solve([1.5, 0.5]), [2.75, np.exp(0.5), 1.5]
    np.testing.assert_allclose(predicted.mean, exact, atol=0.05)
    np.testing.assert_allclose(predicted.std, 0.05, rtol=0.4)
    np.save("one.npy", exact)
    run("solve one.npy --operator model:path=h --method mle --set steps=60 --noise 0.05 -o out")
    np.testing.assert_allclose(np.load("out/mean.npy"), [1.5, 0.5], atol=0.05)


def test_a_model_asks_for_its_python_operator_and_knows_it(run):
    Path("lab.py").write_text(
        "import numpy as np\n"
        "def cube(x): return x**3 / 1e4\n"
        "def other(x): return x**2\n"
        "def rough(x): return np.sort(x, -1) + np.random.default_rng().normal()\n"
    )
    np.save("x.npy", EXAMPLES[:50])
    for name in ("rough", "cube"):
        run(f"train x.npy --operator python:lab:{name} --steps 1 -o m --overwrite")
        run(f"simulate x.npy --operator python:lab:{name} -o b.npy --overwrite")
        run(f"solve b.npy --model m --operator python:lab:{name} -o {name}")
    assert "Give it again" in run("solve b.npy --model m -o out", status=2)
    assert "other values" in run("solve b.npy --model m --operator python:lab:other -o out", 2)
    assert "gradient" in run(
        "solve b.npy --operator python:lab:rough --method mle --noise 1 -o out", 2
    )
    del sys.modules["lab"]


def test_a_sparse_matrix_measures_pictures(run):
    scipy.sparse.save_npz(
        "A.npz", scipy.sparse.random_array((150, 256), density=0.05, rng=0).tocsr()
    )
    np.save("x.npy", EXAMPLES)
    np.save("t.npy", TRUTH)
    run("train x.npy --operator matrix:path=A.npz --noise 1% --steps 10 -o m")
    run("simulate t.npy --operator matrix:path=A.npz --noise 1% -o b.npy --overwrite")
    Path("A.npz").unlink()
    run("solve b.npy --model m -o out")
    assert rms(np.load("out/mean.npy") - TRUTH) < 0.6 * TRUTH.std()


def test_unfolding_learns():
    b = dawnsi.simulate(TRUTH, Blur(1), "3%")
    early, late = (
        rms(
            dawnsi.train(EXAMPLES, Blur(1), method="unfolding", steps=steps, settings={"folds": 2})
            .solve(b)
            .mean
            - TRUTH
        )
        for steps in (1, 60)
    )
    assert late < 0.97 * early


def test_a_4d_convolution_is_scipys():
    from scipy.ndimage import correlate

    layer, x = Conv4d(1, 1, 3, padding=1, bias=False), torch.randn(1, 1, 4, 5, 3, 6)
    expected = correlate(x[0, 0].numpy(), layer.weight[0].detach().numpy(), mode="constant")
    np.testing.assert_allclose(layer(x)[0, 0].detach(), expected, atol=1e-5)


def test_sequences_of_volumes_train_and_solve():
    signals = discs(9, (4, 5, 6, 7))
    small = {"encoder.widths": (8, 8), "velocity.widths": (8, 8), "schedule.batch": 2}
    model = dawnsi.train(signals[1:], Blur(0.5), steps=2, axes="STZYX", settings=small)
    b = dawnsi.simulate(signals[0], Blur(0.5), "1%", axes="TZYX")
    found = model.solve(b)
    assert rms(found.mean - signals[0]) < rms(b - signals[0])
    assert found.sample(2).shape == (2, 4, 5, 6, 7)


@pytest.mark.parametrize("name", ["seismic", "gap_filling", "microscope", "nonlinear"])
def test_the_examples_run(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [name, "--quick"])
    runpy.run_path(str(FOLDER / f"{name}.py"))
    assert "nan" not in (printed := capsys.readouterr().out)
    assert "90% intervals cover" in printed


def test_a_vector_model_takes_its_own_noise_level_and_no_gaps(tmp_path):
    from scipy.sparse.linalg import aslinearoperator

    rng = np.random.default_rng(0)
    matrix, signals = rng.normal(size=(5, 8)), rng.normal(size=(300, 8))
    model = dawnsi.train(signals, aslinearoperator(matrix), 0.1, steps=2)
    b = dawnsi.simulate(signals[:4], matrix, 0.1)
    assert model.solve(b, 0.1).verdict.status == "ok"
    assert (
        dawnsi.evaluate(signals[:6], operator=matrix, method="tikhonov", noise=0.1).metrics["count"]
        == 6
    )
    with pytest.raises(dawnsi.InputError, match="other values"):
        model.solve(b, operator=aslinearoperator(-matrix))
    with pytest.raises(dawnsi.InputError, match="missing values"):
        model.solve(np.r_[np.nan, b[0, 1:]])
    with pytest.raises(dawnsi.InputError, match="--forward"):
        model.as_operator()


@pytest.mark.parametrize("length", [5, 16])
def test_a_series_too_short_to_show_its_noise_still_trains(length):
    signals = np.random.default_rng(0).normal(size=(600, length)).cumsum(1)
    model = dawnsi.train(signals[100:], "blur:sigma=1", axes="SX", steps=40)
    b = dawnsi.simulate(signals[:100], "blur:sigma=1", "5%" if length > 15 else 0.2, axes="SX")
    assert covered(signals[:100], model.solve(b, axes="SX").interval(0.9)) > 0.85
