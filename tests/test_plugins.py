"""Code from outside the package: operators, methods, priors, networks and file formats."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from signals import covered, dense, discs, rms
from torch import nn
from torch.nn.functional import conv2d, conv_transpose2d

import dawnsi
from dawnsi import registry
from dawnsi.io import Signal
from dawnsi.methods import Learned, Method, Result
from dawnsi.operators import Blur, Mask, Operator, dot_test

GREY = discs(204, (12, 12))
COLOUR = np.moveaxis(discs(612, (12, 12)).reshape(204, 3, 12, 12), 1, -1)
VOLUMES = discs(204, (4, 12, 12))
SMALL = {"encoder.widths": (8, 8), "velocity.widths": (8, 8), "schedule.checked": 1}


@pytest.fixture(autouse=True)
def own_registries():
    before = {kind: dict(entries) for kind, entries in registry.REGISTRIES.items()}
    yield
    for kind, entries in registry.REGISTRIES.items():
        entries.clear()
        entries.update(before[kind])


class FilterBank(Operator):
    """Any number of channels to any other, perhaps at a lower resolution."""

    def __init__(self, inputs=1, outputs=1, stride=1, seed=0):
        super().__init__()
        self.arguments = {"inputs": inputs, "outputs": outputs, "stride": stride, "seed": seed}
        generator = torch.Generator().manual_seed(seed)
        self.kernel = nn.Parameter(torch.rand(outputs, inputs, 3, 3, generator=generator) / 4)
        self.stride, self.ndim, self.periodic = stride, 2, False

    def forward(self, signal):
        return conv2d(signal, self.kernel, stride=self.stride, padding=1)

    def adjoint(self, measurement):
        return conv_transpose2d(measurement, self.kernel, None, self.stride, 1, self.stride - 1)

    def settings(self):
        return self.arguments


class Projection(Operator):
    """A volume to a picture."""

    def forward(self, signal):
        return signal.sum(2)

    def adjoint(self, measurement):
        return measurement[:, :, None].expand(-1, -1, 4, -1, -1)

    def settings(self):
        return {}


class Sensing(Operator):
    """A picture to two vectors, in NumPy."""

    def __init__(self, side=12, rows=60):
        super().__init__()
        self.side = side
        self.matrix = np.random.default_rng(0).normal(size=(2, rows, side, side))

    def forward(self, signal):
        return np.tensordot(np.asarray(signal[:, 0]), self.matrix, [(1, 2), (2, 3)])

    def adjoint(self, measurement):
        return np.tensordot(np.asarray(measurement), self.matrix, 2)[:, None]

    def settings(self):
        return {"side": self.side}


OWN = {
    "same": (FilterBank, GREY, "SYX"),
    "six channels, smaller": (lambda: FilterBank(1, 6, 2), GREY, "SYX"),
    "colour to grey": (lambda: FilterBank(3, 1), COLOUR, "SYXC"),
    "colour to two": (lambda: FilterBank(3, 2), COLOUR, "SYXC"),
    "volume to picture": (Projection, VOLUMES, "SZYX"),
    "picture to vectors": (Sensing, GREY, "SYX"),
    "then a mask": (lambda: Mask(missing=0.2) @ FilterBank(), GREY, "SYX"),
    "after a blur": (lambda: FilterBank(1, 2) @ Blur(0.5), GREY, "SYX"),
}


@pytest.mark.parametrize("name", OWN)
def test_an_own_operator_trains_saves_loads_and_solves(name, tmp_path):
    make, signals, axes = OWN[name]
    examples, truth = signals[:200], signals[200:]
    model = dawnsi.train(examples, make(), "1-3%", steps=10, axes=axes, settings=SMALL)
    model.save(path := tmp_path / "model.safetensors")
    assert not any("kernel" in key for key in safetensors.torch.load_file(path))
    measurement = dawnsi.simulate(truth, make(), "2%", axes=axes)
    found = dawnsi.load(path).solve(measurement, operator=make())
    np.testing.assert_array_equal(found.mean, model.solve(measurement).mean)
    assert rms(found.mean - truth) < 0.9 * rms(examples.mean(0) - truth)
    assert covered(truth, found.interval(0.9)) == pytest.approx(0.9, abs=0.08)
    assert model.solve(measurement[0]).sample(2).shape == (2, *truth.shape[1:])
    assert dawnsi.evaluate(truth, path, operator=make(), axes=axes, samples=3).metrics["count"] == 4
    with pytest.raises(dawnsi.InputError, match="Give it again"):
        dawnsi.load(path).solve(measurement)


@pytest.mark.parametrize("method", ["wiener", "cgls", "richardson-lucy", "tv", "map"])
@pytest.mark.parametrize("name", [*OWN][1:5])
def test_an_own_operator_needs_no_training(name, method):
    make, signals, axes = OWN[name]
    measurement = dawnsi.simulate(signals[0], make(), 1, axes=axes[1:])
    found = dawnsi.solve(measurement, make(), method=method, noise=1).mean
    assert found.shape == signals[0].shape
    assert rms(dawnsi.simulate(found, make(), 0, axes=axes[1:]) - measurement) < 2


def test_an_own_operator_gives_the_dense_solution():
    operator, truth = FilterBank(1, 6, 2), GREY[0]
    assert dot_test(operator, (12, 12)) < 1e-5
    matrix = dense(FilterBank(1, 6, 2).double().requires_grad_(False), (12, 12))
    measurement = dawnsi.simulate(truth, operator, 1)
    vector = np.moveaxis(measurement, -1, 0).ravel()
    exact = np.linalg.solve(matrix.T @ matrix + 0.01 * np.eye(144), matrix.T @ vector)
    found = dawnsi.solve(
        measurement, operator, method="tikhonov", settings={"weight": 0.01}, noise=1
    )
    np.testing.assert_allclose(found.mean.ravel(), exact, atol=0.5)


def test_vectors_too_long_for_a_ridge_regression_are_solved_through_the_adjoint(monkeypatch):
    monkeypatch.setattr("dawnsi.methods.ridge._MAX_DENSE_ENTRIES", 1000)
    model = dawnsi.train(GREY[:200], Sensing(), "5-20", steps=5, settings=SMALL)
    measurement = dawnsi.simulate(GREY[200:], Sensing(), 10)
    assert rms(model.solve(measurement, 10).mean - GREY[200:]) < 0.5 * GREY.std()
    with pytest.raises(dawnsi.InputError, match="State it"):
        model.solve(measurement)


def test_a_local_operator_of_ones_own_solves_any_size(tmp_path):
    class Local(FilterBank):
        local = True

    dawnsi.train(COLOUR, Local(3, 1), "1-3%", steps=5, settings=SMALL).save(tmp_path / "m")
    truth = np.dstack(discs(3, (30, 170)))
    measurement = dawnsi.simulate(truth, Local(3, 1), "2%")
    whole, tiled = (
        dawnsi.load(tmp_path / "m").solve(measurement, operator=Local(3, 1), tile=side, force=True)
        for side in (999, 60)
    )
    assert whole.mean.shape == truth.shape
    assert rms(tiled.mean - whole.mean) < 0.2 * rms(whole.std)


def test_a_model_knows_its_operator_from_a_slightly_different_one(tmp_path):
    class Softer(Blur):
        pass

    model = dawnsi.train(GREY, Softer(1), steps=1, settings=SMALL)
    model.save(tmp_path / "m")
    for other, cause in {Softer(1.05): "other values", Blur(1): "differs"}.items():
        with pytest.raises(dawnsi.InputError, match=cause):
            dawnsi.load(tmp_path / "m").solve(GREY[0], operator=other)


def test_a_wrong_adjoint_is_refused():
    class Flipped(FilterBank):
        def adjoint(self, measurement):
            return self.forward(measurement)

    with pytest.raises(dawnsi.InputError, match="not the transpose"):
        dawnsi.solve(GREY[0], Flipped(), method="tv")


@dataclass(frozen=True)
class Shrinkage:
    factor: float = 0.5


class Shrink(Method):
    name = "shrink"
    Settings = Shrinkage
    has_std = True
    keeps_zero = True

    def infer(self, problem):
        mean = self.settings.factor * problem.measurement
        return Result(mean, problem.sigma.reshape(-1, 1, 1, 1).expand_as(mean))


def test_an_own_method_is_passed_or_registered(run):
    found = dawnsi.solve(GREY[0], "identity", method=Shrink(), noise=3)
    np.testing.assert_allclose(found.mean, GREY[0] / 2, rtol=1e-5)
    np.testing.assert_allclose(found.interval(0.9)[1] - found.mean, 3 * 1.645, rtol=1e-3)
    with pytest.raises(dawnsi.InputError, match="no samples"):
        found.sample()
    dawnsi.register("method", "shrink", Shrink)
    run("solve b.npy --operator identity --method shrink --set factor=2 -o out")
    np.testing.assert_allclose(np.load("out/mean.npy"), 2 * np.load("b.npy"), atol=1e-3)
    assert "cover" in run("evaluate b.npy --operator identity --method shrink -o report")


class Gain(Learned):
    name = "gain"

    def __init__(self, operator, settings):
        super().__init__(operator, settings)
        self.gain = nn.Parameter(torch.zeros(()))

    def infer(self, problem):
        return Result(100 * self.gain * problem.operator.adjoint(problem.measurement))

    def loss(self, batch, step, generator):
        return (self.infer(batch.problem).mean - batch.signal).square().mean()


def test_an_own_method_trains_and_its_file_asks_for_it(tmp_path):
    dawnsi.train(GREY, "identity", "1%", method=Gain, steps=80).save(path := tmp_path / "m")
    assert rms(dawnsi.load(path).solve(GREY[0], force=True).mean - GREY[0]) < 0.1 * GREY.std()
    del registry.METHODS["gain"]
    with pytest.raises(dawnsi.InputError, match=r"no method 'gain'.*dawnsi\.register"):
        dawnsi.load(path)


@pytest.mark.parametrize("method", ["map", "langevin"])
def test_an_own_prior_gives_its_closed_form(method):
    centre, measurement = torch.full((8,), 50.0), np.linspace(10, 90, 8)

    def energy(x):
        return (x - centre).square().sum((1, 2)) / (2 * 4**2)

    found = dawnsi.solve(
        measurement, "identity", method=method, settings={"prior": energy}, noise=3
    )
    np.testing.assert_allclose(found.mean, (16 * measurement + 9 * 50) / 25, atol=0.15)
    if method == "langevin":
        np.testing.assert_allclose(found.std, 12 / 5, rtol=0.05)


class Tiny(nn.Module):
    def __init__(self, ndim, inputs, outputs, scalars):
        super().__init__()
        self.first, self.norm = nn.Conv2d(inputs, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.shift, self.last = nn.Linear(scalars, 8), nn.Conv2d(8, outputs, 3, padding=1)

    def forward(self, x, scalars):
        return self.last((self.norm(self.first(x)) + self.shift(scalars)[..., None, None]).relu())


@pytest.mark.parametrize(
    ("method", "operator"),
    [
        ("dawn", Blur(1)),
        ("dawn", "blur:sigma=0.9-1.1"),
        ("dawn", torch.sqrt),
        ("regression", Blur(1)),
    ],
    ids=["dawn", "family", "direct", "regression"],
)
def test_an_own_network_trains_saves_and_solves(method, operator, tmp_path, monkeypatch):
    monkeypatch.setattr("dawnsi.inference.held_out._PIXELS", 0)
    settings = {"schedule.checked": 1, "schedule.batch": 8}
    model = dawnsi.train(GREY, operator, method=method, network=Tiny, steps=20, settings=settings)
    model.save(path := tmp_path / "m")
    assert any(isinstance(part, Tiny) for part in dawnsi.load(path).method.modules())
    operator = Blur(1) if isinstance(operator, str) else operator
    measurement = dawnsi.simulate(GREY[:9], operator, "2%")
    found = dawnsi.load(path).solve(measurement, operator=operator, force=True)
    assert rms(found.mean - GREY[:9]) < 0.7 * GREY.std()
    alone = model.solve(measurement[0], operator=operator, force=True)
    assert rms(alone.mean - found.mean[0]) < 0.5
    assert not found.has_samples or np.isfinite(found.sample(2)).all()


def test_an_own_format_is_read_and_written(run):
    def read(path, key, split):
        return Signal(str(path), np.array(json.loads(path.read_text())), "YX")

    def write(path, array, axes, metadata):
        path.write_text(json.dumps(array.tolist()))

    dawnsi.register("format", ".grid", SimpleNamespace(read=read, write=write))
    write(Path("in.grid"), GREY[0], "YX", None)
    for _ in range(2):
        run("solve in.grid --operator blur:sigma=1 --method wiener -o out --overwrite")
    expected = dawnsi.solve(GREY[0], Blur(1), method="wiener").mean
    np.testing.assert_allclose(json.loads(Path("out/mean.grid").read_text()), expected, atol=1e-3)


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(dawnsi.InputError, match="its own operator"):
        dawnsi.register("operator", "blur", FilterBank)


PACKAGE = """
import numpy as np, torch, dawnsi
from dawnsi.methods import Method, Result

