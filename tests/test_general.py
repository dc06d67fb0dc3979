"""The models that come with dawnsi, families of operators, and fine-tuning."""

import numpy as np
import pytest
import skimage.data
import torch
from conftest import summary
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from signals import covered, discs, rms

import dawnsi
from dawnsi.noise import mask_hot_pixels
from dawnsi.operators import Blur, Radon, psfs
from dawnsi.pretrained import GENERAL

PHOTOGRAPH = skimage.data.astronaut()[40:168, 160:288]
SHAKE = psfs.motion(6, np.random.default_rng(7))
SLICE = skimage.data.shepp_logan_phantom().reshape(100, 4, 100, 4).mean((1, 3))


def test_the_files_are_small():
    assert all(path.stat().st_size <= 5_000_000 for path in GENERAL.values())


@given(st.sampled_from(list(psfs.KINDS)), st.floats(1, 15), st.integers(0, 99))
def test_random_psfs_are_odd_and_positive_and_within_their_radius(kind, radius, seed):
    kernel = psfs.KINDS[kind](radius, np.random.default_rng(seed))
    assert kernel.shape[0] % 2 == 1
    assert kernel.min() >= 0
    assert psfs.rms_radius(kernel) < 1.5 * radius


@pytest.mark.parametrize("truth", [PHOTOGRAPH, PHOTOGRAPH[..., 1]], ids=["colour", "grey"])
@pytest.mark.parametrize("operator", [Blur(psf=SHAKE), Blur(1.5), "identity"], ids=str)
def test_a_photograph_beats_tv_with_bars_that_hold(truth, operator):
    b = dawnsi.simulate(truth, operator, "4%")
    found = dawnsi.solve(b, operator)
    assert rms(found.mean - truth) < rms(dawnsi.solve(b, operator, method="tv").mean - truth)
    assert covered(truth, found.interval(0.9)) == pytest.approx(0.9, abs=0.06)
    assert rms(found.sample(2, seed=0) - found.mean) == pytest.approx(rms(found.std), rel=0.2)


def test_a_sparse_scan_beats_fbp_with_bars_that_hold():
    b = dawnsi.simulate(SLICE, Radon(30), "1%")
    found = dawnsi.solve(b, Radon(30))
    assert rms(found.mean - SLICE) < 0.5 * rms(
        dawnsi.solve(b, Radon(30), method="fbp").mean - SLICE
    )
    assert covered(SLICE, found.interval(0.9)) > 0.82


@pytest.mark.parametrize(("gain", "offset"), [(1 / 255, 0), (15, 100), (8, -1024), (1e-4, 100)])
@pytest.mark.parametrize("ct", [False, True])
def test_units_do_not_matter(ct, gain, offset):
    truth, operator = (
        (255 * SLICE[::2, ::2], Radon(20)) if ct else (PHOTOGRAPH[:48, :48, 1] * 1.0, Blur(1))
    )
    plain, scaled = (
        dawnsi.solve(dawnsi.simulate(x, operator, 2 * unit), operator)
        for x, unit in ((truth, 1), (gain * truth + offset, gain))
    )
    assert rms((scaled.mean - offset) / gain - plain.mean) < 0.3 * rms(plain.std)
    assert rms(scaled.std / gain) == pytest.approx(rms(plain.std), rel=0.1)


def test_two_stains_are_solved_one_by_one():
    b = dawnsi.simulate(PHOTOGRAPH[:40, :40, :2] * [1, 100], Blur(1), 1)
    both, second = dawnsi.solve(b, Blur(1)), dawnsi.solve(b[..., 1], Blur(1))
    np.testing.assert_allclose(both.interval()[1][..., 1], second.interval()[1], rtol=1e-4)
    assert both.sample(3).shape == (3, 40, 40, 2)


@pytest.mark.parametrize(("background", "spot"), [(0, 0), (120, 120), (0, 255)])
def test_plain_scenes_give_finite_results(background, spot):
    scene = np.full((33, 33), background)
    scene[10, 10] = spot
    found = dawnsi.solve(dawnsi.simulate(scene, Blur(1), 0), Blur(1))
    assert np.isfinite([found.std, *found.interval(), *found.sample(1)]).all()
    assert np.median(found.mean) == pytest.approx(background, abs=1)


def test_a_real_shot_is_not_refused(run):
    """Its PSF is a little off, its highlights are cut, and it has 8 bits."""
    true = psfs.perturbed(SHAKE, 0.03, np.random.default_rng(0))
    scene = 1.15 * skimage.data.camera()[60:220, 160:320]
    shot = dawnsi.simulate(scene, Blur(psf=true), 1.5)[16:-16, 16:-16]
    Image.fromarray(shot.round().clip(0, 255).astype(np.uint8)).save("shot.png")
    Image.fromarray((255 * SHAKE / SHAKE.max()).astype(np.uint8)).save("kernel.png")
    assert "general-blur" in run(
        "solve shot.png --operator blur:psf=kernel.png --format npy -o out"
    )
    truth = scene[16:-16, 16:-16]
    assert rms(np.load("out/mean.npy") - truth) < 0.5 * rms(shot - truth)
    assert covered(truth, (np.load("out/lower.npy"), np.load("out/upper.npy"))) > 0.82
    assert summary()["verdict"]["status"] != "refused"


@pytest.mark.parametrize(
    ("spec", "cause"), [("blur:sigma=12", "RMS radius"), ("mask:missing=0.3", "--method tv")]
)
def test_what_no_general_model_serves_is_named(spec, cause):
    with pytest.raises(dawnsi.InputError, match=cause):
        dawnsi.solve(PHOTOGRAPH, spec)


