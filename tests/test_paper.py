"""The paper's methods, against its equations and against exact answers."""

import numpy as np
import pytest
import torch
from signals import discs, rms

import dawnsi
from dawnsi.experiments import duathlon
from dawnsi.flow import runge_kutta, stochastic_heun
from dawnsi.methods.paper.diffusion import _ALPHA_BAR, Diffusion, DiffusionSettings
from dawnsi.methods.paper.flows import PaperDawn, PaperSettings
from dawnsi.methods.paper.unrolled import Unrolled, UnrolledSettings
from dawnsi.operators import Blur, Identity, Radon
from dawnsi.training import Batch, Schedule

BLUR = Blur(1, boundary="periodic")
FLOW = {"widths": (8, 8), "blocks": 1, "steps": 2, "samples": 4}
TINY = {
    "dawn": {"encoder.widths": (8, 8), "velocity.widths": (8, 8)},
    "dawn-paper": FLOW,
    "daw": FLOW,
    "diffusion": FLOW | {"steps": 10},
    "unrolled": {"scales": 1},
}


def tiny(method, operator=BLUR, steps=3, signals=None, **changes):
    signals = discs(60, (10, 12)) if signals is None else signals
    settings = TINY.get(method, FLOW) | changes
    return dawnsi.train(signals, operator, steps=steps, method=method, settings=settings)


@pytest.mark.parametrize("operator", [Blur(1), Radon(12)], ids=str)
@pytest.mark.parametrize("method", TINY)
def test_the_papers_methods_train_save_and_solve_on_blur_and_ct(method, operator, tmp_path):
    model = tiny(method, operator)
    model.save(path := tmp_path / "model.safetensors")
    measurement = dawnsi.simulate(discs(3, (10, 12), seed=1), operator)
    many = model.solve(measurement, force=True)
    one = dawnsi.load(path).solve(measurement[0], force=True)
    assert rms(one.mean - many.mean[0]) < 0.02 * one.mean.std()
    if method == "unrolled":
        assert one.std is None
        with pytest.raises(dawnsi.InputError, match="only a mean"):
            one.interval()
    else:
        assert rms(one.sample(3, seed=1) - many.sample(3, seed=1)[0]) < 0.05 * rms(one.std)


@pytest.mark.parametrize("method", ["dawn-paper", "daw", "unrolled"])
def test_training_lowers_the_error(method):
    truth = discs(20, (10, 12), seed=1)
    measurement = dawnsi.simulate(truth, BLUR)
    before, after = (
        rms(tiny(method, steps=steps).solve(measurement, force=True).mean - truth)
        for steps in (1, 200)
    )
    assert after < 0.9 * before


@pytest.mark.parametrize(
    ("kind", "settings", "published"),
    [
        (PaperDawn, PaperSettings(channels=1, patch=(28, 28)), 1_066_497),
        (PaperDawn, PaperSettings(channels=1, patch=(28, 28), noise_embedding=False), 1_038_398),
        (Diffusion, DiffusionSettings(channels=1, patch=(28, 28)), 1_360_712),
        (Unrolled, UnrolledSettings(channels=1, patch=(28, 28)), 2_089_887),
    ],
)
def test_mnist_networks_have_about_the_published_size(kind, settings, published):
    size = sum(weight.numel() for weight in kind(BLUR, settings).parameters())
    assert size == pytest.approx(published, rel=0.1)


def test_the_recipe_is_the_published_one():
    model = dawnsi.train(discs(8, (8, 8)), BLUR, steps=1, recipe="paper")
    expected = {"alpha": 1, "data_embedding": "adjoint", "antithetic": True, "steps": 100}
    expected |= {"samples": 32, "schedule.adam_rate": 1e-4, "schedule.muon_rate": 0}
    assert expected.items() <= model.settings.items()
    schedule = model.method.settings.schedule
    assert [schedule.rate(0, spent) for spent in (0, 0.5, 1)] == pytest.approx([1, 0.505, 0.01])
    assert Schedule().rate(100, 0.65) == pytest.approx(0.5)