class Scale(dawnsi.operators.Operator):
    def __init__(self, by):
        super().__init__()
        self.by = by
    def forward(self, x): return self.by * x
    def adjoint(self, y): return self.by * y
    def settings(self): return {"by": self.by}

class Copy(Method):
    name = "copy"
    def infer(self, problem): return Result(problem.measurement)

def flat(x): return 0 * x.flatten(1).sum(1)

class Net(torch.nn.Conv2d):
    def __init__(self, ndim, inputs, outputs, scalars): super().__init__(inputs, outputs, 1)
    def forward(self, x, scalars): return super().forward(x)

def read(path, key, split): return dawnsi.io.Signal(str(path), np.loadtxt(path), "YX")
"""
ENTRY_POINTS = """
[dawnsi.operators]
scale = lab_plugin:Scale
broken = nowhere:Nothing
[dawnsi.methods]
copy = lab_plugin:Copy
[dawnsi.priors]
flat = lab_plugin:flat
[dawnsi.networks]
net = lab_plugin:Net
[dawnsi.formats]
lab = lab_plugin
"""


def test_every_kind_plugs_in_through_an_entry_point(run, monkeypatch):
    Path("lab_plugin.py").write_text(PACKAGE)
    (package := Path("lab_plugin-1.dist-info")).mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: lab-plugin\nVersion: 1\n")
    (package / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(registry, "_installed", registry._installed.__wrapped__)
    np.save("x.npy", GREY)
    np.savetxt("b.lab", 2.0 * GREY[0])

    run("solve b.lab --operator identity --method copy --format npy -o copied")
    np.testing.assert_allclose(np.load("copied/mean.npy"), 2.0 * GREY[0], atol=1e-3)
    run("solve b.lab --operator scale:by=2 --method map --set prior=flat --format npy -o fitted")
    np.testing.assert_allclose(np.load("fitted/mean.npy"), GREY[0], atol=1e-3)
    assert "plug-in broken" in run("solve b.lab --operator broken -o out", status=2)
    assert "'by'" in run("solve b.lab --operator scale -o out", status=2)
    run("train x.npy --operator scale:by=2 --set architecture=net --steps 2 -o m")
    del sys.modules["lab_plugin"]
    command = [sys.executable, "-m", "dawnsi", "solve", "b.lab", "--model", "m", "-o", "out"]
    subprocess.run(command, check=True)
    assert rms(dawnsi.io.read_one("out/mean.tif").array - GREY[0]) < 0.3 * GREY.std()


@pytest.mark.parametrize("part", ["operator", "method", "plugin", "architecture"])
def test_a_model_file_imports_nothing_that_it_names(part, model_file, tmp_path, monkeypatch):
    (tmp_path / "named.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    with safetensors.safe_open(model_file, "pt") as file:
        document = json.loads(file.metadata()["dawnsi"])
    named = {"name": "named:Thing", "settings": {}}
    if part == "plugin":
        document["operator"] = {"name": "python", "settings": {"label": "named", "plugin": named}}
    elif part == "architecture":
        document["method"]["settings"][part] = named["name"]
    else:
        document[part] = named
    tensors = safetensors.torch.load_file(model_file)
    safetensors.torch.save_file(tensors, tmp_path / "m", {"dawnsi": json.dumps(document)})
    with pytest.raises(dawnsi.InputError):
        dawnsi.load(tmp_path / "m").solve(GREY[0])
    assert "named" not in sys.modules
