"""A camera's noise and defects, found in the measurement with no option."""

import numpy as np
import pytest
import skimage.data
import skimage.transform
import torch
from conftest import summary
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from signals import covered, discs, rms

import dawnsi
from dawnsi.noise import Correlation, anscombe
from dawnsi.noise.plateaus import Plateaus

SCENE = 20 + 0.8 * skimage.data.astronaut()[20:180, 130:290, 1]
CELLS = ndimage.gaussian_filter(discs(1, (160, 160), seed=3)[0] / 255, 1.5)
ROWS, COLUMNS = np.indices(SCENE.shape)
FOUND = ("correlation", "row_noise", "column_noise", "padded", "clipped")
BLURS = {"identity": 0, "blur:sigma=1.5": 1.5}


def white(std, shape=SCENE.shape, seed=0):
    return np.random.default_rng(seed).normal(0, std, shape)


def correlated(std, width, shape=SCENE.shape):
    noise = ndimage.gaussian_filter(white(1, shape), width, mode="wrap")
    return std * noise / noise.std()


def measured(operator, std, scene=SCENE):
    return ndimage.gaussian_filter(scene, BLURS[operator]) + white(std, scene.shape)


def holds(truth, posterior, where=...):
    lower, upper = posterior.interval(0.9)
    return 0.83 < covered(truth[where], (lower[where], upper[where])) < 0.97


@pytest.mark.parametrize("operator", BLURS)
@pytest.mark.parametrize("name", ["astronaut", "brick", "coins", "grass", "text"])
def test_a_sound_picture_has_no_defects(name, operator):
    picture = np.atleast_3d(getattr(skimage.data, name)())[:160, 100:300, 0].astype(float)
    found = dawnsi.solve(measured(operator, 6, picture).round(), operator, method="wiener")
    assert {key: found.details[key] for key in FOUND} == dict.fromkeys(FOUND, 0)


def test_the_flat_background_of_a_blurred_drawing_is_no_padding():
    b = ndimage.gaussian_filter(255 * skimage.data.shepp_logan_phantom()[::2, ::2], 1.5).round()
    assert dawnsi.solve(b, "blur:sigma=1.5", method="wiener").details["padded"] == 0


def test_a_drawing_without_noise_is_neither_padded_nor_clipped():
    found = dawnsi.solve(discs(1, (96, 96))[0], "identity", method="tv")
    assert found.details["padded"] == found.details["clipped"] == 0


@pytest.mark.parametrize("method", [None, "tv"])
@pytest.mark.parametrize("operator", BLURS)
@pytest.mark.parametrize(
    ("kept", "value"),
    [
        ((ROWS > 24) & (ROWS < 135), 0),
        ((ROWS >= 2) & (COLUMNS < 157), 0),
        (np.hypot(ROWS - 80, COLUMNS - 80) < 70, 111),
        (abs(COLUMNS - 60 - 0.3 * ROWS) < 55, 255),
    ],
    ids=["letterbox", "border", "disc", "wedges"],
)
def test_padding_changes_little_beside_it(kept, value, operator, method):
    b = measured(operator, 5)
    whole, found = (dawnsi.solve(x, operator, method=method) for x in (b, np.where(kept, b, value)))
    assert found.details["padded"] == pytest.approx(np.sum(~kept), rel=0.01)
    assert found.noise == pytest.approx(whole.noise, rel=0.08)
    assert rms((found.mean - SCENE)[kept]) < 1.1 * rms((whole.mean - SCENE)[kept])
    assert np.median(found.mean[~kept]) == pytest.approx(value, abs=1e-3)
    if found.std is not None:
        assert holds(SCENE, found, kept)
        assert np.median(found.std[~kept]) > 0.9 * SCENE.std()


