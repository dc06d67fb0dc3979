import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from conftest import summary
from matplotlib.image import imread
from PIL import Image
from signals import discs, rms


def test_help_does_not_import_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "dawnsi", "solve", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--samples" in result.stdout
    assert not re.search(r"\b(torch|numpy)\b", result.stderr)


def test_from_a_folder_of_pictures_to_a_report(run):
    Path("photos").mkdir()
    for index, shape in enumerate([(140, 70), (70, 150), (130, 131)]):
        Image.fromarray(np.dstack(discs(3, shape, index))).save(f"photos/é{index}.PNG")
    Image.fromarray(discs(1, (66, 66))[0]).save("photos/grey.jpg")
    run("train photos --operator blur:sigma=1.5 --noise 1-5% --steps 20 -o m.safetensors")
    assert (
        json.loads(run("info m.safetensors --json"))["operator"] == "blur:sigma=1.5,boundary=open"
    )
    run("simulate photos/é0.PNG --operator blur:sigma=1.5 --noise 4% -o b.tif")
    run("solve b.tif --model m.safetensors --samples 2 -o out")
    truth = np.array(Image.open("photos/é0.PNG"))
    assert rms(tifffile.imread("out/mean.tif") - truth) < rms(tifffile.imread("b.tif") - truth)
    assert tifffile.imread("out/samples.tif").shape == (2, 140, 70, 3)
    run("evaluate photos --model m.safetensors --samples 3 -o report")
    assert json.loads(Path("report/metrics.json").read_text())["count"] == 4


def test_solve_writes_what_the_library_gives(run, model, measurement):
    run("solve b.npy --model model --samples 5 --level 0.8 --seed 2 -o out")
    posterior = model.solve(measurement[:3])
    lower, upper = posterior.interval(0.8)
    expected = {"mean": posterior.mean, "std": posterior.std, "lower": lower, "upper": upper}
    for name, array in (expected | {"samples": posterior.sample(5, seed=2)}).items():
        np.testing.assert_allclose(np.load(f"out/{name}.npy"), array, atol=0.5)
    assert summary()["verdict"]["status"] == posterior.verdict.status
    assert [item["noise"] for item in summary()["measurements"]] == pytest.approx(posterior.noise)
    assert imread("out/overview.png").shape[1] > 500


def test_a_region_gets_error_bars(run, truth, measurement):
    mask = np.zeros((24, 24), np.uint8)
    mask[4:14, 6:18] = 255
    Image.fromarray(mask).save("mask.png")
    np.save("one.npy", measurement[0])
    run("solve one.npy --model model --region mask.png --threshold 128 --level 0.99 -o out")
    region, inside = summary()["region"], truth[0][mask > 0]
    assert region["pixels"] == 120
    assert region["mean"]["lower"] < inside.mean() < region["mean"]["upper"]
    assert region["mean"]["probability_above_threshold"] == pytest.approx(
        float(inside.mean() > 128), abs=0.1
    )
    area = region["area_above_threshold"]
    assert area["lower"] <= (inside > 128).sum() <= area["upper"]


@pytest.mark.parametrize("paint", [0, 255])
def test_a_region_can_be_paint_on_a_clear_layer(run, paint):
    layer = np.full((24, 24, 4), (paint, paint, paint, 0), np.uint8)
    layer[4:14, 6:18, 3] = 255
    Image.fromarray(layer).save("layer.png")
    assert "120 pixels" in run("solve b.npy --model model --region layer.png -o out")


def test_no_kind_of_input_is_overwritten(run):
    np.save("psf.npy", np.ones((3, 3)))
    np.save("mean.npy", np.eye(24))
    for line in (
        "simulate b.npy --operator blur:psf=psf.npy -o psf.npy",
        "solve b.npy --model model --region mean.npy -o .",
    ):
        assert "replace the input" in run(f"{line} --overwrite", status=2)


def test_a_method_with_no_uncertainty_writes_only_its_mean(run):
    np.save("examples.npy", discs(20))
    run("train examples.npy --operator identity --method unrolled --set scales=1 --steps 2 -o m")
    run("solve b.npy --model m -o out")
    assert sorted(path.name for path in Path("out").iterdir()) == sorted(summary()["files"])
    assert summary()["files"] == ["mean.npy", "summary.json", "overview.png"]
    assert "PSNR" in run("evaluate examples.npy --model m -o report")
    assert "covers" not in Path("report/report.html").read_text("utf-8")