def test_one_model_serves_its_family_and_nothing_else(run):
    np.save("x.npy", discs(200, (16, 16)))
    small = "--set stages=1 --set schedule.batch=8 --set schedule.checked=2"
    run(f"train x.npy --operator blur:sigma=0.7-2 --noise 1-5% --steps 40 {small} -o m")
    model, truth = dawnsi.load("m"), discs(30, (16, 16), seed=1)
    sharp, soft = (
        model.solve(dawnsi.simulate(truth, Blur(s), "2%"), operator=Blur(s)) for s in (0.8, 2)
    )
    assert rms(sharp.mean - truth) < 0.7 * rms(soft.mean - truth)
    assert rms(sharp.std) < 0.7 * rms(soft.std)
    assert "lies outside" in run("solve b.npy --model m --operator blur:sigma=4 -o out", status=2)


def test_fine_tuning_starts_where_the_model_is(run, monkeypatch):
    from dawnsi.training import procedural

    few = procedural.pictures
    monkeypatch.setattr(procedural, "pictures", lambda number, side, rng: few(8, side, rng))
    run("train --from general --operator blur:sigma=1.5 --steps 2 --set schedule.checked=1 -o m")
    b = dawnsi.simulate(PHOTOGRAPH, Blur(1.5), "2%")
    before, after = dawnsi.solve(b, Blur(1.5)), dawnsi.load("m").solve(1e3 * b)
    assert 0 < rms(after.mean / 1e3 - before.mean) < 0.2 * rms(before.std)
    expected = covered(PHOTOGRAPH, before.interval())
    assert covered(1e3 * PHOTOGRAPH, after.interval()) == pytest.approx(expected, abs=0.02)


def test_an_own_model_can_be_taken_to_another_blur(model, truth):
    operator = Blur(1.6, boundary="periodic")
    b = dawnsi.simulate(truth, operator, "3%")
    tuned, fresh = (
        dawnsi.train(discs(300), operator, start=start, steps=20) for start in (model, None)
    )
    assert rms(tuned.solve(b).mean - truth) < 0.95 * rms(fresh.solve(b).mean - truth)


def test_ct_fine_tunes_on_parts_and_serves_any_size(monkeypatch):
    monkeypatch.setattr("dawnsi.inference.held_out._FRACTIONS", (0.1,))
    settings = {"schedule.checked": 1, "schedule.batch": 2}
    model = dawnsi.train(
        discs(20, (32, 32)), Radon(12), start="general", steps=1, settings=settings
    )
    b = dawnsi.simulate(SLICE, Radon(12), "1%")
    before, after = dawnsi.solve(b, Radon(12)), model.solve(b, operator=Radon(12))
    assert 0 < rms(after.mean - before.mean) < 0.3 * rms(before.std)


def test_points_are_resolved_and_come_with_a_warning():
    scene = np.full((64, 64), 5.0)
    scene[10::20, 12::20] = 2000
    found = dawnsi.solve(dawnsi.simulate(scene, Blur(1.5), "poisson"), Blur(1.5))
    assert found.verdict.status == "widened"
    assert "bright points" in found.verdict.reason
    lower, upper = found.interval(0.9)
    assert ((lower < scene) & (scene < upper))[scene > 5].all()
    assert found.mean[scene > 5].mean() > 1400
    assert found.mean[4:17, 6:19].sum() == pytest.approx(scene[4:17, 6:19].sum(), rel=0.15)


@pytest.mark.parametrize("value", [0, 4095])
@pytest.mark.parametrize("operator", [Blur(psf=SHAKE), Blur(1.5)], ids=str)
def test_a_hot_or_dead_pixel_changes_little(operator, value):
    b = dawnsi.simulate(1000.0 + PHOTOGRAPH[..., 1], operator, "1%")
    faulty = b.copy()
    faulty[40, 50] = faulty[0, 90] = faulty[100, 20:22] = value
    clean, found = (dawnsi.solve(x, operator) for x in (b, faulty))
    assert found.noise == pytest.approx(clean.noise, rel=0.1)
    assert abs(found.mean - clean.mean).max() < 3 * rms(clean.std)


@pytest.mark.parametrize("operator", [Blur(psf=SHAKE), Blur(0.4), Blur(1)], ids=str)
def test_a_star_is_no_hot_pixel(operator):
    scene = np.zeros((48, 48), np.float32)
    scene[20, 30] = scene[0, 5] = scene[35:37, 10] = 1000
    b = torch.from_numpy(dawnsi.simulate(scene, operator, 0.1))[None, None]
    assert torch.equal(mask_hot_pixels(operator, b), b)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_psf_that_is_upside_down_is_named(seed):
    psf = psfs.motion(8, np.random.default_rng(seed))
    b = dawnsi.simulate(PHOTOGRAPH, Blur(psf=psf), "2%")
    right, wrong = (dawnsi.solve(b, Blur(psf=x)) for x in (psf, np.flip(psf)))
    assert "180°" not in right.verdict.reason
    assert "180°" in wrong.verdict.reason
    assert covered(PHOTOGRAPH, wrong.interval(0.9)) > 0.85


def test_a_hot_pixel_is_not_taken_for_noise():
    b = dawnsi.simulate(10.0 * PHOTOGRAPH[..., 1], "identity", 100)
    b[40, 50] = 65535
    assert dawnsi.solve(b, "identity").noise == pytest.approx(100, rel=0.2)


def test_beads_under_a_far_too_wide_psf_are_refused():
    scene = np.full((96, 96), 5.0)
    scene[10::20, 12::20] = 20000
    verdict = dawnsi.solve(
        dawnsi.simulate(scene, Blur(1.3), "poisson"), Blur(3), force=True
    ).verdict
    assert verdict.status == "refused"
    assert verdict.widening > 1