def test_the_corners_of_a_turned_picture_are_padding():
    blur = "blur:sigma=1.5"
    b, truth, share = (
        skimage.transform.rotate(x, 17, clip=False)
        for x in (measured(blur, 2), SCENE, 0 * SCENE + 1)
    )
    inside = share > 0.999
    error = dawnsi.solve(b, blur, method="tv").mean - truth
    interior = ndimage.binary_erosion(inside, iterations=4)
    assert rms(error[inside & ~interior]) < 1.5 * rms(error[interior])
    assert rms(error[inside]) < rms((b - truth)[inside])


def test_the_padding_of_a_volume_is_found():
    volume = 100 + white(5, (24, 32, 40))
    kept = np.indices(volume.shape)[2] > np.indices(volume.shape)[0]
    found = dawnsi.solve(volume * kept, "identity", method="tv", axes="ZYX")
    assert found.noise == pytest.approx(5, rel=0.1)
    assert found.mean[kept].min() > 85


@given(st.integers(8, 20), st.integers(1, 20), st.integers(0, 2**16))
def test_padding_is_runs_of_its_value_and_no_chance_pixel(length, width, seed):
    values = np.random.default_rng(seed).integers(1, 9, (1, 32, 32))
    values[0, :length, :width] = values[0, 28, 28] = 0
    padded = Plateaus(padding=0).padded(values)
    assert padded.sum() == padded[0, :length, :width].sum() == length * width


def test_clipped_values_are_bounds():
    truth = 1.7 * SCENE - 50
    b = (truth + white(10)).clip(0, 255).round().astype(np.uint8)
    found = dawnsi.solve(b, "identity")
    assert found.details["clipped"] == np.sum((b == 0) | (b == 255))
    assert found.noise == pytest.approx(10, rel=0.1)
    assert holds(truth, found, (truth > 20) & (truth < 235))
    at_the_bound = abs(truth - 255) < 5
    assert np.mean((b - truth)[at_the_bound]) < -3
    assert abs(np.mean((found.mean - truth)[at_the_bound])) < 2


def test_the_bounds_reach_the_peak_of_a_saturated_spot():
    truth = 200 + 5 * SCENE + 12000 * np.exp(-((ROWS - 90) ** 2 + (COLUMNS - 40) ** 2) / 20)
    counts = np.random.default_rng(0).poisson(ndimage.gaussian_filter(truth, 1.5)).clip(max=4095)
    upper = dawnsi.solve(counts, "blur:sigma=1.5").interval(0.9)[1]
    assert truth[90, 40] < upper[90, 40] < 3 * truth[90, 40]


@pytest.mark.parametrize("width", [0.5, 0.7, (0, 0.7)], ids=str)
@pytest.mark.parametrize("operator", BLURS)
def test_correlated_noise_is_measured_and_covered(operator, width):
    truth = 0.8 * skimage.data.astronaut()[:224, 100:356, 1]
    noise = correlated(12, width, truth.shape)
    b = ndimage.gaussian_filter(truth, BLURS[operator]) + noise
    found = dawnsi.solve(b, operator)
    neighbours = np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1]
    assert found.details["correlation"] == pytest.approx(neighbours, abs=0.06)
    assert found.noise == pytest.approx(12, rel=0.1)
    assert rms(found.mean - truth) < 0.75 * rms(b - truth)
    assert 0.85 < covered(truth, found.interval(0.9)) < 0.98


def test_the_correlation_model_is_that_of_filtered_noise():
    model = Correlation(0.5, 0.8, white=0)
    noise = correlated(1, (0.5, 0.8), (512, 512))
    found = [np.mean(noise * np.roll(noise, 1, axis)) for axis in (0, 1)]
    assert model.neighbours() == pytest.approx(found, abs=0.01)
    assert model.block_power().mean() == pytest.approx(1)
    mild = correlated(1, 0.5, (512, 512))
    kernel, factor = Correlation(0.5, 0.5, white=0).whitening()
    whitened = ndimage.convolve(mild, kernel, mode="wrap") / factor
    assert whitened.std() == pytest.approx(1, abs=0.06)
    assert abs(np.mean(whitened * np.roll(whitened, 1, 0))) < 0.04


