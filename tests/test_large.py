"""Tiles, streams and limits."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from conftest import summary
from hypothesis import given
from hypothesis import strategies as st
from signals import discs, rms

import dawnsi
from dawnsi import hardware, memory
from dawnsi.inference import streaming, tiling
from dawnsi.io import read_signals, reading
from dawnsi.operators import Blur

MOSAIC = np.block([list(row) for row in discs(99, seed=2).reshape(9, 11, 24, 24)])[:, :-3]


@given(
    shape=st.lists(st.integers(1, 400), min_size=1, max_size=2).map(tuple),
    pixels=st.integers(1, 10**5),
    margin=st.integers(0, 9),
    periodic=st.booleans(),
)
def test_tiles_put_every_pixel_back_once(shape, pixels, margin, periodic):
    whole, result = np.arange(np.prod(shape)).reshape(shape), np.zeros(shape, int)
    for tile in tiling.tiles(shape, pixels, 32, (margin,) * len(shape), periodic):
        result[tile.place] += tile.cut(whole)[tile.view][tile.keep] + 1
    np.testing.assert_array_equal(result, whole + 1)


@pytest.mark.parametrize("general", [False, True])
def test_tiles_leave_no_seams(model, general, monkeypatch):
    # In bfloat16, rounding alone parts the two by up to 0.02, evenly over the picture.
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda device: False)
    solver = dawnsi.load("general-blur").using("blur:sigma=2") if general else model
    measurement = dawnsi.simulate(MOSAIC, solver.operator, "3%")
    whole, tiled = (solver.solve(measurement, tile=tile) for tile in (999, 200))
    assert 0 < rms((tiled.mean - whole.mean) / whole.std) < 0.02
    assert rms(tiled.std / whole.std - 1) < 0.02
    # At the picture's own border the source noise wraps around, and so differs by tile.
    inside = np.s_[24:-24, 24:-24]
    assert rms(((tiled.sample(1, 0) - whole.sample(1, 0))[0] / whole.std)[inside]) < 0.08


@pytest.mark.parametrize("method", ["wiener", "richardson-lucy", "tv"])
def test_all_tiles_share_one_weight(method, monkeypatch):
    monkeypatch.setitem(tiling._WINDOW, 2, 64)
    measurement = dawnsi.simulate(MOSAIC, "blur:sigma=1.5", "3%")
    whole, tiled = (
        dawnsi.solve(measurement, "blur:sigma=1.5", method=method, tile=side).mean
        for side in (999, 180)
    )
    assert rms(tiled - whole) < 0.1 * rms(whole - MOSAIC) < 0.1 * rms(measurement - MOSAIC)


def test_tiles_shrink_after_the_device_runs_out_of_memory(model, monkeypatch):
    monkeypatch.setitem(tiling._WINDOW, 2, 64)
    infer = model.method.infer

    def small_only(problem):
        if problem.measurement.numel() > 54_000:
            raise torch.OutOfMemoryError
        return infer(problem)

    measurement = dawnsi.simulate(MOSAIC, model.operator, "3%")
    whole = model.solve(measurement)
    monkeypatch.setattr(model.method, "infer", small_only)
    assert rms((model.solve(measurement).mean - whole.mean) / whole.std) < 0.05


def test_arrays_on_disk_give_the_same_results(run, model, monkeypatch, measurement):
    expected = model.solve(measurement[:3])
    tifffile.imwrite("b.tif", measurement[:3], photometric="minisblack")
    monkeypatch.setattr(memory, "SMALL", 100)
    monkeypatch.setattr(memory, "available", lambda: 100)
    monkeypatch.setattr(tiling, "_BYTES", 1e-6)
    np.savez_compressed("b.npz", np.asfortranarray(measurement[:3]))
    for name in ("b.npy", "b.npz", "b.tif"):
        run(f"solve {name} --model model --samples 2 -o out --overwrite")
        for kind, array in {"std": expected.std, "samples": expected.sample(2, 0)}.items():
            np.testing.assert_allclose(
                read_signals(f"out/{kind}{name[1:]}")[0].array, array, atol=0.5
            )


def test_a_large_folder_waits_on_disk_and_trains(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_KEPT_IN_MEMORY", 1000)
    for index, picture in enumerate(pictures := discs(8)):
        np.save(tmp_path / f"{index}.npy", picture)
    signals = read_signals(tmp_path)
    assert sum(memory._mapping(x.array) is not None for x in signals) == 7
    np.testing.assert_array_equal([x.array for x in signals], pictures)
    assert dawnsi.train(signals, "blur:sigma=1", steps=1).metadata.training.examples == 6


def test_a_stream_that_is_cut_short_goes_on_and_ends_alike(run, model, measurement, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_VALUES", 2 * 24**2)
    np.save("b.npy", measurement[:7])
    solve_chunk, started = streaming.solve_chunk, []

    def counted(*arguments, first):
        started.append(first)
        if started == [0, 2, 4]:
            raise KeyboardInterrupt
        return solve_chunk(*arguments, first=first)

    monkeypatch.setattr(streaming, "solve_chunk", counted)
    line = "solve b.npy --model model --samples 2 --threshold 100 -o out"
    run(line, status=130)
    assert not Path("out").exists()
    assert "2 of 4 parts" in run(line)
    assert started == [0, 2, 4, 4, 6]
    np.testing.assert_allclose(
        np.load("out/samples.npy"), model.solve(measurement[:7]).sample(2, 0), atol=0.5
    )
    assert len(summary()["region"]["mean"]["std"]) == len(summary()["measurements"]) == 7
    assert sorted(path.name for path in Path().iterdir()) == ["b.npy", "model", "out"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on a process's data")
def test_under_a_memory_cap_a_huge_input_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "huge.tif", shape=(40_000, 40_000), dtype=np.uint8)
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "dawnsi",
            "solve",
            "huge.tif",
            "--operator",
            "identity",
            "-o",
            "out",
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
    )
    assert (result.returncode, "past the limit" in result.stderr) == (2, True)


def test_python_and_the_shell_resolve_a_stack_alike(run, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_VALUES", 5 * 96**2)
    widths = np.linspace(1.2, 2.6, 21)
    scenes = discs(21, (96, 96))
    stack = np.stack(
        [dawnsi.simulate(x, Blur(s), "1%") for x, s in zip(scenes, widths, strict=True)]
    )
    np.save("b.npy", stack)
    printed = run("solve b.npy --operator blur:sigma=auto --method wiener -o out")
    posterior = dawnsi.solve(stack, "blur:sigma=auto", method="wiener")
    assert f"Operator: {posterior.operator.spec()}" in printed
    np.testing.assert_allclose(np.load("out/mean.npy"), posterior.mean, atol=0.01)


@pytest.mark.parametrize(
    ("change", "solved_again"),
    [("nothing", [4, 6]), ("an item", [0, 4, 6]), ("the operator", [0, 2, 4, 6])],
)
def test_python_streams_and_resumes_what_has_not_changed(run, monkeypatch, change, solved_again):
    monkeypatch.setattr(streaming, "CHUNK_VALUES", 2 * 24**2)
    solve_chunk, started = streaming.solve_chunk, []
    stack, gain = discs(7).astype(float), [2.0]
    options = {"operator": lambda x: gain[0] * x, "method": "cgls", "noise": 0.1}

    def interrupted(*arguments, first=None):
        if first is None:  # an item that identifies the function, and no chunk
            return solve_chunk(*arguments)
        started.append(first)
        if started == [0, 2, 4]:
            raise KeyboardInterrupt
        return solve_chunk(*arguments, first=first)

    monkeypatch.setattr(streaming, "solve_chunk", interrupted)
    with pytest.raises(KeyboardInterrupt):
        dawnsi.solve_files(stack, "out", **options)
    if change == "an item":
        stack[1] += 9
    if change == "the operator":
        gain[0] = 4
    assert dawnsi.solve_files(stack, "out", **options) == summary()
    assert started[3:] == solved_again
    np.testing.assert_allclose(np.load("out/mean.npy"), stack / gain[0], atol=0.01)
