import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from signals import discs, rms

import dawnsi
from dawnsi.io.model_file import FORMAT_VERSION
from dawnsi.layout import Layout
from dawnsi.operators import Blur, Radon
from dawnsi.training import Budget, Examples

FIXTURES = Path(__file__).parent / "fixtures"


def test_the_network_beats_the_gaussian_prior(model, truth, measurement):
    linear = dawnsi.train(discs(2000), model.operator, steps=1)
    assert rms(model.solve(measurement).mean - truth) < 0.9 * rms(
        linear.solve(measurement).mean - truth
    )


def test_a_run_in_steps_repeats_and_leaves_the_global_seed_alone():
    before = torch.get_rng_state()
    first, again, other = (
        dawnsi.train(discs(40), Blur(1), steps=5, seed=seed, device="cpu").method.state_dict()
        for seed in (1, 1, 2)
    )
    assert all(torch.equal(first[name], again[name]) for name in first)
    assert not torch.equal(first["encoder.head.weight"], other["encoder.head.weight"])
    assert torch.equal(before, torch.get_rng_state())


def test_a_budget_in_minutes_keeps_time_for_calibration(monkeypatch):
    monkeypatch.setattr(Budget, "elapsed", lambda self: 15.0)
    # Ten steps a second since second 5 afford 550 in the minute, of which 50 are kept back.
    assert Budget(minutes=1).spent(100, began=5, reserve=lambda steps: 50) == pytest.approx(0.2)


def test_a_tiny_set_is_not_overfitted(truth, measurement, model):
    short, long = (
        dawnsi.train(discs(12), model.operator, steps=steps).solve(measurement, force=True)
        for steps in (1, 500)
    )
    assert rms(long.mean - truth) < 1.02 * rms(short.mean - truth)
    lower, upper = long.interval(0.9)
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.8


@pytest.mark.parametrize(("number", "side"), [(200, 8), (3, 160)])
def test_held_out_pixels_are_never_trained_on(number, side):
    unique = np.arange(number * side**2).reshape(number, 1, side, side)
    examples = Examples(list(unique))
    parts = examples.split(examples.patch_shape(Blur(1)), np.random.default_rng(0))
    training, held_out = (np.concatenate([x.ravel() for x in part.signals]) for part in parts)
    assert 0 < len(held_out) < len(training)
    np.testing.assert_array_equal(np.sort(np.r_[training, held_out]), unique.ravel())


@pytest.mark.parametrize(("gain", "offset"), [(3900, 100), (2000, -1024), (0.03, 100), (1e-9, 0)])
def test_units_do_not_matter(gain, offset):
    def solved(convert):
        signals = convert(discs(60) / 255)
        model = dawnsi.train(signals[:50], Blur(2), steps=10)
        return model.solve(dawnsi.simulate(signals[50:], Blur(2), "5%"))

    plain, scaled = solved(lambda x: x), solved(lambda x: gain * x + offset)
    assert rms((scaled.mean - offset) / gain - plain.mean) < 0.03 * rms(plain.std)
    assert rms(scaled.std / gain / plain.std - 1) < 0.03
    np.testing.assert_allclose(scaled.noise / gain, plain.noise, rtol=0.01)


def test_ct_reconstructs_in_ct_numbers():
    images = discs(210, (24, 40)) * 8.0 - 1024
    model = dawnsi.train(images[:200], Radon(45), steps=60)
    sinograms = dawnsi.simulate(images[200:], Radon(45), "10%")
    posterior = model.solve(sinograms)
    plain = model.operator.filtered_back_projection(torch.tensor(sinograms)[:, None])[:, 0].numpy()
    assert rms(posterior.mean - images[200:]) < 0.7 * rms(plain - images[200:])
    with pytest.raises(dawnsi.InputError, match="Transpose"):
        model.solve(sinograms[0].T)


