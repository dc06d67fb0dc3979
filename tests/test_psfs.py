"""PSFs as people have them, and the check for one that is too narrow."""

import json

import numpy as np
import pytest
import skimage.data
import tifffile
from conftest import summary
from scipy import ndimage, signal, special
from signals import covered, discs, rms

import dawnsi
from dawnsi import InputError
from dawnsi.operators import Blur, psfs
from dawnsi.operators.blur import geometry
from dawnsi.operators.storage import rebuild
from dawnsi.specs import as_operator

SCENE = skimage.data.astronaut()[..., 1].astype(float)
FRAME = np.s_[50:178, 160:288]


def gaussian(sigma, shape, centre=None):
    """Integrated over each pixel, and normalised. `sigma` may differ between the axes."""
    lines = []
    for axis, (n, width) in enumerate(zip(shape, np.broadcast_to(sigma, len(shape)), strict=True)):
        edges = np.arange(n + 1) - 0.5 - (n // 2 if centre is None else centre[axis])
        lines.append(np.diff(special.ndtr(edges / width)))
    kernel = np.prod(np.broadcast_arrays(*np.ix_(*lines)), axis=0)
    return kernel / kernel.sum()


def airy(side):
    phase = np.hypot(*(np.indices((side, side)) - side // 2)) * 0.77 + 1e-9
    return (special.j1(phase) / phase) ** 2


def shake(radius, seed):
    kernel = psfs.motion(radius, np.random.default_rng(seed))
    return kernel / kernel.sum()


def bead(kernel, peak=2000, offset=100):
    rng = np.random.default_rng(0)
    return rng.poisson(peak * kernel / kernel.max()) + rng.normal(offset, 4, kernel.shape)


def shot(kernel, scene=SCENE):
    clean = signal.fftconvolve(scene, kernel / kernel.sum(), "same")[FRAME]
    return clean + np.random.default_rng(0).normal(0, 0.01 * np.ptp(clean), clean.shape)


def misplaced_light(kernel, sigma):
    """The share of a kernel's light that differs from a centred Gaussian's."""
    return abs(kernel - gaussian(sigma, kernel.shape)).sum() / 2


def write_tiff(name, array, size, unit="um"):
    """`size` is that of a pixel along Y and X."""
    resolution = (1 / size[1], 1 / size[0])
    tags = {"unit": unit, "axes": "YX"}
    tifffile.imwrite(name, array.astype("f4"), imagej=True, resolution=resolution, metadata=tags)


def clean_kernels():
    rng = np.random.default_rng(0)
    for draw in psfs.KINDS.values():
        for _ in range(25):
            yield draw(rng.uniform(1, 14), rng)
    for seed in range(50):  # in 8 bits, and cropped so that they touch every border
        kernel = shake(3 + seed / 5, seed)
        yield (255 * kernel / kernel.max()).round()
        yield kernel[ndimage.find_objects((kernel > 0.02 * kernel.max()).astype(int))[0]]
    yield from (np.eye(9), np.ones((1, 9)), np.exp(-np.arange(80) / 9), airy(128))
    yield np.array([[1.0, 0, 0, 0, 0, 0, 0, 0, 1]])  # a double image
    yield gaussian(2, (41, 41), centre=(28, 25))


def test_a_clean_psf_is_only_normalised():
    for kernel in clean_kernels():
        np.testing.assert_allclose(Blur(psf=kernel).psf, kernel / kernel.sum(), rtol=1e-11)


@pytest.mark.parametrize(
    "kernel",
    [gaussian(1.5, shape) for shape in [(33, 33), (32, 32), (16, 21), (5, 5), (31,), (9, 12, 13)]]
    + [np.pad(shake(7, 3), 2), np.pad(np.ones((1, 7)), [(6,), (3,)])],
    ids=lambda kernel: str(kernel.shape),
)
def test_a_psf_in_the_corner_is_put_back(kernel):
    blur = Blur(psf=np.fft.ifftshift(kernel))
    np.testing.assert_allclose(blur.psf, kernel / kernel.sum())
    assert blur.summary()["psf"]["unwrapped"]


def test_either_shift_into_the_corner_is_undone_unless_it_is_to_be_kept():
    kernel = gaussian(2, (21, 21))
    wrapped = np.fft.fftshift(kernel)
    np.testing.assert_allclose(Blur(psf=wrapped).psf, kernel)
    np.testing.assert_allclose(Blur(psf=wrapped, center="keep").psf, wrapped)


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_whole_oversampling_sums_blocks(factor):
    coarse = shake(7, 3)
    fine = np.kron(coarse, np.ones((factor, factor)))
    np.testing.assert_allclose(Blur(psf=fine, oversampling=factor).psf, coarse, atol=1e-12)


@pytest.mark.parametrize("factors", [(0.5, 0.5), (0.77, 0.77), (1.5, 1.5), (4, 4), (1, 2.6)])
@pytest.mark.parametrize(("side", "centre"), [(81, 40), (80, 40), (80, 39.5)])
def test_a_resampled_gaussian_is_the_gaussian(factors, side, centre):
    centres = [centre if factor != 1 else side // 2 for factor in factors]
    given = gaussian(np.multiply(2, factors), (side, side), centres)
    kernel = Blur(psf=given, oversampling=factors).psf
    assert misplaced_light(kernel, 2) < (0.015 if factors[0] < 1 else 1e-4)
    np.testing.assert_allclose(geometry.centroid(kernel), 0, atol=1e-3)


@pytest.mark.parametrize(
    ("size", "unit", "sigma"), [((0.2, 0.2), "um", 1), ((40, 80), "nm", (5, 2.5))]
)
def test_files_that_state_their_pixels_are_matched(run, size, unit, sigma):
    measurement = shot(gaussian(2, (17, 17)))
    write_tiff("in.tif", measurement, (0.1, 0.1))
    write_tiff("psf.tif", gaussian(sigma, (41, 41)), size, unit)
    assert "resampled" in run("solve in.tif --operator blur:psf=psf.tif --format npy -o out")
    assert summary()["psf"]["oversampling"] == pytest.approx(np.broadcast_to(sigma, 2) / 2)
    clean = dawnsi.solve(measurement, Blur(psf=gaussian(2, (17, 17)))).mean
    assert rms(np.load("out/mean.npy") - SCENE[FRAME]) < 1.03 * rms(clean - SCENE[FRAME])


def test_a_psf_is_matched_to_the_signal_of_a_composition(run):
    write_tiff("in.tif", SCENE[:32, :32], (0.2, 0.2))
    write_tiff("psf.tif", gaussian(3, (25, 25)), (0.05, 0.05))
    spec = "blur:psf=psf.tif+downsample:factor=2"
    run(f"solve in.tif --operator {spec} --method cgls -o out")
    assert summary()["psf"]["oversampling"] == [2, 2]


def test_simulating_and_training_match_the_pixels_too(run):
    for index in range(5):
        write_tiff(f"in{index}.tif", SCENE[100 * index :, :32][:32], (0.1, 0.1))
    write_tiff("psf.tif", gaussian(3, (25, 25)), (0.05, 0.05))
    assert "resampled" in run("simulate in0.tif --operator blur:psf=psf.tif -o b.tif")
    assert "resampled" in run("train in*.tif --operator blur:psf=psf.tif --steps 1 -o m")
    assert misplaced_light(dawnsi.load("m").operator.psf, 1.5) < 1e-3
    run("solve b.tif --model m --operator blur:psf=psf.tif --force -o out")


def test_pixel_sizes_that_say_nothing_are_not_compared(run):
    kernel = gaussian(1, (9, 9)).astype("f4")
    write_tiff("in.tif", SCENE[:32, :32], (0.1, 0.1))
    write_tiff("psf.tif", kernel, (0.2, 0.2))
    tifffile.imwrite("print.tif", kernel, resolution=(72, 72), resolutionunit="INCH")
    for line in ("in.tif --operator blur:psf=print.tif", "b.npy --operator blur:psf=psf.tif"):
        output = run(f"solve {line} --method wiener -o out --overwrite")
        assert summary()["psf"]["shape"] == [9, 9]
    assert "states no size" in output
    run(
        "solve in.tif --operator blur:psf=psf.tif,oversampling=1 --method wiener -o out --overwrite"
    )
    assert summary()["psf"]["shape"] == [9, 9]


@pytest.mark.parametrize("background", [None, 100])
@pytest.mark.parametrize("shape", [(65, 65), (128, 96), (33, 48, 48)], ids=str)
def test_a_bead_loses_its_offset_and_its_noise(shape, background):
    blur = Blur(psf=bead(gaussian(2, shape)), background=background)
    assert misplaced_light(blur.psf, 2) < 0.04
    assert psfs.rms_radius(blur.psf) == pytest.approx(2.02 * len(shape) ** 0.5, rel=0.05)
    assert blur.summary()["psf"]["background"] == pytest.approx(100, abs=0.3)


@pytest.mark.parametrize("flaw", ["corner", "off centre", "hot pixel", "neighbour", "row", "cut"])
def test_a_bead_with_a_flaw_is_still_the_psf(flaw):
    kernel = gaussian(2, (81, 81))
    image = bead(kernel)
    if flaw == "corner":
        image = np.fft.ifftshift(image)
    elif flaw == "off centre":
        image = bead(gaussian(2, (81, 81), centre=(52.4, 33)))
    elif flaw == "hot pixel":
        image[12, 60] = 65535
    elif flaw == "neighbour":
        image += 900 * np.roll(kernel, (25, -20), (0, 1)) / kernel.max()
    elif flaw == "row":
        image[44] += 8
    else:
        image = (image - 100).clip(0)
    assert misplaced_light(Blur(psf=image).psf, 2) < 0.04


def test_a_noisy_psf_that_is_dark_on_light_is_refused():
    with pytest.raises(InputError, match="invert"):
        Blur(psf=3000 - bead(gaussian(2, (41, 41))))


def test_a_psf_larger_than_the_picture_is_served():
    measurement = shot(airy(255))[:64, :64]
    truth = SCENE[FRAME][:64, :64]
    whole, cut = (dawnsi.solve(measurement, Blur(psf=airy(side))).mean for side in (255, 41))
    assert rms(whole - truth) < 1.03 * rms(cut - truth)


def test_a_symmetric_psf_off_centre_is_reported_and_is_not_upside_down(run):
    np.save("in.npy", shot(gaussian(2, (17, 17))))
    np.save("psf.npy", gaussian(2, (41, 41), centre=(28, 15)))
    output = run("solve in.npy --operator blur:psf=psf.npy -o out")
    assert "Warning: The PSF is off centre by +8 rows and -5 columns" in output
    assert "upside down" not in output
    assert summary()["psf"]["shift"] == [8, -5]
    assert misplaced_light(as_operator("blur:psf=psf.npy,center=auto").psf, 2) < 1e-3


def test_symmetry_does_not_depend_on_the_position():
    for centre in np.random.default_rng(0).uniform(8, 22, (20, 2)):
        assert geometry.is_symmetric(gaussian((0.8, 2), (31, 30), centre))
    assert not geometry.is_symmetric(np.tril(np.ones((7, 7))))


@pytest.mark.parametrize(
    "kernel", [np.fft.ifftshift(gaussian(1, (9, 9))), bead(gaussian(2, (41, 41)), offset=0)]
)
def test_a_stored_psf_is_not_prepared_again(kernel):
    stored = kernel / kernel.sum()
    loaded = rebuild("blur", {"psf": stored.tolist(), "boundary": "open"})
    np.testing.assert_array_equal(loaded.psf, stored)
    prepared = Blur(psf=kernel, oversampling=1.5)
    settings = json.loads(json.dumps(prepared.settings()))
    np.testing.assert_array_equal(rebuild("blur", settings).psf, prepared.psf)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sigma": 1, "oversampling": 2}, "go with psf"),
        ({"psf": np.eye(3), "oversampling": 0}, "above 0"),
        ({"psf": np.eye(3), "oversampling": (1, 2, 3)}, "2 axes"),
        ({"psf": np.eye(3), "oversampling": 1e-5}, "Check the pixel sizes"),
        ({"psf": np.eye(3), "center": 1}, "'auto' or 'keep'"),
    ],
)
def test_wrong_options_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Blur(**arguments)


@pytest.mark.parametrize(
    ("stated", "true"),
    [
        (gaussian(2, (17, 17)), gaussian(3, (25, 25))),
        (gaussian(1, (9, 9)), gaussian(2, (17, 17))),
        (shake(5, 3), shake(8, 3)),
    ],
    ids=["1.5 times", "2 times", "shake"],
)
def test_a_psf_that_is_too_narrow_is_named(stated, true):
    measurement = shot(true)
    wrong = dawnsi.solve(measurement, Blur(psf=stated))
    assert wrong.verdict.status == "widened"
    assert "blurrier than the PSF" in wrong.verdict.reason
    assert covered(SCENE[FRAME], wrong.interval(0.9)) > 0.85
    assert "blurrier" not in dawnsi.solve(measurement, Blur(psf=true)).verdict.reason


def soft_scenes():
    rng = np.random.default_rng(0)
    yield skimage.data.moon()
    yield skimage.data.clock()
    yield ndimage.gaussian_filter(rng.normal(size=(320, 320)), 4)
    yield ndimage.gaussian_filter(1.0 * (rng.random((320, 320)) < 1e-3), 4)
    yield discs(1, (320, 320))[0]


@pytest.mark.parametrize(
    "scene", list(soft_scenes()), ids=["moon", "clock", "field", "blobs", "discs"]
)
def test_a_soft_scene_under_the_right_psf_raises_no_alarm(scene):
    measurement = shot(gaussian(2, (17, 17)), scene.astype(float))
    assert "blurrier" not in dawnsi.solve(measurement, Blur(2), force=True).verdict.reason
