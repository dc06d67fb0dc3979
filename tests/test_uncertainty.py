import re

import numpy as np
import pytest
import torch
from signals import covered, field_spectrum, gaussian_fields, rms

import dawnsi
from dawnsi.calibration.conformal import conformal_quantiles
from dawnsi.calibration.tables import SCORES
from dawnsi.evaluation import Diagnostics
from dawnsi.operators import Blur
from dawnsi.posterior import Estimate


def statuses(model, measurement, **options):
    return np.array([v.status for v in model.solve(measurement, force=True, **options).verdicts])


def test_a_gaussian_field_gets_its_exact_posterior():
    side, sigma, blur = 16, 0.2, Blur(sigma=1.5, boundary="periodic")
    model = dawnsi.train(gaussian_fields(6000, side), blur, "0.05-0.4", steps=400)
    measurement = dawnsi.simulate(gaussian_fields(40, side, seed=1), blur, sigma)
    posterior = model.solve(measurement, sigma)

    impulse = torch.zeros(1, 1, side, side, dtype=torch.float64)
    impulse[..., 0, 0] = 1
    transfer = np.fft.fft2(blur(impulse)[0, 0]).real
    variance = 1 / (1 / field_spectrum(side) + transfer**2 / sigma**2)
    mean = np.fft.ifft2(np.fft.fft2(measurement) * variance * transfer / sigma**2).real
    covariance = np.fft.ifft2(variance).real
    std = np.sqrt(covariance[0, 0])

    assert rms(posterior.std / std - 1) < 0.05
    assert rms(posterior.mean - mean) < 0.15 * std
    samples = posterior.sample(16, seed=0)
    samples = (samples - samples.mean(1, keepdims=True)) * np.sqrt(16 / 15)
    assert rms(samples) == pytest.approx(std, rel=0.05)
    for axis in (2, 3):
        correlation = np.mean(samples * np.roll(samples, 1, axis)) / rms(samples) ** 2
        assert correlation == pytest.approx(covariance[0, 1] / std**2, abs=0.05)


def test_conformal_quantiles_are_right_in_each_group():
    std = torch.rand(2**19) + 0.1
    heavy = torch.distributions.Laplace(0.0, 1.0).sample(std.shape)
    centres, table = conformal_quantiles(
        std * torch.where(std < 0.6, heavy, torch.randn(2**19)), std
    )
    laplace = -torch.erfc(SCORES / 2**0.5).log()
    torch.testing.assert_close(table[5:25, 0], laplace[5:25], rtol=0.06, atol=0)
    torch.testing.assert_close(table[5:25, -1], SCORES[5:25], rtol=0.06, atol=0)
    assert centres[0] < np.log(0.6) < centres[-1]


@pytest.mark.parametrize("noise", ["1%", "5%", "15%"])
def test_intervals_and_samples_hold(model, truth, noise):
    posterior = model.solve(dawnsi.simulate(truth, model.operator, noise))
    for level in (0.5, 0.9, 0.99):
        assert covered(truth, posterior.interval(level)) == pytest.approx(level, abs=0.025)
    assert rms(posterior.std) == pytest.approx(rms(posterior.mean - truth), rel=0.06)
    diagnostics = Diagnostics()
    diagnostics.add_samples(truth[:, None], posterior.sample(4, seed=0)[:, :, None])
    ratios = diagnostics.summary()["spread_over_error"]
    assert [ratios["pixel"], ratios["4x4"]] == pytest.approx([1, 1], abs=0.1)


def test_samples_do_not_depend_on_what_was_solved_since(model, measurement):
    posterior = model.solve(measurement[0])
    first = posterior.sample(2, seed=0)
    for other in ({"measurement": measurement[1]}, {"measurement": measurement[0], "noise": 14}):
        model.solve(**other)
        np.testing.assert_array_equal(posterior.sample(2, seed=0), first)


def test_a_sample_takes_two_velocity_calls_and_the_mean_one_encoder_call(model, measurement):
    calls = []
    hooks = [
        getattr(model.method, name).register_forward_hook(lambda *_, name=name: calls.append(name))
        for name in ("encoder", "velocity")
    ]
    posterior = model.solve(measurement[0])
    assert calls == ["encoder"]
    posterior.sample(32)
    assert calls == ["encoder", "velocity", "velocity"]
    for hook in hooks:
        hook.remove()


def test_intervals_of_a_region_mean_hold(model, truth, measurement):
    estimate = model.solve(measurement[:150]).statistic(lambda x: x[8:13, 5:10].mean(), 19, seed=0)
    assert 0.8 < covered(truth[:150, 8:13, 5:10].mean((1, 2)), estimate.interval(0.9)) < 0.98