@pytest.mark.parametrize(
    ("shape", "axes"), [((17, 19), "YX"), ((17, 19, 3), "YXC"), ((45,), "X"), ((5, 7, 9), "ZYX")]
)
def test_odd_shapes_come_back_alike(shape, axes):
    signals = discs(32, shape)
    model = dawnsi.train(signals[:30], Blur(1), steps=3, axes="S" + axes)
    measurement = dawnsi.simulate(signals[30:], Blur(1), axes="S" + axes)
    one, many = model.solve(measurement[0]), model.solve(measurement)
    assert one.mean.shape == one.std.shape == one.interval()[0].shape == shape
    assert one.sample(4).shape == (4, *shape)
    assert many.sample(4).shape == (2, 4, *shape)
    assert np.isfinite(many.sample(4)).all()


def test_an_open_border_does_not_ring_and_is_less_certain():
    psf = np.tril(np.ones((7, 7)))
    model = dawnsi.train(list(discs(300, (48, 48))), Blur(psf=psf), "0-5%", steps=200)
    rows, columns = np.indices((106, 86))
    scene = 30 + rows + 1.2 * columns
    measurement = Blur(psf=psf).observe(torch.tensor(scene)[None, None])[0, 0].numpy()
    posterior = model.solve(measurement + np.random.default_rng(0).normal(0, 2, measurement.shape))
    border = np.pad(np.zeros((96, 76), bool), 2, constant_values=True)
    assert rms((posterior.mean - scene[3:-3, 3:-3])[border]) < 4
    assert posterior.std[border].mean() > 1.1 * posterior.std[~border].mean()


@pytest.mark.parametrize("noise", [0, "1%"])
@pytest.mark.parametrize(("background", "spot"), [(0, 0), (120, 120), (0, 255)])
def test_plain_scenes_give_finite_results(model, background, spot, noise):
    scene = np.full((24, 24), background)
    scene[10, 10] = spot
    posterior = model.solve(dawnsi.simulate(scene, model.operator, noise))
    assert np.isfinite([posterior.std, *posterior.interval(), *posterior.sample(2)]).all()
    assert np.median(posterior.mean) == pytest.approx(background, abs=5)


def test_a_tensor_gives_a_tensor(model, measurement):
    posterior = model.solve(torch.tensor(measurement[0], requires_grad=True))
    for result in (posterior.mean, posterior.std, posterior.interval()[0], posterior.sample(1)):
        assert isinstance(result, torch.Tensor)
    np.testing.assert_array_equal(posterior.mean, model.solve(measurement[0]).mean)


def test_editing_the_mean_leaves_the_intervals_alone(model, measurement):
    posterior = model.solve(measurement[0])
    before = posterior.interval()
    posterior.mean /= 255
    np.testing.assert_array_equal(posterior.interval(), before)


def test_samples_depend_on_the_seed_and_not_on_the_batch(model, measurement):
    one, many = model.solve(measurement[0]), model.solve(measurement[:9])
    tolerance = 0.02 * rms(one.std)
    assert rms(one.sample(200, seed=5)[:3] - many.sample(3, seed=5)[0]) < tolerance
    assert rms(one.sample(3, seed=5) - one.sample(3, seed=6)) > rms(one.std)