@pytest.mark.parametrize("target", ["noisy", "clean"])
def test_the_loss_is_equation_14(target):
    settings = PaperSettings(channels=1, patch=(6, 6), alpha=3, misfit_target=target)
    method, signal, problem = PaperDawn(BLUR, settings), torch.randn(4, 1, 6, 6), {}
    noisy, ones = BLUR(signal) + torch.randn_like(signal), torch.ones(4)

    def velocity(x, time, sigma, encoded):
        problem.update(x=x, t=time[:, None, None, None])
        return x.sin()

    method.velocity = velocity
    loss = method.loss(Batch(signal, noisy, ones, ones, ones), 0, torch.Generator().manual_seed(0))
    x, t, twice = problem["x"], problem["t"], torch.cat([signal, signal])
    source = (x - t * twice) / (1 - t)
    torch.testing.assert_close(source[:4], -source[4:], atol=1e-4, rtol=0)
    v, b = twice - source, torch.cat([noisy, noisy]) if target == "noisy" else BLUR(twice)
    fitted = BLUR(x) + (1 - t) * BLUR(x.sin())
    expected = ((x.sin() - v).norm() / v.norm()) ** 2 + 3 * ((fitted - b).norm() / b.norm()) ** 2
    assert float(loss) == pytest.approx(float(expected), rel=1e-4)


def test_only_dawn_reads_the_noise_level():
    measurement = dawnsi.simulate(discs(1, (10, 12))[0], BLUR)
    for method in ("dawn-paper", "daw"):
        model = tiny(method)
        low, high = (model.solve(measurement, sigma, force=True).mean for sigma in (1, 20))
        assert np.array_equal(low, high) == (method == "daw")


def test_cgls_converges_to_the_least_squares_solution():
    blur, signal = Blur(0.6, boundary="periodic"), torch.randn(2, 1, 6, 6, dtype=torch.float64)
    settings = PaperSettings(channels=1, patch=(6, 6), data_embedding="cgls", cgls_steps=30)
    torch.testing.assert_close(PaperDawn(blur, settings).embed(blur(signal)), signal)


def test_an_encoder_can_be_taken_over_and_frozen(tmp_path):
    (first := tiny("daw")).save(path := tmp_path / "first.safetensors")
    for frozen in (True, False):
        second = tiny("dawn-paper", encoder_from=str(path), freeze_encoder=frozen)
        weights = (model.method.network.data_encoder[0].weight for model in (first, second))
        assert torch.equal(*weights) == frozen
    with pytest.raises(dawnsi.InputError, match="no data encoder of this size"):
        tiny("daw", encoder_from=str(path), widths=(4, 4))


def test_runge_kutta_is_fourth_order():
    start = torch.ones(1, dtype=torch.float64)
    coarse, fine = (
        abs(float(runge_kutta(lambda x, t: 2 * t * x, start, steps)) - np.e) for steps in (10, 20)
    )
    assert coarse / fine == pytest.approx(16, rel=0.15)


@pytest.mark.parametrize("sampler", ["ode", "sde"])
def test_both_samplers_give_an_exact_mixture(sampler):
    weights, means, std = torch.tensor([0.3, 0.7]), torch.tensor([-2.0, 1.5]), 0.4

    def velocity(x, t):
        variance, offset = (1 - t) ** 2 + (t * std) ** 2, x - t * means
        shares = (weights.log() - offset**2 / (2 * variance)).softmax(1)
        return (shares * (means + (t * std**2 - (1 - t)) / variance * offset)).sum(1, keepdim=True)

    start = torch.randn(40_000, 1)
    ode = runge_kutta(velocity, start, 25)
    sde = stochastic_heun(velocity, start, 50, lambda: torch.randn_like(start))
    assert (ode - sde).std() > 0.5
    found = {"ode": ode, "sde": sde}[sampler]
    for lobe, weight, mean in zip((found < -0.3, found >= -0.3), weights, means, strict=True):
        moments = (lobe.float().mean(), found[lobe].mean(), found[lobe].std())
        np.testing.assert_allclose(moments, (weight, mean, std), atol=0.012)