def test_a_statistic_is_the_function_of_each_sample(model, measurement):
    posterior = model.solve(measurement[0])
    area = posterior.statistic(lambda x: (x > 128).sum(), samples=20, seed=3)
    np.testing.assert_array_equal(area.values, (posterior.sample(20, seed=3) > 128).sum((1, 2)))


def test_estimates_summarise_their_values():
    estimate = Estimate(np.arange(1.0, 20), axis=0)
    assert estimate.mean == 10
    assert estimate.interval(0.8) == pytest.approx((2, 18))
    assert estimate.probability_above(15) == pytest.approx(4 / 19)
    with pytest.raises(dawnsi.InputError, match="200 samples"):
        estimate.interval(0.99)


@pytest.mark.parametrize("noise", ["0%", "1%", "5%", "20%"])
def test_valid_data_is_not_refused(model, truth, noise):
    assert "refused" not in statuses(model, dawnsi.simulate(truth, model.operator, noise))


def test_a_wrong_psf_is_refused(model, truth):
    narrow = dawnsi.simulate(truth, "blur:sigma=1,boundary=periodic", "1%")
    assert np.mean(statuses(model, narrow) == "refused") >= 0.95
    with pytest.raises(dawnsi.NotApplicableError, match="operator may be wrong"):
        model.solve(narrow)


@pytest.mark.parametrize("factor", [255, 1 / 255])
def test_wrong_units_are_refused_with_both_ranges(model, measurement, factor):
    assert set(statuses(model, factor * measurement)) == {"refused"}
    scaled = factor * measurement[0]
    with pytest.raises(
        dawnsi.NotApplicableError, match=re.escape(f"{scaled.max():.4g}") + ".* from 0 to 255"
    ):
        model.solve(scaled)


def test_noise_beyond_the_trained_range_is_refused(model, truth):
    with pytest.raises(dawnsi.NotApplicableError, match="trained range of 0-20%"):
        model.solve(dawnsi.simulate(truth[:9], model.operator, "50%"))


def test_understated_noise_is_refused(model, measurement):
    with pytest.raises(dawnsi.NotApplicableError, match="larger than stated"):
        model.solve(measurement[0], "1%")


def test_overstated_noise_widens_the_error_bars(model, truth):
    posterior = model.solve(dawnsi.simulate(truth[:50], model.operator, "2%"), "6%")
    assert all("less than stated" in verdict.reason for verdict in posterior.verdicts)
    assert covered(truth[:50], posterior.interval(0.9)) > 0.88


def test_a_result_that_rings_is_refused(model, truth):
    grain = dawnsi.simulate(np.random.default_rng(0).normal(0, 12, (20, 24, 24)), Blur(1), 0)
    measurement = dawnsi.simulate(truth[:20], model.operator, "0.2%") + grain
    with pytest.raises(dawnsi.NotApplicableError, match="rings"):
        model.solve(measurement)


def test_one_odd_item_is_flagged_and_the_rest_kept(model, measurement):
    batch = measurement[:5].copy()
    batch[2] *= 255
    posterior, kept = model.solve(batch), [0, 1, 3, 4]
    assert [v.status == "refused" for v in posterior.verdicts] == [False, False, True, False, False]
    assert posterior.verdict.status == "refused"
    areas = posterior.statistic(np.sum, samples=2).values
    for result in (
        posterior.mean,
        posterior.std,
        *posterior.interval(),
        posterior.sample(2),
        areas,
    ):
        assert np.isnan(result[2]).all()
        assert np.isfinite(result[kept]).all()
    np.testing.assert_allclose(posterior.mean[kept], model.solve(batch[kept]).mean, atol=0.5)
    assert np.isfinite(model.solve(batch, force=True).mean).all()


def test_a_small_mismatch_widens_the_error_bars(model, truth):
    matched, off = (
        model.solve(dawnsi.simulate(truth, f"blur:sigma={width},boundary=periodic", "0.5%"))
        for width in (2, 1.7)
    )
    widened = np.array([verdict.status == "widened" for verdict in off.verdicts])
    assert widened.mean() > 0.5
    assert all((v.widening > 1.02) for v in off.verdicts if v.status == "widened")
    assert rms(off.std[widened]) > 1.1 * rms(matched.std[widened])
    assert covered(truth[widened], [bound[widened] for bound in off.interval(0.9)]) > 0.85
