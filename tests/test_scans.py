"""CT as it comes off a scanner."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from conftest import summary
from signals import rms

import dawnsi
from dawnsi.operators import FanBeam, Radon
from dawnsi.training import procedural

SLICE = np.pad(procedural.phantom(64, np.random.default_rng(1)), 16) * 0.04


def counted(operator, gains=1.0, seed=0):
    """Counts, flats and darks."""
    rng, beam = np.random.default_rng(seed), 30_000 * gains * np.ones(operator.detectors)
    counts = rng.poisson(beam * np.exp(-dawnsi.simulate(SLICE, operator, 0))) + 100.0
    return counts, rng.poisson(beam, (10, len(beam))) + 100.0, np.full((4, len(beam)), 100.0)


@pytest.mark.parametrize("center", [47.5, 44.3, 52.8])
@pytest.mark.parametrize(("angles", "arc"), [(90, 180), (20, 180), (120, 360), (121, 360)])
def test_the_axis_is_found(angles, arc, center):
    counts, *_ = counted(Radon(angles, arc, detectors=96, center=center))
    scan = dawnsi.read_scan(counts, f"radon:arc={arc}")
    assert scan.operator.center == pytest.approx(center, abs=0.15)


@pytest.mark.parametrize("arc", [180, 360])
def test_the_axis_is_found_where_the_object_is_wider_than_the_detector(arc):
    sinogram = dawnsi.simulate(SLICE, Radon(240, arc, detectors=40, center=21.3), "0.3%")
    spec = f"radon:angles=240,arc={arc},center=auto"
    assert dawnsi.solve(sinogram, spec, method="fbp").operator.center == pytest.approx(
        21.3, abs=0.5
    )


@pytest.mark.parametrize("unit", ["degrees", "rad", None])
def test_a_data_exchange_file_needs_no_flag(run, unit):
    operator = Radon(np.arange(100) * 1.8 + 10, detectors=96, center=45.2)
    counts, flats, darks = counted(operator, gains=np.random.default_rng(1).uniform(0.7, 1.3, 96))
    counts[:, 30], counts[5, 50], counts[7, 52], counts[9, 54] = 0, np.nan, -3, 100
    with h5py.File("scan.h5", "w") as file:
        for name, frames in {"data": counts, "data_white": flats, "data_dark": darks}.items():
            file[f"exchange/{name}"] = np.stack([frames, frames], axis=1)
        file["exchange/theta"] = (
            operator.angles if unit == "degrees" else np.radians(operator.angles)
        )
        if unit:
            file["exchange/theta"].attrs["units"] = unit
    run("solve scan.h5 --method fbp --format npy -o out")
    mean = np.load("out/mean.npy")
    assert mean.shape == (2, 96, 96)
    assert rms(mean - SLICE) < 0.15 * rms(SLICE)
    assert summary()["missing"] == 2 * 103
    assert summary()["center"] == pytest.approx(45.2, abs=0.15)


def test_counts_with_angles_from_a_file(run):
    angles = np.r_[0:90:1.5, 90:180:3.0]
    np.savetxt("angles.txt", angles)
    np.save("counts.npy", (counted(Radon(angles, detectors=96))[0] - 100).astype(np.uint16))
    run("solve counts.npy --counts --operator radon:angles=angles.txt --method tv -o out")
    assert rms(np.load("out/mean.npy") - SLICE) < 0.1 * rms(SLICE)
    np.savetxt("angles.txt", np.radians(angles))
    assert "radians" in run("solve counts.npy --counts --operator radon:angles=angles.txt -o o", 2)


def test_line_integrals_are_not_taken_for_counts():
    with pytest.raises(dawnsi.InputError, match="transmitted counts"):
        dawnsi.read_scan(dawnsi.simulate(SLICE, Radon(60), "1%"), "radon")


def test_rings_are_suppressed_and_a_round_tube_is_kept():
    operator, rng = Radon(180, detectors=96, size=96), np.random.default_rng(0)
    counts, flats, darks = counted(operator)
    gains = 1 + rng.normal(0, 0.015, 96) + 0.2 * (np.arange(96) == 60)
    clean, ringed = (
        dawnsi.read_scan(x, operator, flats=flats, darks=darks).sinograms
        for x in (counts, counts * gains)
    )
    assert rms(np.diff(ringed - clean)) < 0.5 * rms(np.diff(np.log(gains)))

    radius = np.hypot(*(np.indices((96, 96)) - 47.5))
    tube = dawnsi.simulate(0.05 * ((radius > 30) & (radius < 33)), operator, 0)
    found = dawnsi.read_scan(rng.poisson(1e5 * np.exp(-tube)), operator).sinograms
    assert abs((found - tube).mean(0)).max() < 0.03 * tube.max()


def test_fan_beam_matches_the_analytic_sinogram():
    rows, columns = np.indices((64, 64)) - 31.5
    blob = np.exp(-((columns - 7) ** 2 + (rows + 4) ** 2) / 32)
    operator = FanBeam(90, source=120, distance=180, pitch=1.5, size=64)
    gamma = np.arctan((np.arange(91) - 45) * 1.5 / 180)
    theta = np.radians(operator.angles)[:, None] - gamma
    miss = 120 * np.sin(gamma) - 7 * np.cos(theta) - 4 * np.sin(theta)
    exact = np.sqrt(2 * np.pi) * 4 * np.exp(-(miss**2) / 32)
    assert abs(dawnsi.simulate(blob, operator, 0) - exact).max() < 0.01 * exact.max()
    assert abs(dawnsi.solve(exact, operator, method="fbp").mean - blob).max() < 0.03


def test_a_fan_beam_scan_brings_its_geometry(run):
    operator = FanBeam(np.arange(0, 360, 4.0), source=40, distance=60, pitch=0.3, detectors=96)
    parameters = {"angles": operator.angles, "distanceSourceOrigin": 40, "distanceUnit": "mm"}
    parameters |= {"distanceSourceDetector": 60, "pixelSize": 0.1, "pixelSizePost": 0.3}
    sinogram = dawnsi.simulate(SLICE, operator, "0.3%")
    scipy.io.savemat("scan.mat", {"CtData": {"sinogram": sinogram, "parameters": parameters}})
    run("solve scan.mat --method tv --set steps=30 --format tif -o out")
    result = dawnsi.io.read_one("out/mean.tif")
    assert rms(result.array - SLICE) < 0.1 * rms(SLICE)
    assert result.metadata.spacing == pytest.approx({"X": 0.2, "Y": 0.2})


def test_a_folder_of_projections_takes_flats_in_its_own_order(run):
    counts = counted(Radon(60, detectors=96))[0] - 100
    beam = np.array([1, 2, 3.0])[:, None]
    Path("views").mkdir()
    for index, view in enumerate(counts):
        np.save(f"views/{index}.npy", beam * view)
    flat = np.full((3, 96), 30_000) * beam
    for flats in (flat, np.stack([flat] * 3)):
        np.save("flat.npy", flats)
        run(
            "solve views --axes YSX --flats flat.npy --operator radon --method fbp -o out "
            "--overwrite"
        )
        assert rms(np.load("out/mean.npy") - SLICE) < 0.2 * rms(SLICE)


@pytest.mark.parametrize("detectors", [95, 96, 100])
def test_any_number_of_detectors_will_do(detectors):
    sinogram = dawnsi.simulate(SLICE, Radon(40, detectors=detectors), "1%")
    found = dawnsi.solve(sinogram, Radon(40), method="fbp").mean
    assert found.sum() == pytest.approx(SLICE.sum(), rel=0.03)


def test_mistakes_about_a_scan_are_named():
    counts = counted(Radon(96, detectors=96))[0]
    for mistake, cause in {
        lambda: dawnsi.solve(counts, Radon(96), method="fbp"): "--counts",
        lambda: dawnsi.solve(
            dawnsi.simulate(SLICE, Radon(96, detectors=96)).T, Radon(96), method="fbp"
        ): "transposed",
        lambda: dawnsi.read_scan(counts[:, 30:66], "radon"): "open beam",
    }.items():
        with pytest.raises(dawnsi.InputError, match=cause):
            mistake()