def test_diffusion_with_the_exact_denoiser_samples_its_prior_and_is_steered_by_data():
    def samples(guidance):
        method = Diffusion(Identity(), DiffusionSettings(channels=1, patch=(8,), guidance=guidance))
        method.limits.copy_(torch.tensor([-9, 9]).reshape(2, 1, 1))

        def denoise(x, time):  # for N(1, 0.5²)
            kept = _ALPHA_BAR[time][:, None, None]
            return 1 + kept.sqrt() / 4 / (kept / 4 + 1 - kept) * (x - kept.sqrt())

        method.denoise, white = denoise, torch.randn(100, 1, 8)
        with torch.no_grad():
            return method.draw(torch.full_like(white, 2), torch.ones(100), white)

    free = samples(0)
    assert (free.mean(), free.std()) == pytest.approx((1, 0.5), abs=0.05)
    assert samples(0.1).mean() == pytest.approx(2, abs=0.05)


def test_the_generator_learns_its_examples_and_does_not_solve():
    signals = np.random.default_rng(0).normal([10, 20, 30, 40], 3, (4000, 4))
    settings = {"network": "dense", "widths": (32, 32), "schedule.batch": 64, "steps": 8}
    model = dawnsi.train(signals, method="si", steps=500, axes="SX", settings=settings)
    generated = model.generate(2000)
    np.testing.assert_allclose(generated.mean(0), signals.mean(0), atol=0.6)
    np.testing.assert_allclose(generated.std(0), 3, rtol=0.15)
    with pytest.raises(dawnsi.InputError, match="Ask for 1 to"):
        model.generate(0)
    with pytest.raises(dawnsi.InputError, match="generate"):
        model.solve(signals[0])


def test_the_duathlons_closed_form_is_bayes_rule():
    rng = np.random.default_rng(0)
    races = duathlon.CENTRES[rng.integers(2, size=2_000_000)]
    races = races + duathlon.SPREAD * rng.standard_normal(races.shape)
    totals = races.sum(1) + duathlon.NOISE * rng.standard_normal(len(races))
    found = duathlon.lobes_of(races[abs(totals - 95) < 0.3])
    for lobe, exact in zip(found, duathlon.exact_posterior(95), strict=True):
        np.testing.assert_allclose(np.hstack(lobe), np.hstack(exact), atol=0.04)


def test_the_duathlons_posterior_is_learned():
    samples = duathlon.learned_samples(PaperDawn, {"alpha": 0})
    for total, found in zip(duathlon.TOTALS, samples, strict=True):
        pairs = zip(duathlon.lobes_of(found), duathlon.exact_posterior(total), strict=True)
        for lobe, exact in (pair for pair in pairs if pair[1].weight > 0.05):
            assert lobe.weight == pytest.approx(exact.weight, abs=0.03)
            assert (
                abs(np.r_[lobe.mean - exact.mean, lobe.std - exact.std]).max() < 0.05 * exact.std[0]
            )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"alfa": 1}, "no setting 'alfa'. Choose from: .*alpha"),
        ({"alpha": -1}, "Cannot set alpha"),
        ({"schedule.decay": "fast"}, "'linear', 'cosine' or 'none'"),
    ],
)
def test_bad_settings_name_the_cause(changes, cause):
    with pytest.raises(dawnsi.InputError, match=cause):
        tiny("daw", **changes)


def test_only_the_sampler_changes_after_training():
    model = tiny("daw")
    assert (model.adjusted(steps=7).settings["steps"], model.settings["steps"]) == (7, 2)
    with pytest.raises(dawnsi.InputError, match="samples, sampler, steps"):
        model.adjusted(alpha=0)
    with pytest.raises(dawnsi.InputError, match="only the size that it trained on, 10×12"):
        model.solve(np.zeros((20, 20)))