@pytest.mark.parametrize("operator", BLURS)
def test_offsets_of_rows_and_columns_are_taken_off(operator):
    b = measured(operator, 4)
    stripes = white(6, (160, 1), seed=1) + white(3, 160, seed=2)
    plain, found = (dawnsi.solve(x, operator) for x in (b, b + stripes))
    assert found.details["row_noise"] == pytest.approx(6, rel=0.25)
    assert found.details["column_noise"] == pytest.approx(3, rel=0.25)
    added = rms(found.mean - SCENE) ** 2 - rms(plain.mean - SCENE) ** 2
    assert added < 0.4 * rms(stripes) ** 2
    assert holds(SCENE, found)


def test_bars_across_the_scene_are_no_offsets():
    bars = 100.0 * (ROWS // 5 % 2)
    assert dawnsi.solve(bars + white(5), "identity", method="tv").details["row_noise"] == 0


@pytest.mark.parametrize("height", [80, 60000])
def test_spikes_without_a_blur_leave_no_spots(height):
    truth = 200 * CELLS
    b = truth + white(8)
    b[7::20, 11::20] += height
    found = dawnsi.solve(b, "identity")
    assert found.details["hot_pixels"] > 0.8 * 64
    assert np.median(abs(found.mean - truth)[7::20, 11::20]) < 3


def test_single_photons_on_an_empty_background_are_no_spikes():
    b = 50.0 * np.random.default_rng(1).poisson(0.005, (160, 160)) + white(1)
    assert dawnsi.solve(b, "identity", method="wiener").details["hot_pixels"] == 0


def test_a_sharply_imaged_point_is_no_spike():
    stars = np.zeros((96, 96))
    stars[8::16, 8::16] = 1000
    found = dawnsi.solve(ndimage.gaussian_filter(stars, 0.6) + white(3, stars.shape), "identity")
    assert found.details["hot_pixels"] == 0


@pytest.mark.parametrize("rate", [0.2, 1, 5, 40])
def test_the_inverse_anscombe_transform_is_unbiased(rate):
    counts = torch.arange(200.0)
    mean = torch.tensor(stats.poisson.pmf(counts, rate)) @ anscombe.stabilised(counts).double()
    assert float(anscombe.expected_counts(mean)) == pytest.approx(rate, rel=0.03, abs=0.02)


@pytest.mark.parametrize(("peak", "gain", "offset"), [(1, 1, 0), (10, 4, 100), (200, 0.5, 0)])
def test_photon_noise_beats_the_best_gaussian_filter(peak, gain, offset):
    rate = peak * (SCENE / SCENE.max()) ** 2
    b = offset + gain * np.random.default_rng(0).poisson(rate)
    truth = offset + gain * rate
    found = dawnsi.solve(b, "identity")
    filtered = (ndimage.gaussian_filter(b * 1.0, width) for width in (0.7, 1, 1.5, 2, 3, 4))
    assert rms(found.mean - truth) < min(rms(x - truth) for x in filtered)
    assert found.details["gain"] == pytest.approx(gain, rel=0.15)
    assert found.mean.sum() == pytest.approx(b.sum(), rel=0.01)
    assert found.verdict.status == "ok"
    assert holds(truth, found)
    assert 0.8 < rms(found.sample(8, seed=0) - found.mean) / rms(found.std) < 1.5


@pytest.mark.parametrize("method", [None, "tv", "wiener", "cgls"])
def test_counts_give_no_negative_result(method):
    stars = np.full((64, 64), 0.3)
    stars[10::20, 12::20] = 3000
    counts = np.random.default_rng(0).poisson(ndimage.gaussian_filter(stars, 1.5))
    found = dawnsi.solve(counts, "blur:sigma=1.5", method=method)
    assert found.mean.min() >= 0
    assert found.std is None or found.interval(0.99)[0].min() >= 0


def test_richardson_lucy_survives_a_large_offset():
    blur = "blur:sigma=1.5"
    b = measured(blur, 2)
    plain, lifted = (dawnsi.solve(b + x, blur, method="richardson-lucy").mean - x for x in (0, 1e5))
    assert rms(lifted - SCENE) < 1.05 * rms(plain - SCENE)


def test_tiles_meet_the_same_defects():
    b = (1.4 * SCENE + white(6) + white(5, (160, 1), seed=1)).clip(max=255) * (COLUMNS > 20)
    whole, tiled = (dawnsi.solve(b, "identity", tile=side) for side in (None, 128))
    assert tiled.details == whole.details
    assert rms(tiled.mean - whole.mean) < 0.1 * np.median(whole.std)
    assert rms(tiled.sample(1, seed=0) - whole.sample(1, seed=0)) < 0.1 * rms(whole.std)


def test_each_picture_of_a_stack_has_its_own_defects_and_they_are_reported(run):
    b = SCENE + white(5)
    np.save("stack.npy", [b, b * (ROWS >= 10), b + white(6, (160, 1), seed=1)])
    printed = run("solve stack.npy --operator identity --method tv -o out")
    items = summary()["measurements"]
    assert [item["padded"] for item in items] == [0, 1600, 0]
    assert [item["row_noise"] > 0 for item in items] == [False, False, True]
    assert "padding, taken as missing and left as it was: 1,600" in printed


def star_field(width, sky, scale=1):
    rng = np.random.default_rng(0)
    stars = np.zeros((256, 256))
    stars[*rng.integers(5, 251, (2, 100))] = scale * 10 ** rng.uniform(2.3, 4, 100)
    blurred = ndimage.gaussian_filter(stars, width)
    return stars, blurred + sky, np.random.default_rng(1).poisson(blurred + sky)


@pytest.mark.parametrize("method", [None, "tv", "wiener", "cgls", "richardson-lucy"])
@pytest.mark.parametrize(("sky", "scale"), [(0, 0.1), (2, 1)])
def test_counts_keep_their_light_and_are_not_negative(method, sky, scale):
    stars, _, counts = star_field(1.5, sky, scale)
    found = dawnsi.solve(counts, "blur:sigma=1.5", method=method)
    assert found.mean.min() >= 0
    assert np.sum(found.mean - sky) == pytest.approx(stars.sum(), rel=0.06)


@pytest.mark.parametrize("width", [0.4, 0.5, 0.6])
def test_undersampled_stars_are_neither_noise_nor_hot_pixels(width):
    stars, truth, counts = star_field(width, 100)
    found = dawnsi.solve(counts, "identity")
    assert rms(found.mean - truth) < 0.6 * rms(counts - truth)
    assert np.sum(found.mean - 100) == pytest.approx(stars.sum(), rel=0.06)


@pytest.mark.parametrize(("width", "lines"), [(0.7, 70), (1, 70), (1.5, 30)])
@pytest.mark.parametrize("std", [5, 30])
def test_spectral_lines_are_no_offsets(width, lines, std):
    rng = np.random.default_rng(0)
    spectrum = np.zeros(256)
    spectrum[rng.integers(5, 250, lines)] = rng.uniform(50, 500, lines)
    b = ndimage.gaussian_filter1d(spectrum, width) + white(std, (128, 256))
    assert dawnsi.solve(b, "identity", method="wiener").details["column_noise"] < std / 4


def test_stated_noise_leaves_lines_and_single_pixels_alone():
    b = SCENE + white(5) + white(6, (160, 1), seed=1)
    b[10, 150] += 5000
    found = dawnsi.solve(b, "identity", method="tv", noise=5)
    assert found.details["row_noise"] == found.details["hot_pixels"] == 0
    assert found.mean[10, 150] > 4000


@pytest.mark.parametrize("name", ["checkerboard", "logo"])
def test_clean_graphics_come_back_as_they_are(name):
    picture = np.atleast_3d(getattr(skimage.data, name)())[:200, :200, 0]
    assert rms(dawnsi.solve(picture, "identity").mean - picture) < 0.5
