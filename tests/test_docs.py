"""The manual's examples run."""

import doctest
import importlib
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from signals import discs

import dawnsi
import dawnsi.api
from dawnsi.training import procedural

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def brief(monkeypatch):
    """Training takes two steps, whatever an example asks for."""
    train = dawnsi.train

    def briefly(*arguments, **options):
        return train(*arguments, **options | {"minutes": None, "steps": 2})

    monkeypatch.setattr(dawnsi, "train", briefly)


@pytest.mark.parametrize(
    "page", [x.name for x in sorted(DOCS.glob("*.md")) if blocks(x.name, "python")]
)
def test_python_examples_run(page, brief, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "python"):
        exec(block, {})


def run_guide(run, page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    for line in lines:
        run(line.removeprefix("dawnsi "))
        assert Path(line.split()[-1]).exists()


def test_the_deblurring_guide(run, brief):
    Path("sharp").mkdir()
    for index, picture in enumerate(pictures := discs(8, (32, 32))):
        Image.fromarray(picture).save(f"sharp/{index}.png")
    Image.fromarray(kernel := np.eye(5, dtype=np.uint8) * 255).save("kernel.png")
    shot = dawnsi.simulate(pictures[0], dawnsi.operators.Blur(psf=kernel), "1%")
    Image.fromarray(shot.clip(0, 255).astype(np.uint8)).save("shaken.png")
    run_guide(run, "guide-deblur.md")


def test_the_ct_guide(run):
    truth = np.pad(procedural.phantom(32, np.random.default_rng(0)), 8) * 0.05
    sinogram = dawnsi.simulate(truth, "radon:angles=60,arc=360,detectors=48", 0)
    counts = np.random.default_rng(0).poisson(1e4 * np.exp(-sinogram)).astype(np.uint16)
    for name, array in {"counts": counts, "flat": 0 * counts + 10_000, "dark": 0 * counts}.items():
        tifffile.imwrite(f"{name}.tif", array)
    with h5py.File("scan.h5", "w") as file:
        file["exchange/data"], file["exchange/theta"] = counts[:, None], np.arange(60) * 6.0
    np.savetxt("angles.txt", np.arange(60) * 6.0)
    np.save("sinogram.npy", dawnsi.simulate(truth, "radon:angles=60", "1%"))
    np.save(
        "fan.npy",
        dawnsi.simulate(truth, "fanbeam:angles=60,source=410,distance=550,pitch=0.2", "1%"),
    )
    run_guide(run, "guide-ct.md")


def with_examples():
    """The modules whose docstrings hold examples."""
    source = Path(dawnsi.__file__).parent
    paths = (path for path in sorted(source.rglob("*.py")) if ">>> " in path.read_text("utf-8"))
    return [".".join(path.relative_to(source.parent).with_suffix("").parts) for path in paths]


@pytest.mark.parametrize("module", with_examples())
def test_docstring_examples_give_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted > failed == 0


@pytest.mark.parametrize("name", dawnsi.api.__all__)
def test_each_main_call_has_its_arguments_and_an_example(name):
    text = getattr(dawnsi, name).__doc__
    assert "Args:" in text
    assert ">>> " in text