@pytest.mark.parametrize("noise", ["auto", "5%"])
def test_the_noise_is_reported_in_the_users_units(model, truth, measurement, noise):
    sigma = 0.05 * np.ptp(dawnsi.simulate(truth, model.operator, 0), axis=(1, 2))
    assert np.mean(model.solve(measurement, noise).noise / sigma) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (np.full((24, 24), np.nan), "all its values are NaN"),
        (np.full((24, 24), np.inf), "576 infinite"),
        (np.zeros((24, 24), complex), "complex"),
        (np.zeros((0, 24, 24)), "empty"),
        (np.zeros((24, 24, 3)), "1 channel"),
        ("b.npy", "a path"),
        (np.zeros(24), "--axes"),
        (np.broadcast_to(np.uint8(0), (40_000, 40_000)), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_measurements_name_the_cause(model, bad, cause):
    with pytest.raises(dawnsi.InputError, match=cause):
        model.solve(bad)


def test_solve_checks_the_operator_against_the_model(model, measurement):
    same = dawnsi.solve(measurement[0], Blur(2, boundary="periodic"), model=model)
    np.testing.assert_array_equal(same.mean, model.solve(measurement[0]).mean)
    with pytest.raises(dawnsi.InputError, match="trained for blur:sigma=2"):
        dawnsi.solve(measurement[0], Blur(3), model=model)


@given(st.permutations("SYXC"), st.integers(2, 4))
def test_layouts_round_trip(letters, length):
    axes = "".join(letter for letter in letters if letter in "YXSC"[:length])
    array = np.arange(np.prod(range(2, 2 + length))).reshape(*range(2, 2 + length))
    layout = Layout.of(array.shape, axes)
    assert layout.to_batch(array).shape[1] == (array.shape[axes.index("C")] if "C" in axes else 1)
    np.testing.assert_array_equal(layout.from_batch(layout.to_batch(array)), array)


class TestModelFile:
    def test_it_round_trips(self, model, model_file, measurement):
        loaded = dawnsi.load(model_file, "cpu")
        assert loaded.metadata == loaded.metadata.model_validate_json(
            model.metadata.model_dump_json()
        )
        before, after = model.solve(measurement[:3]), loaded.solve(measurement[:3])
        np.testing.assert_array_equal(before.interval(), after.interval())
        np.testing.assert_array_equal(before.sample(2, 0), after.sample(2, 0))

    @pytest.mark.parametrize("name", sorted(path.stem for path in FIXTURES.glob("*.json")))
    def test_each_format_still_opens_and_solves_alike(self, name):
        expected = json.loads((FIXTURES / f"{name}.json").read_text())
        posterior = dawnsi.load(FIXTURES / f"{name}.safetensors").solve(expected["measurement"])
        found = {
            "mean": posterior.mean,
            "std": posterior.std,
            "upper": posterior.interval(0.9)[1],
            "sample": posterior.sample(1, seed=0)[0],
        }
        for name, values in found.items():
            assert rms(values - np.array(expected[name])) < 0.03 * rms(posterior.std), name

    def test_every_format_has_its_fixture(self):
        for version in range(1, FORMAT_VERSION + 1):
            with safetensors.safe_open(FIXTURES / f"format-{version}.safetensors", "pt") as file:
                assert json.loads(file.metadata()["dawnsi"])["format_version"] == version

    def test_nothing_is_overwritten_unasked(self, model, tmp_path):
        (path := tmp_path / "model.safetensors").write_text("precious")
        with pytest.raises(dawnsi.InputError, match="already exists"):
            model.save(path)
        assert path.read_text() == "precious"
        model.save(path, overwrite=True)
        assert dawnsi.load(path).info() == model.info()

    @pytest.mark.parametrize("kept", [0, 5, 500, -100])
    def test_a_truncated_file_is_named(self, model_file, tmp_path, kept):
        (path := tmp_path / "cut.safetensors").write_bytes(model_file.read_bytes()[:kept])
        with pytest.raises(dawnsi.InputError, match="truncated"):
            dawnsi.load(path)

    @pytest.mark.parametrize(
        "change", [{"format_version": 99}, {"operator": {"name": "os.system", "settings": {}}}]
    )
    def test_an_unknown_model_asks_for_an_upgrade(self, model_file, tmp_path, change):
        with safetensors.safe_open(model_file, "pt") as file:
            metadata = json.loads(file.metadata()["dawnsi"]) | change
        tensors, path = safetensors.torch.load_file(model_file), tmp_path / "new.safetensors"
        safetensors.torch.save_file(tensors, path, {"dawnsi": json.dumps(metadata)})
        with pytest.raises(dawnsi.InputError, match="Upgrade"):
            dawnsi.load(path)