def test_the_papers_flows_solve_and_generate(run):
    np.save("examples.npy", discs(20))
    small = "examples.npy --steps 1 --set widths=4x4 --set blocks=1"
    run(f"train {small} --operator blur:sigma=2 --recipe paper -o paper")
    assert "not calibrated" in run("solve b.npy --model paper --set steps=1 -o out")
    run(f"train {small} --method si -o prior")
    run("generate prior --samples 5 --set sampler=sde --set steps=2 -o new.npy")
    assert np.load("new.npy").shape == (5, 24, 24)


def test_a_refusal_can_be_overridden(run, measurement):
    np.save("wrong.npy", 255 * measurement[0])
    assert "--force" in run("solve wrong.npy --model model -o out", status=2)
    assert not Path("out").exists()
    assert "cannot be trusted" in run("solve wrong.npy --model model -o out --force")
    assert summary()["verdict"]["status"] == "refused"


def test_results_are_replaced_only_on_request_and_never_mixed(run):
    run("solve b.npy --model model --samples 2 -o out")
    Path("out/samples.npz").write_text("mine")
    assert "--overwrite" in run("solve b.npy --model model -o out", status=2)
    assert "replace the input" in run(
        "solve out/mean.npy --model model -o out --overwrite", status=2
    )
    run("solve b.npy --model model --format tif -o out --overwrite")
    assert sorted(path.name for path in Path("out").iterdir()) == [
        *("lower.tif", "mean.tif", "overview.png", "samples.npz"),
        *("std.tif", "summary.json", "upper.tif"),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("solve nowhere.npy --model model -o out", "no file or folder 'nowhere.npy'"),
        ("solve b.npy --model b.npy -o out", "not a whole dawnsi model"),
        ("solve b.npy --operator downsample:factor=2 -o out", "dawnsi train"),
        ("solve b.npy --model model --level 90 -o out", "such as 0.9"),
        ("solve b.npy --model model --noise 0-20% -o out", "one noise level"),
        ("solve b.npy --model model --axes SYXC -o out", "do not fit"),
        ("solve b.npy --model model --format png -o out", "npy, npz, tif"),
        ("solve b.npy --model model --samples 99999999999 -o out", "samples of this input"),
        ("solve b.npy --model model --region b.npy -o out", "signal's size"),
        ("solve b.npy --model model -o b.npy/out", "not a folder"),
        ("simulate b.npy --operator blur:sigma=2 -o out.png", ".npy or .tif"),
        ("train b.npy --operator blur:sigma=2 -o model", "already exists"),
        ("train b.npy --operator blur:sigma=2 -o out", "at least 4"),
        ("train b.npy --operator blur:sigma=2 --minutes 1 --steps 5 -o out", "not both"),
        ("train b.npy --operator blur:sigma=2 --minutes 0 -o out", "above 0"),
        ("train b.npy --operator blur:sigma=2 --method magic -o out", "Choose from: dawn"),
        ("train b.npy --operator blur:sigma=2 --device tpu -o out", "no device"),
        ("train b.npy -o out", "--operator"),
        ("solve b.npy --model model --set steps=3 -o out", "cannot change after training"),
        ("generate model -o out.npy", "--method si"),
        ("reproduce table9 -o out", "Choose from: table1"),
        ("evaluate b.npy --model model --limit 0 -o out", "at least 1"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_no_output(run, line, cause):
    assert cause in run(line, status=2)
    assert sorted(path.name for path in Path().iterdir()) == ["b.npy", "model"]


@pytest.mark.parametrize("training", ["", "--minutes 0.03"])
def test_the_demo_runs(run, training):
    run(f"demo {training} -o shown")
    assert Path("shown/model.safetensors").exists() == bool(training)
    scores = json.loads(Path("shown/scores.json").read_text())
    assert (
        min(scores["dawnsi"]["psnr"], scores["tuned Wiener"]["psnr"])
        > scores["measurement"]["psnr"]
    )
    assert imread("shown/demo.png").shape[1] > 500
