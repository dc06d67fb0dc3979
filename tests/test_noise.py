import numpy as np
import pytest
import torch
from conftest import summary
from signals import discs

import dawnsi
from dawnsi.noise import Bands, Noise
from dawnsi.operators import Blur, Radon


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("5%", Noise(0.05, 0.05, True)),
        (" 0 - 20 % ", Noise(0, 0.2, True)),
        ("1%–5%", Noise(0.01, 0.05, True)),
        ("1e-3-5e-3", Noise(0.001, 0.005, False)),
        (".02", Noise(0.02, 0.02, False)),
        (1e-7, Noise(1e-7, 1e-7, False)),
        ((0, 3), Noise(0, 3, False)),
        ("Poisson", Noise(0, 0, False, (0, 0))),
        ("poisson:gain=0.5-2, read=1.5,offset=100", Noise(1.5, 1.5, False, (0.5, 2), 100)),
    ],
)
def test_levels_are_read(written, expected):
    assert Noise.parse(written) == expected
    assert Noise.parse(str(expected)) == expected


@pytest.mark.parametrize("written", ["", "loud", "-1", "2,5%", "5%-0.1", "20-5%", "nan", "1e999"])
def test_bad_levels_are_refused(written):
    with pytest.raises(dawnsi.InputError, match="noise"):
        Noise.parse(written)


@pytest.mark.parametrize("operator", [Blur(sigma=2), Radon(40)], ids=str)
def test_a_stated_level_is_the_std_in_the_users_units(operator):
    signals = discs(3, (96, 96)) * 8.0 - 1024
    clean = operator(torch.tensor(signals)[:, None])[:, 0].numpy()
    absolute = dawnsi.simulate(signals, operator, 7.5) - clean
    np.testing.assert_allclose(absolute.std((1, 2)), 7.5, rtol=0.03)
    share = dawnsi.simulate(signals, operator, "5%") - clean
    np.testing.assert_allclose(share.std((1, 2)), 0.05 * np.ptp(clean, axis=(1, 2)), rtol=0.03)


@pytest.mark.parametrize("sigma", [2.0, 30.0])
@pytest.mark.parametrize(
    "operator", [Blur(sigma=1.5), Blur(sigma=3, boundary="periodic"), Radon(120)], ids=str
)
def test_the_level_is_estimated_from_the_measurement(operator, sigma):
    sigma *= 5 if isinstance(operator, Radon) else 1
    margin = 2 * operator.scene_margin(2)[0]
    clean = operator.observe(
        torch.tensor(discs(30, (40 + margin, 40 + margin))[:, None] * 1.0)
    ).float()
    bands = Bands(operator, (40, 40), clean.device)
    ratios = bands.noise_level(bands.power(clean + sigma * torch.randn_like(clean))) / sigma
    assert ratios.mean() == pytest.approx(1, abs=0.05)
    assert ratios.std() < 0.04


def test_the_estimate_does_not_collapse_where_the_signal_reaches_every_band():
    smooth = Blur(sigma=0.6)(torch.tensor(discs(40, (48, 48))[:, None], dtype=torch.float32))
    clean = (radon := Radon(16, size=48))(smooth)
    bands = Bands(radon, (48, 48), clean.device)
    ratios = bands.noise_level(bands.power(clean + 20 * torch.randn_like(clean)))
    assert ratios.min() / 20 > 0.6


def test_photon_noise_is_counted_in_whole_photons():
    counts = dawnsi.simulate(np.full((200, 200), 112.0), "identity", "poisson:gain=4,offset=100")
    photons = (counts - 100) / 4
    np.testing.assert_allclose(photons, photons.round(), atol=1e-3)
    assert [photons.mean(), photons.var()] == pytest.approx([3, 3], rel=0.03)


@pytest.mark.parametrize("noise", ["auto", "poisson"])
@pytest.mark.parametrize(("gain", "read"), [(1, 0), (3, 9)])
def test_gain_and_read_noise_are_estimated(gain, read, noise):
    stated = f"poisson:gain={gain},read={read}"
    measurement = dawnsi.simulate(discs(1, (256, 256), seed=3)[0], Blur(2), stated)
    found = dawnsi.solve(measurement, Blur(2), method="wiener", noise=noise).details
    assert found["gain"] == pytest.approx(gain, rel=0.12)
    assert found["read"] == pytest.approx(read, abs=2.5)


def test_even_noise_is_not_taken_for_photons():
    measurement = dawnsi.simulate(discs(20, (96, 96)), Blur(1.5), "3%")
    assert not dawnsi.solve(measurement, Blur(1.5), method="cgls").details["gain"].any()


def test_error_bars_hold_in_the_dark_and_in_the_light_under_photon_noise():
    truth = discs(40, (48, 48), seed=1)
    model = dawnsi.train(discs(300, (48, 48))[:, 12:36, 12:36], "identity", "poisson", steps=120)
    lower, upper = model.solve(dawnsi.simulate(truth, "identity", "poisson:gain=3")).interval(0.9)
    for part in (truth < 50, truth > 180):
        assert np.mean(((lower <= truth) & (truth <= upper))[part]) == pytest.approx(0.9, abs=0.07)


def test_a_model_for_even_noise_widens_its_bars_for_photons(model):
    measurement = dawnsi.simulate(discs(1, (128, 128), seed=3)[0], model.operator, "poisson:gain=1")
    assert "grows with the signal" in model.solve(measurement).verdict.reason


def test_each_channel_reports_its_own_gain(run):
    scene = discs(1, (256, 256), seed=3)[0].astype(float)
    stains = [dawnsi.simulate(g * scene, Blur(2), f"poisson:gain={g}", seed=g) for g in (1, 20)]
    np.save("stains.npy", np.dstack(stains))
    printed = run("solve stains.npy --operator blur:sigma=2 --method cgls -o out")
    (item,) = summary()["measurements"]
    assert item["gain"] == pytest.approx([1, 20], rel=0.12)
    assert item["channel_noise"] == pytest.approx(np.sqrt(scene.mean()) * np.r_[1, 20], rel=0.05)
    assert len(item["steps"]) == 2
    assert f"gain, by channel: {item['gain'][0]:.3g}, {item['gain'][1]:.3g}" in printed
    found = dawnsi.solve(np.dstack(stains), Blur(2), method="cgls")
    assert found.details["gain"] == pytest.approx(item["gain"])


def test_a_verdict_names_its_channel():
    points = np.full((64, 64), 5.0)
    points[10::20, 12::20] = 2000
    scene = np.dstack([discs(1, (64, 64))[0], points])
    reason = dawnsi.solve(dawnsi.simulate(scene, Blur(1.5), 2), Blur(1.5)).verdict.reason
    assert "Channel 1: A few bright points" in reason
